"""Each open proposal's chance of passing, learned from this ledger. It is advice alone."""

from math import sqrt
from statistics import fmean, stdev
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.models import extras
from swarmd.schema.errors import MissingExtra
from swarmd.web.voting_history import Decision, VotingHistory

MIN_DECISIONS = 40
_MIN_OF_EACH = 5
_TRAINING_SHARE = 0.7
_LEAST_T = 2.0  # about one chance in forty that luck alone shows a forecast


class Backtest(Struct, frozen=True):
    """Brier scores on the later decisions, of models that saw only the earlier. Lower is better."""

    decisions: int
    brier: float
    base_rate_brier: float
    beats_base_rate: bool


class Forecast(Struct, frozen=True):
    decisions: int
    hidden_because: str | None
    backtest: Backtest | None = None
    chances: dict[str, float] = {}


class Forecaster:
    def __init__(self, client: SwarmConsensus) -> None:
        self._history = VotingHistory(client)
        self._learned_from = -1
        self._model: Any = None
        self._forecast = Forecast(0, None)

    def forecast(self) -> Forecast:
        history = self._history
        if not history.catch_up():
            return self._forecast
        if history.decided != self._learned_from:
            self._forecast, self._model = _learn(list(history.decisions))
            self._learned_from = history.decided
        chances = {}
        if self._model is not None and (moments := history.open_moments()):
            shares = self._model.predict_proba(list(moments.values()))[:, 1].round(3).tolist()
            chances = dict(zip(moments, shares, strict=True))
        self._forecast = replace(self._forecast, chances=chances)
        return self._forecast


def _learn(decisions: list[Decision]) -> tuple[Forecast, Any]:
    count = len(decisions)
    earlier, later = (
        decisions[: round(count * _TRAINING_SHARE)],
        decisions[round(count * _TRAINING_SHARE) :],
    )
    passed = sum(decision.passed for decision in earlier)
    if count < MIN_DECISIONS:
        return Forecast(count, f"it takes {MIN_DECISIONS} decisions, and there are {count}"), None
    if min(passed, len(earlier) - passed) < _MIN_OF_EACH:
        return Forecast(count, "nearly all decisions have gone the same way"), None
    try:
        extras.require("prediction")
    except MissingExtra as error:
        return Forecast(count, str(error)), None
    backtest = _backtest(earlier, later)
    if not backtest.beats_base_rate:
        return Forecast(count, "it does not beat the base rate on later decisions", backtest), None
    return Forecast(count, None, backtest), _fit(decisions)


def _fit(decisions: list[Decision]) -> Any:
    from sklearn.linear_model import LogisticRegression

    moments = [moment for decision in decisions for moment in decision.moments]
    # Unscaled: all are shares, and scaling would blow up the noise in one that hardly varies.
    return LogisticRegression(C=10).fit(moments, _outcomes(decisions))


def _outcomes(decisions: list[Decision]) -> list[bool]:
    return [decision.passed for decision in decisions for _ in decision.moments]


def _backtest(earlier: list[Decision], later: list[Decision]) -> Backtest:
    moments = [moment for decision in later for moment in decision.moments]
    chances = iter(_fit(earlier).predict_proba(moments)[:, 1].tolist())
    base_rate = fmean(_outcomes(earlier))
    # A decision's moments are far from independent, so each decision counts as one trial.
    ours = [sum((next(chances) - d.passed) ** 2 for _ in d.moments) for d in later]
    base = [len(d.moments) * (base_rate - d.passed) ** 2 for d in later]
    gains = [theirs - own for own, theirs in zip(ours, base, strict=True)]
    beats = fmean(gains) > _LEAST_T * stdev(gains) / sqrt(len(gains))
    scores = (round(sum(errors) / len(moments), 4) for errors in (ours, base))
    return Backtest(len(later), next(scores), next(scores), beats)
