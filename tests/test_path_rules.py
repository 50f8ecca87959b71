"""Roles, rules by path, and conditions."""

import os
from random import Random

import pytest
from support import cli, cli_json, commit, git, run

from swarmd import Refused
from swarmd.client import config_edits
from swarmd.schema import conditions
from swarmd.schema.patterns import Paths, covers, reaches

REVIEW = (
    *("rules.all.paths=**", "rules.all.voters=reviewer"),
    *("rules.all.threshold=any", "rules.all.min_approvals=3"),
)
AUTH = (
    *("rules.auth.paths=auth/", "rules.auth.voters=senior"),
    *("rules.auth.threshold=any", "rules.auth.min_approvals=1"),
)


@pytest.fixture
def team(make_swarm):
    roles = {name: ["voter", "reviewer"] for name in "abcde"} | {"g": ["voter", "senior"]}
    swarm = make_swarm("abcdefg", roles=roles)
    swarm.land("start", {"auth/login": "1", "lib/util": "2"})
    swarm.set_policy(*REVIEW, *AUTH, "queue.undo_days=0")
    return swarm


def rules_of(swarm, name):
    return [rule.rule for rule in swarm.client.show(name).rules]


def test_any_three_reviewers_and_one_senior_for_auth(team):
    plain, auth = team.propose("plain"), team.propose("auth", {"auth/login": "3"})
    for proposal in (plain, auth):
        team.vote(proposal, "bcf")
    team.advance()
    assert (
        team.blockers(plain) == "rules.all (reviewer) needs 1 more of 3 approvals (min_approvals)"
    )
    for proposal in (plain, auth):
        team.vote(proposal, "d")
    team.advance()
    assert (team.state(plain), team.state(auth)) == ("merged", "open")
    assert team.client.show(auth).waiting_for == ["g"]
    assert "rules.auth  no   0 of 1, needs 1" in cli(team.hub, "show", "auth").stdout
    team.vote(auth, "g")
    team.advance()
    assert "Rule: rules.auth 1 of 1 members, needs 1" in git(team.hub, "log", "-1", "main")
    assert team.verify_fresh_clone().ok


def test_rules_cover_moves_modes_links_submodules_and_letter_case(team):
    clone = team.clone("a")

    def entry(mode, path, id_=None):
        id_ = id_ or git(clone, "hash-object", "-w", "--stdin", stdin="lib")
        git(clone, "update-index", "--add", "--cacheinfo", f"{mode},{id_},{path}")

    changes = {
        "out": lambda: git(clone, "mv", "auth/login", "lib/login"),
        "in": lambda: git(clone, "mv", "lib/util", "auth/util"),
        "mode": lambda: git(clone, "update-index", "--chmod=+x", "auth/login"),
        "link-inside": lambda: entry("120000", "auth/link"),
        "link-as-folder": lambda: entry("120000", "lib/auth"),
        "submodule": lambda: entry("160000", "lib/auth", "1" * 40),
        "case": lambda: entry("100644", "AUTH/login"),
        "newline": lambda: entry("100644", "a\nb/auth/login"),
        "elsewhere": lambda: entry("100644", "author/login"),
    }
    for name, change in changes.items():
        git(clone, "reset", "-q", "--hard", "origin/main")
        change()
        git(clone, "commit", "-qm", name)
        git(clone, "push", "-q", "origin", f"HEAD:refs/heads/proposals/{name}")
        assert ("rules.auth" in rules_of(team, name)) == (name != "elsewhere"), name


def test_a_lenient_rule_covers_only_its_own_paths(swarm):
    lenient = ("rules.docs.threshold=any", "rules.docs.min_approvals=1")
    swarm.set_policy("rules.docs.paths=/docs/,*.toml,!/docs/conf.py", *lenient)
    cases = {
        "docs/guide": ["rules.docs"],
        "docs/conf.py": ["consensus"],
        "DOCS/guide": ["consensus", "rules.docs"],
        "src/docs/x": ["consensus"],
        ".swarm/notes.toml": ["consensus", "rules.docs"],
    }
    for number, (path, rules) in enumerate(cases.items()):
        swarm.vote(swarm.propose(f"p{number}", {path: "x"}), "b")
        assert rules_of(swarm, f"p{number}") == rules
    swarm.vote(swarm.propose("mixed", {"docs/more": "x", "app": "x"}), "b")
    swarm.advance()
    assert [
        p.name
        for p in swarm.client.proposals(decided=True)
        if p.merge_commit and p.name != "policy"
    ] == ["p0"]


def test_a_lenient_proposal_cannot_swallow_a_strict_one(team):
    team.propose("auth", {"auth/login": "3"})
    clone = team.clone("b")
    git(clone, "merge", "-q", "--no-ff", "-s", "ours", "-m", "Swallow", "origin/proposals/auth")
    commit(clone, {"lib/util": "4"})
    cli(clone, "propose", "lenient")
    assert rules_of(team, "lenient") == ["rules.all", "rules.auth"]


