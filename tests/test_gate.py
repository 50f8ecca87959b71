import math
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmd.registry.diversity import phi
from swarmd.registry.gate import apply_gate
from swarmd.registry.significance import is_gain, p_value
from swarmd.schema.policy import Gate


@pytest.mark.parametrize(
    ("records", "settings", "reason"),
    [
        ("0.7 0.7 0.7", {"window": 3}, None),
        ("0 0 0.7 0.7 0.7", {"window": 3}, None),
        ("0.7 0.7 0.69999999999999999999", {"window": 3}, "mean fitness 0.699999 is below"),
        ("1 1 1 1", {}, "holds 4 of 5"),
        ("", {}, "holds 0 of 5"),
        ("1 1 1 1 0.49", {}, "lowest fitness 0.49 is below f_floor 0.5"),
        ("1 1 1 1 0.5", {}, None),
        ("1", {"window": 1, "phi_threshold": Decimal("0.6")}, "Phi 0.5 is below"),
        ("1", {"window": 1, "phi_threshold": Decimal("0.5")}, None),
    ],
)
def test_gate(records, settings, reason):
    verdict = apply_gate(Gate(**settings), list(map(Decimal, records.split())), Decimal("0.5"))
    assert verdict.passed == (reason is None)
    assert reason is None or reason in verdict.reasons[0]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([], "1"), ([0], "1"), ([0, 0], "0"), ([3, 0], "0"), ([2, 2], "1"), ([1, 1, 0], "0.630930")],
)
def test_phi(counts, expected):
    assert phi(counts) == Decimal(expected)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=8).filter(any))
def test_phi_agrees_with_floats(counts):
    entropy = -sum(n / sum(counts) * math.log(n / sum(counts)) for n in counts if n)
    assert float(phi(counts)) == pytest.approx(entropy / math.log(len(counts)), abs=6e-7)


@given(st.integers(0, 200), st.integers(0, 200))
def test_the_sign_test_agrees_with_the_binomial_tail(wins, losses):
    changed = wins + losses
    tail = Fraction(sum(math.comb(changed, n) for n in range(wins, changed + 1)), 2**changed)
    assert float(p_value(wins, losses)) == pytest.approx(float(tail))


def test_a_small_gain_is_not_significant():
    level = Decimal("0.05")
    assert [is_gain(*pair, level) for pair in ((4, 0), (5, 0), (30, 25))] == [False, True, False]
