from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from random import Random

import pytest

from swarmd.consensus import judging
from swarmd.consensus.ballots import cast
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.reputation import Earned, weight
from swarmd.consensus.scope import Change
from swarmd.consensus.state import Position, State
from swarmd.consensus.tally import needed_weight
from swarmd.schema.config import Config, Member
from swarmd.schema.errors import Moot
from swarmd.schema.policy import DAY_S, Consensus, Policy, Rule
from swarmd.schema.statements import Signer
from swarmd.schema.values import format_key, format_weight

BARS = {
    "any": lambda share: True,
    "majority": lambda share: share > Fraction(1, 2),
    "supermajority": lambda share: share >= Fraction(2, 3),
    "67%": lambda share: share >= Fraction(2, 3),
    "66.7%": lambda share: share >= Fraction(667, 1000),
    "75%": lambda share: share >= Fraction(3, 4),
    "10%": lambda share: share >= Fraction(1, 10),
    "unanimous": lambda share: share == 1,
}


NAMES = "abcdefghij"
FILES = {"auth/login": "auth/", "docs/guide": "docs/", "app": None, ".swarm/suites/s.toml": None}


def standing_of(members, votes, paths, consensus=None, rules=None):
    """`members` gives each one's weight and roles. The proposer is `a`."""
    policy = Policy({"node": format_key(bytes(32))}, Consensus(**consensus or {}), rules or {})
    state = State()
    state.position = Position("", "", 1, 0, "main", "", 0, "")
    state.config = Config(
        policy,
        {n: Member((n,), roles, base=Decimal(w) / 1000) for n, (w, roles) in members.items()},
        {},
        {},
    )
    removed = tuple(path[15:-5] for path in paths if path.startswith(".swarm/members/"))
    state.changes["p"] = Change(tuple(paths), (), removed * (len(removed) == len(paths)), 1, 1)
    ballots = {n: cast(None, vote, Signer(n, n, n), (), 0) for n, vote in votes.items()}
    proposal = Proposal("p", "a", "a", "", "", "", 0, 1, ballots=ballots)
    return judging.standing(state, judging.weighed(state, proposal))


def naive(members, approvers, vetoed, paths, consensus, rules):
    """The rules as docs/rules.md words them, in plain fractions."""

    def met(voters, thresholds, least):
        others = [name for name in voters if name != "a"]
        electorate = others if len(others) >= least else voters
        yes = [name for name in electorate if name in approvers]
        total = sum(members[name][0] for name in electorate)
        share = Fraction(sum(members[name][0] for name in yes), total or 1)
        return len(yes) >= least and all(BARS[threshold](share) for threshold in thresholds)

    def having(*roles):
        return [name for name in members if {*roles} & {*members[name][1], f"@{name}"}]

    voters = having("voter")
    faulty = (len(voters) - 1) // 3
    removals = all(path.startswith(".swarm/members/") for path in paths)
    if (
        removals
        and len(paths) <= faulty
        and len({*voters} & {*approvers, "a"}) >= len(voters) - faulty
    ):
        return True
    verdicts = [not vetoed]
    for path in paths:
        matching = [rule for rule in rules.values() if FILES.get(path) in rule.paths]
        for rule in matching:
            own = having(*rule.voters)
            least = rule.min_approvals or max(0, len(own) - 1) // 3 + 1
            verdicts.append(met(own, [rule.threshold or consensus["threshold"]], least))
        least = min(consensus["min_approvals"] or faulty + 1, len(voters))
        if path.startswith(".swarm/"):
            thresholds = [consensus["threshold"], "supermajority"]
            verdicts.append(met(voters, thresholds, max(least, faulty + 1)))
        elif not matching:
            verdicts.append(met(voters, [consensus["threshold"]], least))
    return all(verdicts)


