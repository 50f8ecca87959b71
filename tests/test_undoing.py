"""Stale trees, reverts, and branches that go on after a landing."""

import pytest
from support import cli, cli_json, commit, git

from swarmd import Refused

LINES = "".join(f"line {number}\n" for number in range(30))


def started(swarm):
    """Returns the clone of c, which has fetched `fix` but has only `start` checked out."""
    swarm.land("start", {"app": LINES, "other": "1\n"})
    clone = swarm.clone("c")
    swarm.land("fix", {"app": LINES.replace("line 2\n", "fixed\n"), "test": "new\n"})
    git(clone, "fetch", "-q")
    return clone


@pytest.mark.parametrize("own", [{"other": "2\n"}, {"app": LINES + "more\n", "test": "new\n"}])
def test_a_stale_tree_passed_off_as_a_rebase_is_blocked_until_declared(swarm, own):
    clone = started(swarm)
    git(clone, "reset", "-q", "--soft", "origin/main")
    tip = commit(clone, own)
    assert "undoes work of fix" in swarm.push("c", tip, "refs/heads/proposals/stale")
    swarm.vote("stale", "abde")
    swarm.advance()
    assert swarm.state("stale") == "open"
    assert "--reverts fix" in swarm.blockers("stale")

    declared = cli_json(clone, "propose", "stale", "--reverts", "fix")
    assert (declared["reverts"], declared["votes"]) == (["fix"], [])
    commit(clone, {"later": "x"})
    assert cli_json(clone, "propose", "stale")["reverts"] == ["fix"]
    swarm.vote(swarm.client.show("stale"), "abd")
    swarm.advance()
    assert "Reverts: fix" in git(swarm.hub, "log", "-1", "main")
    assert swarm.verify_fresh_clone().ok


def test_a_stale_file_is_found_under_later_landings(swarm):
    started(swarm)
    swarm.land("again", {"app": LINES.replace("line 2\n", "fixed again\n")})
    stale = swarm.propose("stale", {"app": LINES + "more\n"})
    assert "undoes work of fix" in swarm.blockers(stale)


@pytest.mark.parametrize(
    "files",
    [
        {"app": LINES.replace("line 2\n", "fixed better\n")},
        {"app": LINES.replace("line 2\n", "fixed\n") + "more\n"},
        {"test": None, "tests/test": "new\n"},
        {"test": None, "tests/test": "new\nmore\n"},
    ],
)
def test_building_on_a_landing_undoes_nothing(swarm, files):
    started(swarm)
    swarm.land("next", files)


@pytest.mark.parametrize(
    ("landed", "proposed", "undoes"),
    [
        ({"f": "a = 2\nb = 1\n"}, {"f": "a = 1\nb = 9\n"}, True),
        ({"f": "a = 1\nb = 1\nimport os\n"}, {"f": "a = 1\nb = 1\nimport sys\n"}, True),
        ({"f": None}, {"f": "a = 1\nb = 1\nmore\n"}, True),
        ({"f": "b = 1\na = 1\n"}, {"f": "a = 1\nb = 1\n"}, True),
        ({"f": "a = 1\nb = 1\nc = 1\n"}, {"f": "a = 1\nb = 1\nc = 2\n"}, False),
        ({"f": "a = 1\nb = 1\nc = 1\n"}, {"f": "a = 1\nb = 1\n", "g": "c = 1\n"}, False),
        ({"f": "a = 2\nb = 1\n"}, {"f": "a = 3\nb = 1\n"}, False),
    ],
)
def test_a_stale_file_is_told_from_an_edit_of_the_same_lines(swarm, landed, proposed, undoes):
    swarm.land("start", {"f": "a = 1\nb = 1\n"})
    swarm.vote(swarm.propose("fix", landed, reverts="start"), "bcd")
    swarm.advance()
    assert ("undoes work of fix" in swarm.blockers(swarm.propose("next", proposed))) == undoes


def test_an_undo_beside_repeated_lines_is_found(swarm):
    swarm.land("start", {"f": f"x\n{LINES}"})
    swarm.land("fix", {"f": f"x\nx\n{LINES}"})
    assert "undoes work of fix" in swarm.blockers(swarm.propose("next", {"f": f"x\n{LINES}own\n"}))


def test_an_old_base_undoes_nothing(swarm):
    clone = started(swarm)
    commit(clone, {"app": LINES + "more\n"})
    swarm.vote(cli_json(clone, "propose", "old")["name"], "abd")
    swarm.advance()
    assert swarm.read("app").split("\n")[2::28] == ["fixed", "more"]


def test_only_recent_landings_count(swarm, skip):
    started(swarm)
    skip(7 * 86_400)
    swarm.land("back", {"app": LINES})


def test_git_revert_declares_itself(swarm):
    clone = started(swarm)
    git(clone, "merge", "-q", "origin/main")
    git(clone, "revert", "--no-edit", "-m", "1", "HEAD")
    assert cli_json(clone, "propose", "back")["reverts"] == ["fix"]


def test_revert_takes_back_one_landing_and_keeps_later_work(swarm):
    clone = started(swarm)
    swarm.land("later", {"app": swarm.read("app") + "\nmore\n"})
    proposed = cli_json(clone, "revert", "fix", "-m", "It broke the build.")
    assert (proposed["name"], proposed["reverts"]) == ("revert-fix", ["fix"])
    swarm.vote("revert-fix", "abd")
    swarm.advance()
    assert (swarm.read("app"), swarm.ref("main:test")) == (LINES + "more", None)
    assert "nothing of fix is left" in cli(clone, "revert", "fix", status=1).stderr
    assert "git revert -m 1" in cli(clone, "revert", "start", status=1).stderr
    with pytest.raises(Refused, match="no proposal 'never' has landed"):
        swarm.client.revert("never", "a")


def test_a_branch_proposed_before_its_first_part_landed_is_brought_up_to_date(swarm):
    clone = swarm.clone("a")
    commit(clone, {"app": "one\n"})
    cli(clone, "propose", "first")
    commit(clone, {"app": "two\n"})
    cli(clone, "propose", "second")
    swarm.vote("first", "bcd")
    swarm.advance()
    assert swarm.state("first") == "merged"
    assert "`swarmd propose second` brings it up to date" in swarm.blockers("second")
    revision = cli_json(clone, "propose", "second")["revision"]
    assert cli_json(clone, "propose", "second")["revision"] == revision
    swarm.vote(swarm.client.show("second"), "bcd")
    swarm.advance()
    assert swarm.read("app") == "two"
