"""Keys that sign through OpenSSH: encrypted, in an agent, or in hardware."""

import os
import select
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from key_support import hardware_signature, openssh_accepts, plain_signature
from support import Swarm, cli, commit, git, run, until

from swarmd import Refused, SwarmConsensus, SwarmError
from swarmd.client.keys import load_key
from swarmd.ledger.commits import Commit, attach, commit_payload
from swarmd.ledger.objects import EMPTY_TREE
from swarmd.ledger.signatures import Signature
from swarmd.schema.values import format_key, parse_key

pytestmark = pytest.mark.needs("ssh-keygen", "ssh-agent", "ssh-add", "cc")

PAYLOAD = commit_payload(EMPTY_TREE, [], "a", 1, "hello\n")
PASSPHRASE = "open sesame"


@pytest.fixture(scope="module")
def token(tmp_path_factory):
    library = tmp_path_factory.mktemp("token") / "token.so"
    source = Path(__file__).with_name("software_token.c")
    run("cc", "-shared", "-fPIC", "-o", library, source, "-l:libcrypto.so.3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSH_SK_PROVIDER", str(library))
        yield library


@pytest.fixture(scope="module")
def kinds(tmp_path_factory, token):
    """A folder of keys, each named for its kind."""
    folder = tmp_path_factory.mktemp("kinds")
    for name, options in {
        "plain": ("ed25519", "-N", ""),
        "encrypted": ("ed25519", "-N", PASSPHRASE, "-a", "1"),
        "hardware": ("ed25519-sk", "-N", ""),
        "touchless": ("ed25519-sk", "-N", "", "-O", "no-touch-required", "-O", "application=ssh:x"),
    }.items():
        run("ssh-keygen", "-qf", folder / name, "-t", *options)
    return folder


@pytest.fixture
def swarm(tmp_path, kinds):
    made = Swarm(tmp_path, kinds, ["plain", "encrypted", "hardware", "touchless"])
    yield made
    made.close()


@pytest.fixture
def add_to_agent(tmp_path_factory, token, monkeypatch):
    folder = tmp_path_factory.mktemp("agent")
    askpass, socket = folder / "askpass", folder / "socket"
    askpass.write_text(f"#!/bin/sh\necho {PASSPHRASE}\n")
    askpass.chmod(0o755)
    typed = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    line = ["ssh-agent", "-D", "-a", socket, "-P", token]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as agent:
        try:
            until(lambda: run("ssh-add", "-l", status=None).returncode == 1)
            yield lambda key: run("ssh-add", key, env=typed)
        finally:
            agent.terminate()


def at_terminal(folder, *arguments, typed=PASSPHRASE):
    """The exit status and the screen of a command whose every prompt is answered."""
    ours, theirs = os.openpty()
    line = ["setsid", "--ctty", "--wait", "swarmd", "-C", folder, *arguments]
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen, answered = "", 0
        with suppress(OSError):  # which is how a terminal ends
            while select.select([ours], [], [], 60)[0]:
                screen += os.read(ours, 4096).decode()
                if screen.count("Enter passphrase") > answered:
                    answered += 1
                    os.write(ours, f"{typed}\n".encode())
        os.close(ours)
    return process.returncode, screen


def joined(swarm, name, key=None):
    clone = swarm.clone(name=name)
    cli(clone, "join", "--as", name, "--key", key or swarm.keys / name)
    return clone


def test_a_person_at_a_terminal_is_asked_once_for_each_signature(swarm):
    swarm.propose(by="plain")
    clone = joined(swarm, "encrypted")
    status, screen = at_terminal(clone, "vote", "change", "approve", typed="wrong")
    assert status == 1 and "incorrect passphrase" in screen and "try again" in screen

    commit(clone, {"file": "text"}, "Unsigned", "--no-gpg-sign")
    for arguments in (("vote", "change", "approve"), ("propose", "mine")):
        status, screen = at_terminal(clone, *arguments)
        assert (status, screen.count("Enter passphrase")) == (0, 1), screen
        assert PASSPHRASE not in screen
    assert [vote.voter for vote in swarm.client.show("change").votes] == ["encrypted"]
    assert swarm.client.show("mine").proposer == "encrypted"


def test_without_a_terminal_nothing_asks_and_the_agent_signs(swarm, add_to_agent, tmp_path):
    swarm.propose(by="plain")
    clone = joined(swarm, "encrypted")
    askpass = {"SSH_ASKPASS": shutil.which("false"), "SSH_ASKPASS_REQUIRE": "force"}
    refused = cli(clone, "vote", "change", "approve", status=1, stdin=PASSPHRASE, env=askpass)
    assert "there is no terminal" in refused.stderr and "ssh-add" in refused.stderr

    add_to_agent(swarm.keys / "encrypted")
    cli(clone, "vote", "change", "approve")
    tip = commit(clone, {"file": "text"})
    cli(clone, "propose", "mine")
    assert swarm.ref("proposals/mine") == tip
    assert swarm.client.show("change").approve_weight == 1


@pytest.mark.parametrize("name", ["encrypted", "hardware"])
def test_a_key_that_only_the_agent_holds(kinds, add_to_agent, tmp_path, name):
    public = (kinds / f"{name}.pub").read_text()
    keys = [load_key(f"key::{public}"), load_key(shutil.copy(kinds / f"{name}.pub", tmp_path))]
    for key in keys:
        with pytest.raises(SwarmError, match="ssh-agent does not hold it"):
            key.sign(PAYLOAD)
    add_to_agent(kinds / name)
    for key in keys:
        signed = attach(PAYLOAD, load_key(key.path).sign(PAYLOAD))
        assert Commit.parse("id", signed).signer().key == parse_key(public)