def test_the_only_senior_approves_their_own_proposal(team):
    own = team.propose("own", {"auth/login": "3"}, by="g")
    assert [(vote.voter, vote.vote) for vote in own.votes] == [("g", "approve")]
    team.vote(own, "abc")
    team.advance()
    assert team.state(own) == "merged"
    with pytest.raises(Refused, match="cannot vote on it"):
        team.vote(team.propose("other", by="g"), "g")


def test_a_rule_that_nobody_can_meet_rejects_but_can_be_repaired(swarm):
    proposed = swarm.passed(
        "policy", config_edits.set_policy(["rules.r.paths=**", "rules.r.voters=b"])
    )
    assert "write @b" in "\n".join(proposed.notes)
    swarm.advance()
    assert "rules.r needs 1 of its voters, and has 0" in swarm.propose().blocked_by[0]
    swarm.set_policy("rules.r=")
    swarm.land("after")


def test_a_policy_is_judged_by_the_one_in_force_and_then_judges_what_is_open(swarm):
    waiting = swarm.propose("waiting")
    lax = ["rules.all.paths=**", "rules.all.threshold=any", "rules.all.min_approvals=1"]
    policy = swarm.propose("lax", config_edits.set_policy(lax))
    swarm.vote(policy, "b")
    swarm.vote(waiting, "b")
    swarm.advance()
    assert (swarm.state(policy), swarm.state(waiting)) == ("open", "open")
    swarm.vote(policy, "cd")
    swarm.advance()
    assert (swarm.state(policy), swarm.state(waiting)) == ("merged", "merged")
    assert swarm.verify_fresh_clone().ok


def test_a_condition_blocks_until_it_holds(make_swarm):
    swarm = make_swarm(roles={"e": ["voter", "human"]})
    swarm.set_policy(
        "conditions.big.require=files < 3 || approvers.exists(m, has_role(m, 'human'))",
        "conditions.big.message=a large change needs a person",
    )
    files = dict.fromkeys("xyz", "1")
    small, big = swarm.propose("small"), swarm.propose("big", files)
    own = swarm.propose("own", {f"own/{name}": "1" for name in files}, by="e")
    swarm.vote(small, "bcd")
    swarm.vote(big, "bcd")
    swarm.vote(own, "bcd")
    swarm.advance()
    assert [swarm.state(p) for p in (small, big, own)] == ["merged", "open", "merged"]
    assert swarm.blockers(big) == "conditions.big does not hold: a large change needs a person"
    swarm.vote(big, "e")
    swarm.advance()
    assert swarm.state(big) == "merged"
    assert swarm.verify_fresh_clone().ok


def test_a_role_that_only_a_condition_names_may_vote(make_swarm):
    swarm = make_swarm(roles={"e": ["senior"]})
    senior = "approvers.exists(m, has_role(m, 'senior'))"
    found = swarm.client.check_policy(
        config_edits.set_policy([f"conditions.c.require={senior.replace('sen', 'sn')}"])
    )
    assert [warning.split()[:3] for warning in found.warnings[:2]] == [
        ["conditions.c", "names", "snior,"],
        ["lock-out:", "conditions.c", "is"],
    ]
    swarm.set_policy(
        f"conditions.c.require={senior}", "conditions.four.require=size(approvers) >= 4"
    )
    swarm.land()
    # The proposer's own vote meets only the condition that needs it.
    own = swarm.propose("own", by="e")
    swarm.vote(own, "abc")
    assert swarm.blockers(own).startswith("conditions.four does not hold")


def test_a_condition_over_its_budget_blocks_and_can_be_repaired(swarm):
    swarm.set_policy("conditions.c.require=paths.all(a, paths.all(b, paths.all(c, a != '')))")
    costly = swarm.passed("costly", {f"f{number}": "" for number in range(500)})
    swarm.advance()
    swarm.land("cheap")
    assert "budget exceeded" in swarm.blockers(costly)
    swarm.set_policy("conditions.c=")
    assert swarm.state(costly) == "merged"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("approvals > 2", "undeclared reference to 'approvals'"),
        ("files", "true or false"),
        ("title == 1", "no matching overload"),
        ("paths.map(p, p).size() > 0", "undeclared"),
        ("title + title == ''", "must be followed by a number"),
        ("[paths, paths].size() > 0", "brackets"),
        ("{'a': 1}.size() > 0", "map"),
        ("r'\\' + title == ''", "must be followed by a number"),
        ("timestamp(0) > timestamp(1)", "undeclared"),
    ],
)
def test_conditions_that_are_refused(source, reason):
    with pytest.raises(ValueError, match=reason):
        conditions.compiled(source)


