"""Users' own adapters: checking one against an agent's model, and the edits to vote on."""

from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.client.adapter_blobs import store_adapter
from swarmd.client.config_edits import Change, set_agent
from swarmd.daemon.subjects import local_model
from swarmd.models.jobs import AdapterJob, Report
from swarmd.models.pull import BEST
from swarmd.models.worker import Worker
from swarmd.schema.config import AgentFile
from swarmd.schema.errors import Refused


class AdapterReport(Struct, frozen=True):
    agent_id: str
    model_sha256: str
    sha256: str
    size: int
    rank: int
    tensors: int
    logit_change: float
    warnings: list[str]


def validate(
    client: SwarmConsensus, agent_id: str, source: Path, report: Report
) -> tuple[AdapterReport, bytes]:
    """What the adapter is, and its bytes as a GGUF."""
    file = _agent_file(client, agent_id)
    if file.model_sha256 is None:
        raise Refused(f"{agent_id} does not run on a local GGUF, so it takes no adapter")
    model = local_model(file.model, file.model_sha256)
    with TemporaryDirectory() as scratch, Worker() as worker:
        output = Path(scratch, "adapter.gguf")
        facts = worker.import_adapter(
            AdapterJob(model, str(source.absolute()), str(output)), report
        )
        content = output.read_bytes()
    warnings = []
    known = {_last_part(name) for name in (file.model, file.training_base_model) if name}
    if facts.made_for and _last_part(facts.made_for) not in known:
        warnings.append(
            f"it was trained on {facts.made_for}, and {agent_id} runs {file.model}; the shapes "
            "agree, but it will do harm unless these are the same weights"
        )
    if facts.layers != facts.model_layers:
        warnings.append(f"it changes {facts.layers} of the model's {facts.model_layers} layers")
    digest = sha256(content).hexdigest()
    measured = (len(content), facts.rank, facts.tensors, facts.logit_change)
    return AdapterReport(agent_id, model.sha256, digest, *measured, warnings), content


def attachment(client: SwarmConsensus, checked: AdapterReport, content: bytes) -> Change:
    """Stores the adapter in the hub, where it stays unused until the change is merged."""
    agent_id = checked.agent_id
    if _agent_file(client, agent_id).adapter == checked.sha256:
        raise Refused(f"{agent_id} already has this adapter")
    store_adapter(client.connection, content)
    paragraphs = (
        f"Attach an adapter to {agent_id}",
        f"It has rank {checked.rank}, fits the model and changes its logits. It was not scored on "
        "held-out tasks.",
        *(f"Warning: {warning}." for warning in checked.warnings),
    )
    return Change("\n\n".join(paragraphs), set_agent(agent_id, {"adapter": checked.sha256}))


def detachment(client: SwarmConsensus, agent_id: str) -> Change:
    if _agent_file(client, agent_id).adapter is None:
        raise Refused(f"{agent_id} has no adapter")
    return Change(f"Detach the adapter of {agent_id}", set_agent(agent_id, {"adapter": None}))


def _agent_file(client: SwarmConsensus, agent_id: str) -> AgentFile:
    if (file := client.config().agents.get(agent_id)) is None:
        raise Refused(f"no agent {agent_id!r} has a merged file; see `swarmd agent list`")
    return file


def _last_part(name: str) -> str:
    return name.removesuffix(BEST).rstrip("/").rpartition("/")[2].casefold().removesuffix("-gguf")
