"""Deriving variants of a swarm's strong agents, and proposing those that prove better.

Variants are screened on training tasks. Only the best of each parent meets the evaluation part, so
trying many cannot buy a lucky pass. The held-out part is left to training.
"""

from collections import Counter
from hashlib import sha256

from msgspec import Struct, structs

from swarmd.client import SwarmConsensus
from swarmd.client.agents import swarm_health
from swarmd.client.config_edits import set_agent
from swarmd.client.keys import KeyPath
from swarmd.consensus.state import State
from swarmd.daemon.subjects import gather
from swarmd.ledger.trial import trial_merge
from swarmd.ledger.view import View
from swarmd.models.jobs import EvaluationJob, Progress, Report
from swarmd.models.worker import Worker
from swarmd.registry.selection import proven
from swarmd.registry.significance import changed, is_gain, p_value
from swarmd.registry.variation import Material, variants
from swarmd.schema import suite
from swarmd.schema.config import AgentFile
from swarmd.schema.errors import Refused
from swarmd.schema.suite import Task

_PARENTS = 2
_SCREENING_TASKS = 64
_DECIDING_TASKS = 256


class Mutation(Struct, frozen=True):
    """The best variant of one parent, against that parent on the same tasks."""

    agent_id: str
    parent: str
    niche: str | None
    prompt: str
    how: tuple[str, ...]
    variants: int
    tasks: int
    before: float
    after: float
    p_value: float
    better: bool
    proposal: str | None = None

    def evidence(self) -> str:
        return (
            f"{self.parent} scores {self.before:.3f} and the best of {self.variants} variants"
            f" ({', '.join(self.how) or 'reworded'}) {self.after:.3f}, on {self.tasks} evaluation"
            f" tasks (p = {self.p_value:.2g}, one-sided sign test)"
        )


def mutate(
    client: SwarmConsensus,
    worker: Worker,
    swarm: str | None,
    report: Report,
    *,
    parents: tuple[str, ...] = (),
    count: int | None = None,
    dry_run: bool = False,
    proposer: str | None = None,
    key: KeyPath | None = None,
) -> list[Mutation]:
    with client.connection.view() as view:
        if not dry_run:  # before the minutes of work, not after
            client.connection.keyring.signer(view.state.config, proposer, key)
        chosen = parents or _strongest(view.state, swarm)
    made = []
    for parent in chosen:
        if (found := _best_variant(client, worker, parent, count, report)) is None:
            continue
        mutation, file = found
        if mutation.better and not dry_run:
            proposal = client.propose(
                f"Add agent {mutation.agent_id}\n\n{mutation.evidence()}.",
                proposer=proposer,
                files=set_agent(mutation.agent_id, structs.asdict(file)),
                key=key,
            )
            mutation = structs.replace(mutation, proposal=proposal.name)
        made.append(mutation)
    return made


def _strongest(state: State, swarm: str | None) -> tuple[str, ...]:
    found = swarm_health(state, swarm)
    ids = (standing.agent_id for standing in proven(state.registry, found))
    if strong := [id_ for id_ in ids if state.config.agents[id_].command is None]:
        return tuple(strong[:_PARENTS])
    raise Refused(
        f"no agent of {found.swarm_id} has a model and a full window yet; let the daemon evaluate"
        " them, or name a parent with --from"
    )


def _best_variant(
    client: SwarmConsensus, worker: Worker, parent: str, count: int | None, report: Report
) -> tuple[Mutation, AgentFile] | None:
    with client.connection.view() as view:
        subject, parts = gather(client.connection, view, parent, report)
        config, seed = view.state.config, f"{parent} {view.recorded.position.entries}"
        file, settings = config.agents[parent], config.policy.evolution
        peers = [peer for peer in _present_and_proposed(view) if peer.swarm == file.swarm]
    held = Counter(peer.niche for peer in peers)
    niche = min(config.policy.diversity.niches, key=lambda n: held[n], default=file.niche)
    material = Material(
        niche=niche,
        choices=subject.choices,
        tasks=[
            Task(task.input, answer)
            for task in parts.train
            if not task.history and (answer := task.answer_to_teach(subject.scoring))
        ],
        other_prompts=[peer.prompt for peer in peers if peer.suite == file.suite],
    )
    tried = variants(file.prompt, material, count or settings.variants, seed)
    if not tried:
        return None

    def results(prompt: str, tasks: list[Task], stage: str) -> list[bool]:
        job = EvaluationJob(structs.replace(subject, prompt=prompt), tasks)
        stage = f"{parent}: {stage}"
        return worker.evaluate(
            job, lambda n: report(structs.replace(n, stage=stage) if isinstance(n, Progress) else n)
        ).correct

    shown = {task.input for variant in tried for task in variant.examples}
    unseen = [task for task in parts.train if task.input not in shown] or parts.train
    screening = suite.sample(unseen, _SCREENING_TASKS, seed)
    scores = [
        sum(results(variant.prompt, screening, f"variant {number} of {len(tried)}"))
        for number, variant in enumerate(tried, 1)
    ]
    best = tried[scores.index(max(scores))]
    deciding = suite.sample(parts.evaluation, _DECIDING_TASKS, seed)
    before = results(file.prompt, deciding, "as it is")
    after = results(best.prompt, deciding, "its best variant")
    wins, losses = changed(before, after)
    mutation = Mutation(
        agent_id=_child_id(parent, file, best.prompt),
        parent=parent,
        niche=niche,
        prompt=best.prompt,
        how=best.how,
        variants=len(tried),
        tasks=len(deciding),
        before=round(sum(before) / len(deciding), 6),
        after=round(sum(after) / len(deciding), 6),
        p_value=float(p_value(wins, losses)),
        better=is_gain(wins, losses, settings.significance),
    )
    return mutation, structs.replace(file, prompt=best.prompt, niche=niche, parent=parent)


def _present_and_proposed(view: View) -> list[AgentFile]:
    """So that two variants which await their votes do not aim at one niche."""
    state, agents = view.state, dict(view.state.config.agents)
    for name, _ in state.undecided.items():
        if state.proposals[name].scope.changes_config:
            try:
                proposed = trial_merge(view.objects, state, state.proposals[name]).config
            except Refused:
                continue
            agents = (proposed.agents if proposed else {}) | agents
    return list(agents.values())


def _child_id(parent: str, file: AgentFile, prompt: str) -> str:
    family = (parent.rpartition("-")[0] or parent) if file.parent else parent
    return f"{family[:56]}-{sha256(f'{parent} {prompt}'.encode()).hexdigest()[:6]}"