@pytest.mark.parametrize(
    "source",
    [
        "title.matches('^[A-Z]{1}.+') && proposer in ['a', \"b\"]",
        "size(approvers.filter(m, m != 'x')) + size(rejecters) + 1 == 2 // + {",
        "paths.exists_one(p, p.endsWith('.py')) && paths[0] == 'é.py'",
    ],
)
def test_conditions_that_hold(source):
    facts = conditions.Facts("name", "Title", "a", ["é.py"], 1, 1, 10, ["b"], [])
    assert conditions.why_not(source, facts, {}) is None


@pytest.mark.needs("git")
def test_patterns_cover_what_git_would_ignore(tmp_path):
    random = Random(3)
    git(tmp_path, "init", "-q")
    names, parts = ["a", "b", "a.py", "ab"], ["a", "b", "*", "**", "*.py", "a?", "[ab]"]
    paths = sorted({"/".join(random.choices(names, k=random.randint(1, 4))) for _ in range(150)})
    for _ in range(150):
        middle = "/".join(random.choices(parts, k=random.randint(1, 3)))
        pattern = random.choice(["", "/"]) + middle + random.choice(["", "/"])
        (tmp_path / ".gitignore").write_text(pattern)
        asked = run(
            "git", "check-ignore", "--stdin", cwd=tmp_path, stdin="\n".join(paths), status=None
        )
        assert [path for path in paths if covers([pattern], path)] == asked.stdout.split(), pattern
        assert all(reaches([pattern], path) for path in asked.stdout.split())


def test_matching_many_paths_at_once_agrees_with_one_at_a_time():
    random = Random(4)
    names = ["ab", "AB", "a", "é", "e\u0301", "ß", "ss", "K", "\u212a", "x.py"]
    for _ in range(3000):
        path = "/".join(random.choices(names, k=random.randint(1, 3))) + random.choice(
            ["", "", "/"]
        )
        parts = random.choices([*names, "*", "**", "[ab]b", "a?", "*.py"], k=random.randint(1, 2))
        patterns = [random.choice(["", "/"]) + "/".join(parts), random.choice(["zz", "!a"])]
        assert Paths([path]).any_reached(patterns) == reaches(patterns, path)
        assert bool(Paths([path]).covered(patterns)) == covers(patterns, path)


def test_a_link_above_a_protected_folder_reaches_it():
    assert reaches(["/src/auth/"], "src/")
    assert not reaches(["/src/auth/"], "src")
    assert not reaches(["/src/auth/", "auth/", "*.py"], "lib/")


def test_policy_check_validates_warns_and_previews(swarm):
    swarm.vote(swarm.propose("login", {"auth/login": "1"}), "b")
    swarm.propose("untouched")
    assert cli(swarm.hub, "policy", "check").stdout == "The policy in force is valid.\n"

    found = cli_json(swarm.hub, "policy", "check", *AUTH)
    assert any(warning.startswith("lock-out: rules.auth") for warning in found["warnings"])
    assert [(e["name"], e["state_now"], e["state"]) for e in found["effects"]] == [
        ("login", "open", "rejected")
    ]

    clone = swarm.clone("a")
    policy = clone / ".swarm/policy.toml"
    rule = '[rules.auth]\npaths = ["auth/"]\nvoters = ["@b"]\n'
    policy.write_bytes(("\ufeff" + policy.read_text() + rule).replace("\n", "\r\n").encode())
    swarm.land("meanwhile", config_edits.change_roles("c", "veto", grant=True))
    for arguments in ((), (os.fspath(policy),)):
        effects = cli_json(clone / ".swarm", "policy", "check", *arguments)["effects"]
        assert [(e["name"], e["state"]) for e in effects] == [("login", "queued")]
    commit(clone, {})
    cli(clone, "propose", "rule")
    assert (
        "login     open  queued" in cli(swarm.hub, "policy", "check", "--proposal", "rule").stdout
    )
    assert swarm.state("login") == "open"


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ("rules.r.voters=senior", "rules.r: Object missing required field `paths`"),
        ("rules.r.paths=*.{js,ts}", "list each pattern"),
        ("rules.nope=", "has no rules.nope"),
        ("rules.r.path=auth/", "the keys are paths"),
        ("rules.r.paths=./auth", "can match nothing"),
        ("rules.r.paths=!auth", "only exceptions"),
        ("conditions.c.require=size(voters) > 1", "conditions.c: 1:6: undeclared"),
        ("consensus.min_open_seconds=700000", "before deadline_days"),
        ("checks.c.timeout_seconds=0", "timeout_seconds"),
    ],
)
def test_policy_check_names_what_is_wrong(swarm, assignment, reason):
    done = cli(swarm.hub, "policy", "check", assignment, status=None)
    assert done.returncode and reason in done.stderr
