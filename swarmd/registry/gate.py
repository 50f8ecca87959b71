"""The promotion gate. It sees fitness and Phi, and nothing of U_SIS."""

from collections.abc import Sequence
from decimal import ROUND_DOWN, Decimal, localcontext

from msgspec import Struct

from swarmd.registry.diversity import PLACES
from swarmd.schema.policy import Gate
from swarmd.schema.values import EXACT, format_decimal


class Verdict(Struct, frozen=True):
    passed: bool
    mean_fitness: Decimal | None
    min_fitness: Decimal | None
    phi: Decimal
    window: tuple[Decimal, ...]
    reasons: tuple[str, ...]


def apply_gate(gate: Gate, fitnesses: Sequence[Decimal], phi: Decimal) -> Verdict:
    window = tuple(fitnesses[-gate.window :])
    mean = lowest = None
    reasons = []
    if len(window) < gate.window:
        reasons.append(f"the window holds {len(window)} of {gate.window} records")
    if window:
        with localcontext(EXACT):
            total, lowest = sum(window, Decimal(0)), min(window)
            mean = (total / len(window)).quantize(PLACES, ROUND_DOWN)
            # The sum is compared, since the mean may have no exact decimal.
            if total < gate.f_threshold * len(window):
                reasons.append(_below("mean fitness", mean, "f_threshold", gate.f_threshold))
        if lowest < gate.f_floor:
            reasons.append(_below("lowest fitness", lowest, "f_floor", gate.f_floor))
    if gate.phi_threshold is not None and phi < gate.phi_threshold:
        reasons.append(_below("Phi", phi, "phi_threshold", gate.phi_threshold))
    return Verdict(not reasons, mean, lowest, phi, window, tuple(reasons))


def _below(what: str, value: Decimal, key: str, bar: Decimal) -> str:
    return f"{what} {format_decimal(value)} is below {key} {format_decimal(bar)}"
