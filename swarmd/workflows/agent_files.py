"""What goes into an agent's file, and the policy's model for new agents."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct, structs

from swarmd.client import SwarmConsensus
from swarmd.client.config_edits import Change, set_agent
from swarmd.models import endpoints, store
from swarmd.models.pull import BEST
from swarmd.models.store import StoredModel
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.values import require_name

Pull = Callable[[str], StoredModel]
Values = dict[str, str | None]


class Wanted(Struct, frozen=True):
    """With no model or command, an agent keeps its own, and a new one gets the policy's."""

    agent_id: str
    swarm_id: str
    suite: str
    prompt: str
    niche: str | None = None
    model: str | None = None
    endpoint: str | None = None
    command: str | None = None
    training_base_model: str | None = None


class Planned(NamedTuple):
    change: Change
    advice: list[str]


def plan_agent(client: SwarmConsensus, wanted: Wanted, pull: Pull) -> Planned:
    _require_sense(wanted)
    config, advice = client.config(), []
    if not client.knows_suite(wanted.suite):
        raise Refused(
            f"there is no suite {wanted.suite}, merged or proposed; see `swarmd suite add`"
        )
    if wanted.niche not in (None, "", *config.policy.diversity.niches):
        niches = ",".join((*config.policy.diversity.niches, str(wanted.niche)))
        advice.append(
            f"{wanted.niche} counts toward Phi after `swarmd policy set diversity.niches={niches}`."
        )
    values: Values = {"swarm": wanted.swarm_id}
    is_new = wanted.agent_id not in config.agents
    if wanted.model is not None or wanted.command is not None:
        values |= source_values(wanted.model, wanted.endpoint, pull) | {"command": wanted.command}
    elif is_new:
        if config.policy.models.model is None:
            raise Misuse(
                f"{wanted.agent_id} needs a model; name one, or choose one for new agents in the"
                " dashboard's settings"
            )
        values |= structs.asdict(config.policy.models)
    if wanted.training_base_model is not None:
        values |= base_values(wanted.training_base_model, pull)
    if (url := values.get("endpoint")) and not endpoints.is_connected(url):
        advice.append(f"Each machine that runs it first needs `swarmd model connect {url}`.")
    values |= {"suite": wanted.suite, "prompt": wanted.prompt}
    values |= {} if wanted.niche is None else {"niche": wanted.niche or None}
    title = f"{'Add' if is_new else 'Change'} agent {wanted.agent_id}"
    return Planned(Change(title, set_agent(wanted.agent_id, values)), advice)


def source_values(model: str | None, endpoint: str | None, pull: Pull) -> Values:
    if model == "":
        raise Misuse("the model's name is empty; see `swarmd model list`")
    if model is None or endpoint is not None:
        url = None if endpoint is None else endpoints.base_url(endpoint)
        return {"model": model, "model_sha256": None, "endpoint": url}
    serving = store.find(model) or pull(model)
    return {"model": serving.name, "model_sha256": serving.sha256, "endpoint": None}


def base_values(base: str | None, pull: Pull) -> Values:
    """A SHA-256 names that very file. Anything else is pulled at its best precision."""
    if base is None:
        return {"training_base_model": None, "training_base_sha256": None}
    full = store.find(base)
    if full is None or full.sha256 != base:
        full = pull(base.removesuffix(BEST) + BEST)
    return {"training_base_model": full.name, "training_base_sha256": full.sha256}


def _require_sense(wanted: Wanted) -> None:
    names = {"agent": wanted.agent_id, "swarm": wanted.swarm_id, "suite": wanted.suite}
    for what, name in (names | {"niche": wanted.niche or None}).items():
        if name is not None:
            require_name(name, what)
    if (wanted.model and wanted.command) or (wanted.endpoint and not wanted.model):
        raise Misuse("give a model, a model with its endpoint, or a command")
    if wanted.training_base_model and (wanted.endpoint or wanted.command):
        raise Misuse("only an agent on a local GGUF trains; leave out the training base model")
