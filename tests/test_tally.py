from decimal import Decimal
from fractions import Fraction
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmd.consensus.ballots import cast
from swarmd.consensus.reputation import DAY_S, Earned, weight
from swarmd.consensus.tally import needed_weight, tally
from swarmd.schema.config import Config, Member
from swarmd.schema.errors import Moot
from swarmd.schema.policy import Consensus, Policy
from swarmd.schema.statements import Signer
from swarmd.schema.values import format_key, format_weight

BARS = {
    "majority": lambda share: share > Fraction(1, 2),
    "supermajority": lambda share: share >= Fraction(2, 3),
    "67%": lambda share: share >= Fraction(2, 3),
    "66.7%": lambda share: share >= Fraction(667, 1000),
    "75%": lambda share: share >= Fraction(3, 4),
    "10%": lambda share: share >= Fraction(1, 10),
    "unanimous": lambda share: share == 1,
}


def config_of(members, **consensus):
    policy = Policy({"node": format_key(bytes(32))}, Consensus(**consensus))
    return Config(policy, {name: Member((name,)) for name in members}, {}, {})


@given(
    st.lists(
        st.tuples(
            st.sampled_from([1, 800, 1000, 1000, 1200, 2800]),
            st.sampled_from(["approve", "approve", "reject", "abstain", None]),
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(sorted(BARS)),
    st.booleans(),
)
def test_the_tally_agrees_with_plain_fractions(voters, threshold, changes_config):
    weights = {f"m{n}": weight for n, (weight, _) in enumerate(voters)}
    votes = {f"m{n}": vote for n, (_, vote) in enumerate(voters) if vote}
    config = config_of([*weights, "proposer"], threshold=threshold)

    def passes(approvers):
        share = Fraction(sum(weights[name] for name in approvers), sum(weights.values()))
        faulty = (len(config.members) - 1) // 3
        enough_for_config = share >= Fraction(2, 3) or not changes_config
        return BARS[threshold](share) and len(approvers) > faulty and enough_for_config

    result = tally(config, weights, votes, changes_config)
    assert result.passes == passes([name for name in votes if votes[name] == "approve"])
    assert result.can_pass == passes([name for name in weights if votes.get(name) != "reject"])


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
    config = config_of("abcdefg", threshold="10%", min_approvals=1)
    weights = dict.fromkeys("cdefg", 1) | {"b": 2800}
    assert tally(config, weights, {"b": "approve"}, changes_config=False).passes
    assert not tally(config, weights, {"b": "approve"}, changes_config=True).passes


def test_unanimity_waits_for_a_member_of_no_weight():
    config = config_of("abc", threshold="unanimous")
    assert not tally(config, {"b": 1000, "c": 0}, {"b": "approve"}, False).passes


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
