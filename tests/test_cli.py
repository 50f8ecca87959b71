from base64 import b64decode

import pytest
from nacl.signing import VerifyKey
from support import cli, cli_json, commit, git

from swarmd.ledger.signatures import signed_data


def joined(swarm, member):
    clone = swarm.clone(name=member)
    cli(clone, "join", "--as", member, "--key", swarm.keys / member)
    return clone


def test_a_decision(swarm):
    swarm.start()
    a, b = joined(swarm, "a"), joined(swarm, "b")
    tip = commit(a, {"limits.py": "LIMIT = 60\n"}, "Limit the rate")
    assert "rate-limit: 0.0 of 4.0, needs 2.667" in cli(a, "propose", "rate-limit").stdout
    assert "Limit the rate" in cli(b, "list").stdout

    vote = cli_json(b, "vote", "rate-limit", "approve", "-m", "Fine.\n\nVote: reject")
    signature = b64decode(vote["signature"].removeprefix("ed25519:"))
    key = VerifyKey(b64decode(vote["public_key"].split()[1])[-32:])
    key.verify(signed_data(vote["payload"].encode()), signature)
    shown = cli_json(b, "show", "rate-limit")
    assert shown["revision"].endswith(tip)
    assert (shown["state"], shown["approve_weight"], shown["total_weight"]) == ("open", 1.0, 4.0)
    assert [(v["voter"], v["reason"]) for v in shown["votes"]] == [("b", "Fine.\n\nVote: reject")]
    assert cli_json(a, "list") == [{k: v for k, v in shown.items() if k != "diff"}]
    assert "+LIMIT = 60" in cli(b, "show", "rate-limit").stdout
    assert "needs 1.667 more" in cli(a, "wait", "rate-limit", "--timeout=0.1", status=1).stdout

    cli(swarm.hub, "vote", "rate-limit", "approve", "--key", swarm.keys / "c")
    cli(swarm.hub, "vote", "rate-limit", "approve", "--as=d", env={"SWARMD_KEYS": str(swarm.keys)})
    assert "merged with 3.0 of 4.0" in cli(a, "wait", "rate-limit").stdout
    assert (cli_json(a, "list"), len(cli_json(a, "list", "--all"))) == ([], 1)
    assert cli_json(a, "weights")["a"]["weight"] == 1.06
    assert cli_json(a, "log", "-n", 1)[0]["events"][-1]["event"] == "merged"
    assert "a proposed rate-limit" in cli(a, "log").stdout
    git(a, "pull", "-q", "--ff-only")
    git(a, "verify-commit", "HEAD")


def test_propose_signs_and_revises_without_rewriting_the_branch(swarm):
    a = joined(swarm, "a")
    assert "commit your change" in cli(a, "propose", "change", status=1).stderr
    head = commit(a, {"file": "one"}, "Unsigned", "--no-gpg-sign")
    first = cli_json(a, "propose", "change", "-m", "Do a thing")
    assert (first["title"], git(a, "rev-parse", "HEAD")) == ("Do a thing", head)
    swarm.vote("change", "b")
    assert cli_json(a, "propose", "change")["approve_weight"] == 1.0

    swarm.advance()
    commit(a, {"file": "two"}, "Amended", "--amend")
    assert cli_json(a, "propose", "change")["votes"] == []
    assert "withdrawn" in cli(a, "withdraw", "change").stdout
    swarm.advance()
    assert cli_json(a, "propose", "change")["state"] == "open"
    swarm.vote("change", "bcd")
    swarm.advance()
    assert swarm.read("file") == "two"


@pytest.mark.parametrize("look", ["swarmd show change", "swarmd list", "git fetch"])
def test_a_vote_is_for_the_revision_that_the_clone_last_saw(swarm, look):
    b = joined(swarm, "b")
    first = swarm.propose(files={"file": "harmless"})
    program, *arguments = look.split()
    (cli if program == "swarmd" else git)(b, *arguments)
    second = swarm.propose(files={"file": "harmful"})
    cli(b, "list")
    for options in ((), (), ("--revision", first.revision)):
        assert "has moved" in cli(b, "vote", "change", "approve", *options, status=1).stderr
    assert swarm.client.show("change").votes == []

    cli(b, "vote", "change", "abstain", "--revision", second.revision[-40:-30])
    git(b, "fetch") if program == "git" else cli(b, "show", "change")
    assert cli_json(b, "vote", "change", "approve")["revision"] == second.revision


