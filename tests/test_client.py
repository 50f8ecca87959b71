import difflib
import getpass
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import cli, cli_json, commit, git, run

from swarmd import BadLedger, Misuse, Refused, SwarmConsensus, SwarmError
from swarmd.client import connection
from swarmd.client.transports import OverGit

DIFF = "--- /dev/null\n+++ b/limits.py\n@@ -0,0 +1 @@\n+LIMIT = 60\n"


def decide(client):
    proposal = client.propose(change="Limit the rate", code_diff=DIFF, proposer="a")
    for voter in "bcd":
        assert client.check_threshold(proposal) is False
        client.vote(proposal, vote="approve", voter=voter)
    assert client.check_threshold(proposal) is True
    return client.merge(proposal)


@pytest.mark.parametrize("place", ["hub", "clone"])
def test_a_decision(swarm, place):
    swarm.start()
    repo = swarm.hub if place == "hub" else swarm.clone(name="plain")
    merge = decide(SwarmConsensus(repo=repo, keys=swarm.keys))
    assert (merge.commit, merge.name) == (swarm.ref("main"), "limit-the-rate")
    assert swarm.read("limits.py") == "LIMIT = 60"


def test_keys_are_found_by_name_or_passed_in(swarm, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    for suffix in ("", ".pub"):
        shutil.copy(swarm.keys / f"b{suffix}", tmp_path / f".ssh/id_ed25519{suffix}")
    proposal = swarm.propose()
    client = SwarmConsensus(swarm.hub, keys={"c": swarm.keys / "c"})
    client.vote(proposal, "approve", "b")
    client.vote(proposal, "approve", "c")
    with pytest.raises(SwarmError, match="found no key of d"):
        client.vote(proposal, "approve", "d")
    assert client.vote(proposal, "approve", key=swarm.keys / "d").voter == "d"
    assert client.check_threshold(proposal)


def test_a_signature_made_elsewhere(swarm):
    proposal, client = swarm.propose(), SwarmConsensus(swarm.hub)

    def signed(member, choice, voter):
        payload = client.vote_payload(proposal, choice, voter).decode()
        return run(
            "ssh-keygen", "-Y", "sign", "-n", "git", "-f", swarm.keys / member, stdin=payload
        ).stdout

    for wrong in (signed("c", "approve", "b"), signed("b", "reject", "b"), "ed25519:AAAA", "junk"):
        with pytest.raises(Refused, match="signature"):
            client.vote(proposal, "approve", "b", signature=wrong)
    cast = client.vote(proposal, "approve", "b", signature=signed("b", "approve", "b"))
    assert client.vote(proposal, "approve", "b", signature=cast.signature).commit == cast.commit
    assert client.show(proposal).approve_weight == 1.0


def test_a_report_stands_for_its_own_revision(swarm):
    first = swarm.propose(files={"file": "one"})
    swarm.propose(files={"file": "two"})
    for act in (lambda: swarm.vote(first, "b"), lambda: swarm.client.merge(first)):
        with pytest.raises(Refused, match="has moved"):
            act()


@pytest.mark.parametrize("saved", [DIFF.rstrip(), "\ufeff" + DIFF.replace("\n", "\r\n")])
def test_a_diff_as_editors_save_it(swarm, saved):
    clean, other = (swarm.client.propose("Same", diff, "a") for diff in (DIFF, saved))
    assert (clean.name, other.name) == ("same", "same-2")
    assert swarm.client.show(clean).diff == swarm.client.show(other).diff


def test_bad_changes(swarm):
    for options, error, reason in (
        ({}, Misuse, "code_diff="),
        ({"code_diff": "not a diff"}, Refused, "does not apply"),
        ({"code_diff": DIFF.replace("limits.py", "../outside")}, Refused, "does not apply"),
        ({"files": {".git/config": ""}}, Refused, "cannot check out"),
        ({"files": {"GIT~1/config": ""}}, Refused, "cannot check out"),
        ({"files": {".g\u200cit./config": ""}}, Refused, "cannot check out"),
        ({"files": {".swarm/policy.toml/x": ""}}, Refused, "runs into a file"),
        ({"files": {"missing": None}}, Refused, "change nothing"),
    ):
        with pytest.raises(error, match=reason):
            swarm.client.propose("Bad", proposer="a", **options)
    assert swarm.client.proposals() == []


def test_threads_share_a_client(swarm):
    swarm.start()
    proposals = [swarm.propose(f"p{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        merges = pool.map(swarm.client.merge, proposals[:4])
        list(pool.map(lambda proposal: swarm.vote(proposal, "bcd"), proposals))
        assert len({merge.commit for merge in merges}) == 4


@pytest.fixture
def ssh_url(swarm, tmp_path, monkeypatch):
    """A real sshd, which ssh starts for each connection, so that no port is opened."""
    if getpass.getuser() == "root":
        Path("/run/sshd").mkdir(exist_ok=True)
    git_only = r'restrict,command="git-shell -c \"$SSH_ORIGINAL_COMMAND\""'  # as the docs advise
    (tmp_path / "authorized_keys").write_text(f"{git_only} {swarm.public_key('f')}")
    (tmp_path / "sshd_config").write_text(
        f"HostKey {swarm.keys}/g\nAuthorizedKeysFile {tmp_path}/authorized_keys\n"
        "StrictModes no\nUsePAM yes\n"
    )
    (tmp_path / "known_hosts").write_text(f"hub {swarm.public_key('g')}")
    (tmp_path / "ssh_config").write_text(
        f"ProxyCommand {shutil.which('sshd')} -i -f {tmp_path}/sshd_config\n"
        f"IdentityFile {swarm.keys}/f\nUserKnownHostsFile {tmp_path}/known_hosts\nBatchMode yes\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    monkeypatch.setenv("GIT_SSH_COMMAND", f"ssh -F {tmp_path}/ssh_config")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"hub:{swarm.hub}"


@pytest.mark.needs("ssh", "sshd")
def test_python_over_ssh(swarm, ssh_url):
    swarm.start()
    client = SwarmConsensus(repo=ssh_url, keys=swarm.keys)
    assert client.verify().ok
    assert decide(client).commit == swarm.ref("main")
    assert client.verify().decisions == 1
    cli(swarm.hub, "stop")
    git(swarm.hub, "update-ref", "refs/heads/swarm/ledger", swarm.genesis)
    with pytest.raises(BadLedger, match="does not extend"):
        client.proposals()


@pytest.mark.needs("ssh", "sshd")
def test_stock_git_and_the_cli_over_ssh(swarm, ssh_url):
    swarm.start()
    a, b, c = (swarm.clone(member, url=ssh_url) for member in "abc")
    commit(a, {"file": "x"})
    assert "change: 0.0 of 4.0" in cli(a, "propose", "change").stdout
    assert "cannot vote on it" in cli(a, "vote", "change", "approve", status=1).stderr
    cli(b, "show", "change")
    commit(a, {"file": "y"})
    git(a, "push", "origin", "HEAD:proposals/change")
    assert "has moved" in cli(b, "vote", "change", "approve", status=1).stderr
    assert "+y" in cli_json(b, "show", "change")["diff"]
    cli(b, "vote", "change", "reject")
    assert "change: 1.0 of 4.0" in cli(b, "vote", "change", "approve").stdout
    vote = swarm.statement("c", swarm.vote_message(swarm.client.show("change")))
    assert "remote: change: 2.0 of 4.0, needs 2.667" in swarm.push("c", vote)
    cli(c, "vote", "change", "approve", "--key", swarm.keys / "d")
    cli(a, "wait", "change")
    assert cli_json(a, "verify")["decisions"] == 1


@pytest.mark.parametrize("over_git", [False, True])
def test_proposals_that_race_for_a_name_are_all_kept(swarm, tmp_path, monkeypatch, over_git):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    address = "elsewhere:hub"
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'url.{swarm.hub}.insteadOf={address}'")
    if over_git:
        monkeypatch.setattr(connection, "_reach", OverGit)
    all_have_looked, waited = threading.Barrier(3), set()

    def propose(number):
        def edit(_read, _state):
            if number not in waited:
                waited.add(number)
                all_have_looked.wait(60)
            return {Path(f"file{number}"): "x"}

        client = SwarmConsensus(address if over_git else swarm.hub, keys=swarm.keys)
        return client.propose("Fix", files=edit, proposer="a").revision

    with ThreadPoolExecutor(3) as pool:
        acknowledged = set(pool.map(propose, range(3)))
    swarm.advance()
    assert {proposal.revision for proposal in swarm.client.proposals()} == acknowledged
    assert len(acknowledged) == 3


def test_a_vote_by_name_in_a_hub_is_for_the_revision_shown(swarm):
    swarm.propose(files={"file": "harmless"})
    voter = SwarmConsensus(swarm.hub, keys=swarm.keys)
    voter.show("change")
    swarm.propose(files={"file": "harmful"})
    with pytest.raises(Refused, match="has moved"):
        voter.vote("change", "approve", "b")


def test_a_report_keeps_its_own_outcome_when_its_name_moves_on(swarm):
    first = swarm.propose(files={"file": "one"})
    swarm.advance()
    second = swarm.propose(files={"file": "two"})
    swarm.vote(second, "bcd")
    with pytest.raises(SwarmError, match="no daemon is running"):
        swarm.client.merge(second, timeout=0)
    swarm.advance()
    swarm.propose(files={"file": "three"})
    assert swarm.client.wait(first).state == "superseded"
    assert not swarm.client.check_threshold(first)
    assert swarm.client.merge(second).commit == swarm.ref("main")


def test_a_diff_from_difflib_keeps_its_paths(swarm):
    for old, new, source in (([], ["x\n"], "/dev/null"), (["x\n"], ["y\n"], "src/new.py")):
        diff = "".join(difflib.unified_diff(old, new, source, "src/new.py"))
        swarm.vote(swarm.client.propose("Change", diff, "a"), "bcd")
        swarm.advance()
    assert swarm.read("src/new.py") == "y"


def test_a_fetch_that_meets_a_vanishing_ref_is_tried_again(swarm, monkeypatch):
    monkeypatch.setattr(connection, "_reach", OverGit)
    client = SwarmConsensus(swarm.clone("a"))
    vanishing = swarm.hub / "refs/swarm/inbox/gone"
    vanishing.parent.mkdir(parents=True)
    vanishing.touch()  # listed but unreadable, as a ref deleted in mid-listing is
    with pytest.raises(SwarmError, match="0" * 40):
        client.weights()

    clone = client.connection.clone
    real_git = clone.git

    def git_then_vanish(*arguments):
        try:
            return real_git(*arguments)
        finally:
            vanishing.unlink(missing_ok=True)

    monkeypatch.setattr(clone, "git", git_then_vanish)
    assert list(client.weights()) == list("abcde")