def test_git_and_swarmd_share_a_literal_signing_key(swarm, add_to_agent):
    add_to_agent(swarm.keys / "encrypted")
    clone = joined(swarm, "encrypted", f"key::{swarm.public_key('encrypted')}")
    git(clone, "verify-commit", commit(clone, {"file": "text"}))
    with SwarmConsensus(clone) as client:
        assert client.propose_head("mine", "Signed by swarmd").proposer == "encrypted"


def test_a_stale_public_half_is_named(kinds, add_to_agent, tmp_path):
    add_to_agent(kinds / "plain")
    shutil.copy(kinds / "plain.pub", tmp_path / "key.pub")
    with pytest.raises(SwarmError, match="not the public half"):
        load_key(shutil.copy(kinds / "encrypted", tmp_path / "key")).sign(PAYLOAD)


def test_the_search_passes_over_a_key_that_cannot_sign(swarm, tmp_path, monkeypatch):
    proposal = swarm.propose(by="hardware")
    (tmp_path / "first").mkdir()
    shutil.copy(swarm.keys / "plain.pub", tmp_path / "first/plain")
    with SwarmConsensus(swarm.hub, keys=tmp_path / "first") as client:
        with pytest.raises(SwarmError, match="ssh-add"):
            client.vote(proposal, "approve", "plain")
        monkeypatch.setenv("SWARMD_KEYS", str(swarm.keys))
        assert client.vote(proposal, "approve", "plain").voter == "plain"


def test_hardware_keys_decide_and_git_verifies_them(swarm):
    clone = joined(swarm, "hardware")
    tip = commit(clone, {"file": "text"})
    cli(clone, "propose", "change")
    assert swarm.ref("proposals/change") == tip

    voted = cli(joined(swarm, "touchless"), "vote", "change", "approve", "--json")
    assert "touch your key" in voted.stderr and "touch your key" not in voted.stdout
    swarm.vote("change", ["touchless", "plain"])  # the first is a repeat with a new counter
    swarm.advance()
    assert swarm.client.merge("change", timeout=0).approve_weight == 2
    assert swarm.verify_fresh_clone().ok

    git(clone, "fetch", "-q")
    signers = git(clone, "log", "--all", "--format=%G? %GS").split("\n")
    assert set(signers) == {f"G {name}" for name in ("hardware", "touchless", "plain", "swarmd")}
    assert signers.count("G touchless") == 1


def test_a_hardware_signature_made_elsewhere(swarm):
    proposal, client = swarm.propose(by="plain"), swarm.client
    payload = client.vote_payload(proposal, "approve", "hardware").decode()
    line = ("ssh-keygen", "-Y", "sign", "-n", "git", "-f", swarm.keys / "hardware")
    armored = run(*line, stdin=payload).stdout
    assert Signature.parse(armored).armored() == armored
    cast = client.vote(proposal, "approve", "hardware", signature=armored)
    assert cast.public_key == parse_key(swarm.public_key("hardware"))
    again = client.vote(proposal, "approve", "hardware", signature=cast.signature)
    assert again.commit == cast.commit
    with pytest.raises(Refused, match="not a signature of"):
        client.vote(proposal, "reject", "hardware", signature=cast.signature)


def test_an_unplugged_key_says_so(kinds, monkeypatch):
    monkeypatch.setenv("TOKEN_UNPLUGGED", "1")
    with pytest.raises(SwarmError, match="device not found; plug the key in"):
        load_key(kinds / "hardware").sign(PAYLOAD)


@pytest.mark.parametrize("flags", [0, 1, 5, 255])
def test_any_flags_verify_as_in_openssh_but_none_can_be_changed(tmp_path, flags):
    signature = hardware_signature(PAYLOAD, flags)
    assert openssh_accepts(tmp_path, signature.armored(), PAYLOAD, signature.key)
    signature.check(PAYLOAD)
    for at in range(64, 69):
        raw = bytearray(signature.raw)
        raw[at] ^= 1
        with pytest.raises(Refused):
            signature._replace(raw=bytes(raw)).check(PAYLOAD)


def test_one_point_under_another_type_or_application_is_another_key():
    signatures = [
        plain_signature(PAYLOAD),
        hardware_signature(PAYLOAD),
        hardware_signature(PAYLOAD, application=b"ssh:other"),
    ]
    signers = [Commit.parse("id", attach(PAYLOAD, each)).signer() for each in signatures]
    assert len({each.key for each in signers}) == len({each.identity for each in signers}) == 3
    for signature in signatures:
        for other in {each.key for each in signatures} - {signature.key}:
            for raw in (signature.raw[:64], signature.raw.ljust(69, b"\0")):
                with pytest.raises(Refused):
                    Signature(other, raw).check(PAYLOAD)


def test_a_hardware_key_has_one_spelling():
    key = format_key(hardware_signature(PAYLOAD).key)
    kind, encoded = key.split()
    assert parse_key(f" {kind}\t{encoded} a comment\n") == key
    for wrong in (
        f"ssh-ed25519 {encoded}",
        key.removesuffix("="),
        key.removesuffix("o=") + "p=",  # the same bytes
        format_key(hardware_signature(PAYLOAD, application=b"example.com").key),
        format_key(hardware_signature(PAYLOAD, application=b"ssh:\0").key),
    ):
        with pytest.raises(ValueError, match="ed25519-sk"):
            parse_key(wrong)
