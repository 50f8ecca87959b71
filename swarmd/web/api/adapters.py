"""Validating, attaching and detaching adapters."""

from contextlib import suppress
from pathlib import Path

from litestar.params import FromPath
from msgspec import Struct

from swarmd.client.proposal_reports import ProposalReport
from swarmd.daemon.subjects import adapter_file
from swarmd.schema.errors import Misuse, NotFound
from swarmd.schema.policy import Method
from swarmd.web.api.routes import Body, acts
from swarmd.web.site import Site, TheSite
from swarmd.workflows import adapters
from swarmd.workflows.adapters import AdapterReport


class AdapterChoice(Body, frozen=True, kw_only=True):
    """`adapter_path` is a GGUF file or PEFT folder in the configured folders, or the SHA-256 of
    one that this agent trained. Both kinds of `adapter_type` give the same kind of file."""

    adapter_path: str
    adapter_type: Method | None = None


class Preflight(AdapterChoice, frozen=True, kw_only=True):
    agent_id: str


class Attachment(Struct, frozen=True):
    adapter: AdapterReport
    proposal: ProposalReport


def _validate(site: Site, agent_id: str, given: str) -> tuple[AdapterReport, bytes]:
    return adapters.validate(site.client, agent_id, _source(site, agent_id, given), lambda _: None)


def _source(site: Site, agent_id: str, given: str) -> Path:
    if not given:
        raise Misuse("adapter_path is empty; name a GGUF adapter or a PEFT folder")
    if any(job.adapter == given for job in site.client.agent(agent_id).training):
        with site.client.connection.turn:
            return adapter_file(site.client.connection, given)
    return site.folders.resolve(given)


def _awaiting_votes(site: Site, agent_id: str, sha256: str) -> ProposalReport | None:
    """The node's own proposal of a trained adapter, which carries the evidence."""
    for job in site.client.agent(agent_id).training:
        if job.adapter == sha256 and job.proposal:
            with suppress(NotFound):
                found = site.client.standing(job.proposal)
                if found.undecided and site.client.config().is_node(found.proposer):
                    return found
    return None


@acts("/agents/adapter/preflight")
def validate_adapter(site: TheSite, data: Preflight) -> AdapterReport:
    """Checks that an adapter fits the agent's model and changes its logits. It stores nothing."""
    return _validate(site, data.agent_id, data.adapter_path)[0]


@acts("/agents/{agent_id:str}/adapter")
def attach_adapter(site: TheSite, agent_id: FromPath[str], data: AdapterChoice) -> Attachment:
    """Validates an adapter and proposes it. If the node has proposed it, this approves that."""
    checked, content = _validate(site, agent_id, data.adapter_path)
    proposed = _awaiting_votes(site, agent_id, data.adapter_path)
    if proposed is None:
        return Attachment(checked, site.propose(adapters.attachment(site.client, checked, content)))
    site.client.vote(proposed, "approve", site.voter())
    return Attachment(checked, site.settled(site.client.standing(proposed)))


@acts("/agents/{agent_id:str}/adapter/detach")
def detach_adapter(site: TheSite, agent_id: FromPath[str]) -> ProposalReport:
    """Proposes running the agent without its adapter."""
    return site.propose(adapters.detachment(site.client, agent_id))
