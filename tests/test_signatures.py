import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, commit, git, run

from swarmd import Refused, SwarmError
from swarmd.ledger.commits import Commit, attach, commit_payload
from swarmd.ledger.objects import EMPTY_TREE
from swarmd.ledger.signatures import Signature, SigningKey
from swarmd.schema.statements import Vote, format_statement, parse_statement

PAYLOAD = commit_payload(EMPTY_TREE, ["1" * 40, "2" * 40], "a", 1, "hello\n")


def test_our_signature_is_the_one_that_ssh_keygen_makes(keys):
    theirs = run("ssh-keygen", "-Y", "sign", "-n", "git", "-f", keys / "a", stdin=PAYLOAD.decode())
    assert SigningKey(keys / "a").sign(PAYLOAD).armored() == theirs.stdout


def test_ssh_keygen_reads_a_key_that_we_generate(keys, tmp_path):
    key = SigningKey.generate(tmp_path / "node", "comment")
    assert run("ssh-keygen", "-y", "-f", key.path).stdout.startswith(key.public)
    assert key.path.stat().st_mode & 0o077 == 0


def test_git_verifies_every_kind_of_commit_that_we_sign(swarm):
    merge = swarm.land()
    clone = swarm.clone(name="plain")
    (clone / "signers").write_text(cli(clone, "member", "keys").stdout)
    signers = git(
        clone, "-c", "gpg.ssh.allowedSignersFile=signers", "log", "--format=%G? %GS", "--all"
    )
    assert set(signers.split("\n")) == {f"G {name}" for name in (*"abcde", "swarmd")}
    git(clone, "-c", "gpg.ssh.allowedSignersFile=signers", "verify-commit", merge.commit)
    git(clone, "fsck", "--strict")


def test_we_verify_what_git_signs(swarm):
    clone = swarm.clone("a")
    id_ = commit(clone, {"file": "text"}, "Sübject\n\ngpgsig in the body")
    raw = run("git", "-C", clone, "cat-file", "commit", id_).stdout.encode()
    assert swarm.public_key("a").startswith(Commit.parse(id_, raw).signer().key)


def test_a_signature_for_another_namespace_is_refused(keys):
    theirs = run("ssh-keygen", "-Y", "sign", "-n", "file", "-f", keys / "a", stdin="text")
    with pytest.raises(Refused, match="namespace"):
        Signature.parse(theirs.stdout)


def test_a_signature_cannot_be_moved_to_hide_a_parent(keys):
    headers, _, body = attach(PAYLOAD, SigningKey(keys / "a").sign(PAYLOAD)).partition(b"\n\n")
    plain, _, signature = headers.partition(b"\ngpgsig")
    moved = plain.replace(b"\nparent 2", b"\ngpgsig" + signature + b"\nparent 2")
    with pytest.raises(Refused, match="last header"):
        Commit.parse("id", moved + b"\n\n" + body).signer()


@given(data=st.data())
def test_a_changed_byte_is_refused_or_leaves_the_identity(keys, data):
    raw = attach(PAYLOAD, SigningKey(keys / "a").sign(PAYLOAD))
    at = data.draw(st.integers(0, len(raw) - 1))
    changed = raw[:at] + data.draw(st.binary(max_size=2)) + raw[at + 1 :]
    try:
        signer = Commit.parse("id", changed).signer()
    except Refused:
        return
    assert signer == Commit.parse("id", raw).signer()


@given(st.text() | st.just("\n\nVote: reject\n\n"))
def test_no_reason_changes_what_a_vote_says(reason):
    vote = Vote("0" * 40, "name", f"{'1' * 40}..{'2' * 40}", "approve")
    assert parse_statement(format_statement(vote, reason)) == vote


def test_a_key_saved_with_crlf_and_a_bom_loads(keys, tmp_path):
    saved = b"\xef\xbb\xbf" + (keys / "a").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "key").write_bytes(saved)
    assert SigningKey(tmp_path / "key").sign(PAYLOAD) == SigningKey(keys / "a").sign(PAYLOAD)


def test_an_rsa_key_is_refused_by_name(keys, tmp_path):
    run("ssh-keygen", "-qt", "rsa", "-b", "1024", "-N", "", "-f", tmp_path / "rsa")
    with pytest.raises(SwarmError, match="ssh-keygen -t ed25519"):
        SigningKey(tmp_path / "rsa")