def test_members_and_policy_change_by_proposal(make_swarm):
    swarm = make_swarm("a")
    swarm.start()
    a = joined(swarm, "a")
    assert (
        "not a member yet"
        in cli(swarm.clone(name="b"), "join", "--as=b", f"--key={swarm.keys}/b").stdout
    )
    for command in (
        "policy set gate.f_threshold=0.25 consensus.threshold=75% diversity.niches=x,y",
        f"member add b {swarm.keys}/b.pub --base 0.5 --role evaluator",
        "member add b --base 0.9",
    ):
        cli(a, "wait", cli_json(a, *command.split())["name"])
    policy = cli_json(a, "policy", "show")
    assert policy["gate"]["f_threshold"] == 0.25
    assert (policy["consensus"]["threshold"], policy["diversity"]["niches"]) == ("75%", ["x", "y"])
    assert swarm.read(".swarm/policy.toml").startswith("# Changes here")
    assert [cli_json(a, "weights")["b"][key] for key in ("weight", "roles")] == [0.9, ["evaluator"]]
    cli(a, "wait", cli_json(a, "member", "remove", "b")["name"])
    assert list(cli_json(a, "weights")) == ["a"]


def test_members_text_cannot_steer_a_terminal(swarm):
    nasty = "\x1b[2J\x9b\u202e[bold]text\rhidden"
    proposal = swarm.client.propose(nasty, files={"file": nasty}, proposer="a", name="change")
    swarm.client.vote(proposal, "approve", "b", reason=nasty)
    for command in (["list"], ["show", "change"], ["show", "change", "--json"]):
        printed = cli(swarm.hub, *command).stdout
        assert "[bold]text" in printed
        assert not set(printed) & set("\x1b\x9b\u202e")
    assert cli_json(swarm.hub, "show", "change")["votes"][0]["reason"] == nasty


def test_errors_name_the_cause(swarm, tmp_path):
    swarm.propose()
    plain = swarm.clone(name="plain")
    git(tmp_path, "init", "-q", "unrelated")
    for folder, command, status, reason in (
        (tmp_path, "list", 1, "neither a hub nor a clone"),
        (tmp_path / "unrelated", "list", 1, "swarmd init"),
        (tmp_path / "unrelated", "start", 1, "not a hub"),
        (plain, "show \udcff", 2, "UTF-8"),
        (plain, "show nothing", 1, "no proposal"),
        (plain, "vote change approve", 1, "swarmd join"),
        (plain, "vote change maybe", 2, "approve"),
        (plain, "vote change approve --as nobody", 1, "not a member"),
        (plain, "vote change approve --revision 1", 2, "no revision"),
        (plain, f"vote change approve --as b --key {swarm.keys}/c", 1, "key of c"),
        (plain, f"join --as b --key {swarm.keys}/c", 1, "--as c"),
        (plain, "join --as b --key missing", 1, "cannot read the key"),
        (plain, f"propose Bad/Name --key {swarm.keys}/c", 2, "not a valid proposal name"),
        (swarm.hub, "propose name", 2, "clone it"),
        (swarm.hub, "policy set window=3", 2, "TABLE.KEY=VALUE"),
        (swarm.hub, "policy set gate.window=5", 1, "change nothing"),
        (swarm.hub, "member add newcomer", 2, "give a key"),
        (swarm.hub, "gate nobody", 1, "no agent"),
        (swarm.hub, "agent add x --swarm s --model m --suite no --prompt p", 1, "no suite"),
    ):
        assert reason in cli(folder, *command.split(), status=status).stderr, command


def test_work_that_goes_on_from_a_landed_branch_lands_as_it_is_meant(swarm):
    a = joined(swarm, "a")
    steps = ({"debug.py": "1", "x.py": "1"}, {"debug.py": None, "y.py": "1"}, {"x.py": "2"})
    for number, files in enumerate(steps):
        commit(a, files)
        name = cli_json(a, "propose", f"step{number}")["name"]
        swarm.vote(name, "bcd")
        assert cli_json(a, "propose", name)["state"] == "queued"
        swarm.advance()
        swarm.land(f"other{number}", by="b")
    landed = git(swarm.hub, "ls-tree", "--name-only", "main").split()
    assert ([path for path in landed if path.endswith(".py")], swarm.read("x.py")) == (
        ["x.py", "y.py"],
        "2",
    )
    git(a, "pull", "-q", "--ff-only")


@pytest.mark.parametrize("bare", [False, True])
def test_each_worktree_signs_as_its_own_member(swarm, bare):
    git(swarm.folder, "clone", "-q", *["--bare"] * bare, swarm.hub, "shared")
    for member in "ab":
        git(swarm.folder / "shared", "worktree", "add", "-q", f"../{member}")
        joined(swarm, member)
    for member in "ab":
        commit(swarm.folder / member, {member: "x"})
        assert cli_json(swarm.folder / member, "propose", member)["proposer"] == member


def test_a_stopped_daemon_is_pointed_out(swarm):
    a = joined(swarm, "a")
    commit(a, {"file": "x"})
    assert "swarmd start" in cli(a, "propose", "change").stdout
    assert "swarmd start" in cli(a, "wait", "change", "--timeout=0", status=1).stderr
    swarm.start()
    assert "swarmd start" not in cli(swarm.clone("b"), "vote", "change", "approve").stdout
