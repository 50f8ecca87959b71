import time

import pytest
from support import cli, cli_json, commit, git

from swarmd.client import config_edits

pytestmark = pytest.mark.needs("git")


def days_ago(days):
    return f"--date=@{int(time.time()) - days * 86_400 - 3600} +0000"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    git(tmp_path, "init", "-q", "-b", "release/trunk", folder)
    commit(folder, {"1": "x"}, "Root", "--author=A <old@example.com>", days_ago(100))
    git(folder, "checkout", "-q", "-b", "side")
    commit(folder, {"2": "x"}, "Side", "--author=A <A@Example.com>", days_ago(50))
    git(folder, "checkout", "-q", "release/trunk")
    commit(folder, {}, "Empty", "--author=B <b@example.com>", days_ago(90))
    commit(folder, {"3": "x"}, "Other", "--author=F <f@example.com>", days_ago(900))
    git(folder, "merge", "-q", "--no-ff", "side", "-m", "Merge")
    commit(folder, {".mailmap": "A <a@example.com> <OLD@example.com>\n"}, "Map", "--author=X <x@x>")
    for name in ("v1", "origin/release/trunk"):
        git(folder, "tag", name)
    git(folder, "branch", "proposals/old")
    return folder


def test_an_import_keeps_history_and_starts_with_real_reputations(make_swarm, source):
    before = git(source, "for-each-ref")
    emails = {"a": ["a@example.com"], "b": ["b@example.com"], "c": ["tester@example.com"]}
    swarm = make_swarm(source=str(source), emails=emails)
    assert git(source, "for-each-ref") == before
    assert (swarm.created.branch, swarm.created.imported_commits) == ("release/trunk", 6)
    assert swarm.ref("HEAD^") == swarm.ref("v1") == git(source, "rev-parse", "HEAD")
    assert swarm.ref("side") == git(source, "rev-parse", "side")
    assert swarm.created.left_out == ["refs/heads/proposals/old", "refs/tags/origin/release/trunk"]
    weights = cli_json(swarm.hub, "weights")
    assert [weights["a"][key] for key in ("weight", "commits", "merged", "days")] == [
        1.12,
        2,
        0,
        100,
    ]
    assert weights["b"]["weight"] == weights["c"]["weight"] == 1.0

    newcomer = config_edits.add_member("f", [swarm.public_key("f")], (), ["f@example.com"], None)
    swarm.land("add", newcomer, by="b")
    assert swarm.client.weights()["f"].weight == 1.31
    assert swarm.verify_fresh_clone().ok


def test_an_alias_credits_the_same_commits_and_only_once(make_swarm, source):
    swarm = make_swarm(
        source=str(source), emails={"a": ["old@example.com"], "b": ["a@example.com"]}
    )
    assert [swarm.client.weights()[name].commits for name in "ab"] == [2, 0]


def test_a_branch_from_before_the_import_lands(make_swarm, source):
    swarm = make_swarm(source=str(source))
    clone = swarm.clone("a")
    git(clone, "checkout", "-q", "side")
    swarm.push("a", commit(clone, {"new": "x"}), "refs/heads/proposals/old-branch")
    assert swarm.client.show("old-branch").revision.startswith(git(clone, "rev-parse", "HEAD~2"))
    swarm.vote("old-branch", "bcd")
    swarm.advance()
    assert swarm.read("new") == "x"
    assert swarm.verify_fresh_clone().ok


def test_a_hub_can_be_imported_into_a_new_one(make_swarm):
    old = make_swarm()
    old.land()
    new = make_swarm("fg", source=str(old.hub))
    assert (list(new.client.weights()), new.read("change.txt")) == (["f", "g"], "change")
    assert new.verify_fresh_clone().entries == 1


def test_an_empty_source_and_a_sha256_default(tmp_path, keys):
    git(tmp_path, "init", "-q", "-b", "master", "empty")
    for hub, options in (("imported", ["--from", "empty"]), ("new", [])):
        env = {"GIT_DEFAULT_HASH": "sha256"}
        cli(tmp_path, "init", hub, "--member", f"a={keys}/a", *options, env=env)
        assert cli_json(tmp_path / hub, "verify")["ok"]


def test_a_key_file_may_be_named_like_a_key(tmp_path, keys):
    (tmp_path / "ssh-key.pub").write_text((keys / "a.pub").read_text())
    members = ("--member=a=ssh-key.pub", f"--member=b={(keys / 'b.pub').read_text()}")
    assert list(cli_json(tmp_path, "init", "hub", *members)["weights"]) == ["a", "b"]


def test_sources_that_cannot_be_imported_leave_nothing(tmp_path, keys, source):
    git(tmp_path, "init", "-q", "--object-format=sha256", "sha256")
    commit(tmp_path / "sha256", {"file": "x"})
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{source}", "shallow")
    (tmp_path / "hubs").mkdir()
    for name, reason in (("sha256", "SHA-256"), ("shallow", "unshallow"), ("none", "cannot clone")):
        arguments = ("init", "hubs/hub", "--member", f"a={keys}/a.pub", "--from", name)
        assert reason in cli(tmp_path, *arguments, status=1).stderr
        assert list((tmp_path / "hubs").iterdir()) == []
    assert "not empty" in cli(tmp_path, "init", source, f"--member=a={keys}/a.pub", status=1).stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--member a", "NAME=VALUE"),
        ("--member A={keys}/a.pub", "not a valid member name"),
        ("--member a.lock={keys}/a.pub", "not a valid member name"),
        ("--member a=missing.pub", "cannot read the key"),
        ("--member a=/dev/null", "not an ssh-ed25519 public key"),
        ("--member a={keys}/a.pub --member b={keys}/a.pub", "share the key"),
        ("--member swarmd={keys}/a.pub", "share the name"),
        ("--member a={keys}/a.pub --threshold 101%", "percentage"),
        ("--member a={keys}/a.pub --email b=b@example.com", "has no --member"),
        ("--member a={keys}/a.pub --base a=1.5", "from 0 to 1"),
        ("--member a={keys}/a.pub --base a=1e999999999", "from 0 to 1"),
    ],
)
def test_misuse(tmp_path, keys, options, reason):
    assert (
        reason in cli(tmp_path, "init", "hub", *options.format(keys=keys).split(), status=2).stderr
    )
    assert list(tmp_path.iterdir()) == []


def test_each_form_of_mailmap_line_credits_whom_git_does(make_swarm, source):
    mailmap = (
        "# A comment\nOnly A Name <b@example.com>\n<c@example.com> <alias@example.com>\r\n"
        "D <d@example.com> Dee <shared@example.com>\nE <e@example.com> Eve <shared@example.com>\n"
    )
    authors = ("B <b", "C <ALIAS", "dee <shared", "Dee <shared", "Eve <shared", "Other <shared")
    for author in authors:
        commit(
            source, {".mailmap": mailmap, "last": author}, "Work", f"--author={author}@example.com>"
        )
    swarm = make_swarm(source=str(source), emails={m: [f"{m}@example.com"] for m in "bcde"})
    gits = git(source, "log", "-6", "--format=%aE").split()
    ours = [swarm.client.weights()[member].commits for member in "bcde"]
    assert ours == [gits.count(f"{member}@example.com") for member in "bcde"] == [1, 1, 2, 1]