@pytest.mark.parametrize("seed", range(4))
def test_the_tally_agrees_with_a_naive_model(seed):
    random, outcomes = Random(seed), Counter()
    pick = random.choice
    for case in range(1500):
        members = {
            name: (
                pick([1, 300, 800, 1000, 1000]),
                tuple(
                    r
                    for r, p in (("voter", 0.85), ("senior", 0.4), ("veto", 0.1))
                    if random.random() < p
                ),
            )
            for name in NAMES[: random.randint(1, 10)]
        }
        if not any("voter" in roles for _, roles in members.values()):
            continue
        consensus = {"threshold": pick(sorted(BARS)), "min_approvals": pick([None, None, 1, 3])}
        rules = {
            f"r{number}": Rule(
                paths=(pick(["auth/", "docs/"]),),
                voters=pick([("voter",), ("senior",), ("senior", "@b")]),
                threshold=pick([None, *sorted(BARS)]),
                min_approvals=pick([None, 1, 2, 3]),
            )
            for number in range(random.randint(0, 3))
        }
        files = sorted(FILES) if case % 5 else [f".swarm/members/{name}.toml" for name in members]
        paths = random.sample(files, min(len(files), random.randint(1, 3)))
        votes = {
            n: v for n in members if (v := pick(["approve"] * 5 + ["reject", "abstain", None]))
        }
        if votes.get("a") != "approve":
            votes.pop("a", None)

        found = standing_of(members, votes, paths, consensus, rules)
        vetoed = any(v == "reject" and "veto" in members[n][1] for n, v in votes.items())
        now = {name for name in votes if votes[name] == "approve"}
        at_best = {name for name in members if votes.get(name) != "reject"}
        due = tuple(naive(members, who, vetoed, paths, consensus, rules) for who in (now, at_best))
        assert (found.passes, found.can_pass) == due, (members, votes, paths, consensus, rules)
        outcomes[due] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 100


@pytest.mark.parametrize(
    ("threshold", "total", "needed"),
    [
        ("majority", 4000, "2.001"),
        ("supermajority", 4000, "2.667"),
        ("supermajority", 3000, "2.0"),
        ("67%", 3000, "2.0"),
        ("68%", 3000, "2.04"),
        ("unanimous", 4200, "4.2"),
    ],
)
def test_needed_weight(threshold, total, needed):
    assert format_weight(needed_weight(threshold, total)) == needed


def test_a_lower_min_approvals_does_not_apply_to_the_configuration():
    members = dict.fromkeys("acdefg", (1, ("voter",))) | {"b": (1000, ("voter",))}
    lax = {"threshold": "10%", "min_approvals": 1}
    assert standing_of(members, {"b": "approve"}, ["app"], lax).passes
    assert not standing_of(members, {"b": "approve"}, [".swarm/policy.toml"], lax).passes


def test_unanimity_waits_for_a_member_of_no_weight():
    members = {name: (weight, ("voter",)) for name, weight in zip("abc", (1, 1, 0), strict=True)}
    assert not standing_of(members, {"b": "approve"}, ["app"], {"threshold": "unanimous"}).passes


@pytest.mark.parametrize(
    ("base", "earned", "expected"),
    [
        ("1", Earned(), 1000),
        ("0.8", Earned(), 800),
        ("1", Earned(1, 1, 1000 * DAY_S), 1060),
        ("1", Earned(15, 0, 950 * DAY_S), 1200),
        ("1", Earned(1, 0, 999 * DAY_S + 1), 1010),
        ("1", Earned(51, 21, 0), 2800),
        ("1", Earned(1, 0, 2000 * DAY_S), 1010),
    ],
)
def test_weight(base, earned, expected):
    assert weight(Member(("key",), base=Decimal(base)), earned, 1000 * DAY_S) == expected


def test_the_last_of_a_chain_of_votes_counts_in_any_order_of_arrival():
    chain = [Signer(name, "key", name) for name in ("first", "second", "third")]
    choices = ["reject", "abstain", "approve"]
    for order in permutations(range(3)):
        ballot = None
        for index in order * 2:
            try:
                ballot = cast(ballot, choices[index], chain[index], chain[:index], 0)
            except Moot:
                continue
        assert (ballot.choice, ballot.contradicted_by) == ("approve", None)
