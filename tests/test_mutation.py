"""`agent mutate`, on a real model."""

import pytest
from agent_support import add_agent, add_suite, fill_window
from support import cli, cli_json

from swarmd.workflows import demo_suite

pytestmark = pytest.mark.models


def test_a_better_variant_is_proposed_for_the_thinnest_niche(make_swarm, small_model):
    swarm = make_swarm("ab")
    swarm.set_policy("diversity.niches=crowded,thin", "gate.window=1")
    add_suite(swarm, demo_suite.tasks())
    model = {"model": small_model.name, "model_sha256": small_model.sha256}
    add_agent(swarm, "elder", prompt=demo_suite.WEAK_PROMPT, niche="crowded", **model)
    assert "--from" in cli(swarm.hub, "agent", "mutate", status=1).stderr
    fill_window(swarm, "0.3", "elder")

    [found] = cli_json(swarm.hub, "agent", "mutate")
    assert found["after"] > found["before"] and found["p_value"] <= 0.05
    swarm.vote(found["proposal"], "ab")
    swarm.advance()
    child = swarm.client.agent(found["agent_id"])
    assert (child.parent, child.niche, child.prompt) == ("elder", "thin", found["prompt"])
    assert swarm.client.health()[0].phi == 1

    swarm.set_policy("evolution.significance=0")
    [found] = cli_json(swarm.hub, "agent", "mutate", "--variants=1", status=1)
    assert (found["better"], swarm.client.proposals()) == (False, [])
