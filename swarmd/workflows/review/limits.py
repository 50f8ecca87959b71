"""What a reviewer may approve. Nothing here asks a model."""

from collections import Counter
from decimal import Decimal

from msgspec.structs import replace

from swarmd.client.agents import job_report
from swarmd.consensus.proposal import Proposal
from swarmd.daemon.subjects import read_tasks
from swarmd.ledger.trial import trial_merge
from swarmd.ledger.view import View
from swarmd.schema import suite
from swarmd.schema.config import agent_path
from swarmd.schema.errors import Refused
from swarmd.schema.values import format_decimal

VERDICTS = ["approve", "reject"]


def why_not_approve(view: View, name: str, command: str | None) -> str | None:
    """None once the very configuration that reviews has passed the gate on a review suite."""
    state = view.state
    file = state.config.agents.get(name)
    if file is None or file.command != command:
        return f"no merged agent {name} has this configuration, so the gate has not judged it"
    stored, verdict = state.config.suites.get(file.suite), state.registry.verdict(name)
    is_choice = stored is not None and stored.scoring.scorer == "choice"
    tasks = read_tasks(view, state.position.head, file.suite) if is_choice else []
    if suite.choices(tasks) != VERDICTS:
        return f"{file.suite} is no review suite: one scored by choice between approve and reject"
    if not verdict.passed:
        return f"{name} has not passed the gate: {'; '.join(verdict.reasons)}"
    # The gate may be set low so that a weak model can train. That must not let it approve.
    targets = Counter(task.target for task in suite.split(tasks).evaluation)
    fixed, count = targets.most_common(1)[0]
    share = Decimal(count) / targets.total()
    if verdict.mean_fitness is None or verdict.mean_fitness <= share:
        return (
            f"{name} scores no more on {file.suite} than the {format_decimal(round(share, 3))}"
            f" of always saying {fixed}"
        )
    return None


def adapter_evidence(view: View, proposal: Proposal) -> str | None:
    """The recorded gain, if the proposal does nothing but attach the adapter that made it."""
    state = view.state
    paths = state.changes[proposal.name].paths
    agent_id = next((id_ for id_ in state.config.agents if paths == (agent_path(id_),)), None)
    job = state.registry.job_for_setup(agent_id) if agent_id else None
    if agent_id is None or job is None or job.outcome != "gain":
        return None
    try:
        merged = trial_merge(view.objects, state, proposal).config
    except Refused:
        return None
    attached = replace(state.config.agents[agent_id], adapter=job.report.adapter)
    if merged is None or merged.agents.get(agent_id) != attached:
        return None
    gain = job_report(agent_id, job)
    return (
        f"It only attaches the adapter of training job {gain.job}, which took {agent_id} from"
        f" {gain.before:.3f} to {gain.after:.3f} on {gain.held_out_tasks} held-out tasks"
        f" (p = {gain.p_value:.2g}), as the signed report {gain.statement} records."
    )
