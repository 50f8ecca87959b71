"""Vote prediction is shown only where a backtest earns it."""

import random

from swarmd.web import prediction
from swarmd.web.prediction import Forecaster
from swarmd.web.voting_history import Decision


def test_it_learns_whose_proposals_pass(make_swarm):
    swarm, dice = make_swarm("abc"), random.Random(0)
    forecaster = Forecaster(swarm.client)
    for number in range(prediction.MIN_DECISIONS):
        assert "it takes 40 decisions" in forecaster.forecast().hidden_because
        proposer = dice.choice("ab")
        proposal = swarm.propose(f"change-{number}", by=proposer)
        swarm.advance()
        forecaster.forecast()  # It sees each one open, before its outcome exists.
        swarm.vote(proposal, *(("bc", "approve") if proposer == "a" else ("c", "reject")))
        swarm.advance()
    for proposer in "ab":
        swarm.propose(f"by-{proposer}", by=proposer)
    swarm.advance()
    forecast = forecaster.forecast()
    assert forecast.backtest.brier < forecast.backtest.base_rate_brier
    assert forecast.chances["by-a"] > 0.7 > 0.3 > forecast.chances["by-b"]
    # Reading the finished ledger gives the same, so no outcome leaks into what is learned from.
    assert Forecaster(swarm.client).forecast() == forecast


def test_outcomes_that_nothing_explains_stay_hidden():
    def is_shown(seed):
        dice = random.Random(seed)
        decisions = [
            Decision([[dice.random() for _ in range(9)]] * 2, dice.random() < 0.5)
            for _ in range(80)
        ]
        return prediction._learn(decisions)[0].hidden_because is None

    assert sum(map(is_shown, range(40))) <= 1
