"""The registry's rules: who may score an agent, when the gate is recorded, and what may train.

An agent's *setup* is its model, prompt, adapter and suite, by hash. Records and training jobs
belong to a setup, so any change to an agent starts an empty window.
"""

from decimal import Decimal
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from swarmd.registry.diversity import swarm_phi
from swarmd.registry.gate import Verdict, apply_gate
from swarmd.registry.lineage import Lineage
from swarmd.registry.significance import is_gain
from swarmd.schema.config import Config
from swarmd.schema.errors import Early, NotFound, Refused
from swarmd.schema.events import Gated, Scored, Trained
from swarmd.schema.limits import MAX_TRAINING_STARTS, MAX_WINDOW
from swarmd.schema.statements import NONE, Fitness, Outcome, TrainingReport
from swarmd.schema.tables import Table
from swarmd.schema.values import format_decimal


class Setup(NamedTuple):
    model: str = NONE
    prompt: str = NONE
    adapter: str = NONE
    suite: str = NONE

    @property
    def digest(self) -> str:
        return sha256(" ".join(self).encode()).hexdigest()


class Record(Struct, frozen=True):
    number: int
    fitness: Decimal
    signer: str
    task_microseconds: int | None
    entropy: Decimal | None
    overlong: int
    probe: str | None


class Job(Struct, frozen=True):
    setup: str
    held_out: str
    report: TrainingReport  # the latest
    statement: str
    cancellations: int = 0

    @property
    def number(self) -> int:
        return self.report.job

    @property
    def starts(self) -> int:
        return self.report.start

    @property
    def outcome(self) -> Outcome:
        return self.report.training

    @property
    def completed(self) -> bool:
        return self.outcome in ("gain", "no-gain")

    @property
    def out_of_starts(self) -> bool:
        """A start that was cancelled is no sign that the job cannot finish."""
        return self.starts - self.cancellations >= MAX_TRAINING_STARTS


class Agent(Struct, frozen=True):
    swarm: str
    last_records: dict[str, int] = {}  # by signer
    gated: Gated | None = None
    jobs: tuple[Job, ...] = ()

    @property
    def next_record(self) -> int:
        return max(self.last_records.values(), default=0) + 1


class Registry:
    def __init__(
        self,
        config: Config,
        agents: Table[Agent],
        windows: Table[tuple[Record, ...]],
        lineage: Lineage,
    ) -> None:
        self.config, self._agents, self._windows, self.lineage = config, agents, windows, lineage

    def ids(self) -> list[str]:
        return sorted({agent_id for agent_id, _ in self._agents.items()} | set(self.config.agents))

    def find(self, agent_id: str) -> Agent | None:
        """An agent exists through its merged file or its first record. The file names its swarm."""
        agent, file = self._agents.get(agent_id), self.config.agents.get(agent_id)
        return agent if file is None else replace(agent or Agent(file.swarm), swarm=file.swarm)

    def agent(self, agent_id: str) -> Agent:
        agent = self.find(agent_id)
        if agent is None:
            raise NotFound(f"there is no agent {agent_id!r}; see `swarmd agent list`")
        return agent

    def setup(self, agent_id: str) -> Setup:
        file = self.config.agents.get(agent_id)
        if file is None:
            return Setup()
        suite = self.config.suites.get(file.suite)
        prompt = sha256(file.prompt.encode()).hexdigest()
        return Setup(file.model_hash, prompt, file.adapter or NONE, suite.sha256 if suite else NONE)

    def records(self, agent_id: str) -> tuple[Record, ...]:
        return self._windows.get(self._window_key(agent_id)) or ()

    def probe(self, agent_id: str) -> str | None:
        """Its results on the tasks that every agent of its suite is given once."""
        return next((r.probe for r in reversed(self.records(agent_id)) if r.probe), None)

    def verdict(self, agent_id: str) -> Verdict:
        phi = swarm_phi(self.config, self.agent(agent_id).swarm)
        return apply_gate(self.config.policy.gate, [r.fitness for r in self.records(agent_id)], phi)

    def require_scorer(self, signer: str, agent_id: str) -> None:
        if signer == agent_id:
            raise Refused(f"{agent_id} cannot score itself; another evaluator or the node must")
        if not (self.config.is_node(signer) or self.config.has_role(signer, "evaluator")):
            raise Refused(f"{signer} lacks the evaluator role; run this in the hub, as the node")

    def score(self, signer: str, said: Fitness, commit: str) -> Scored:
        self.require_scorer(signer, said.agent)
        agent = self.find(said.agent) or Agent(said.swarm)
        if said.swarm != agent.swarm:
            raise Refused(f"{said.agent} is in the swarm {agent.swarm}, not {said.swarm}")
        if Setup(said.model, said.prompt, said.adapter, said.suite) != self.setup(said.agent):
            raise Refused(
                f"{said.agent} now has another model, prompt, adapter or suite; evaluate it again"
            )
        # The number seeds the sample, so a signer can neither repeat one nor skip ahead.
        advice = f"the next record of {said.agent} is {agent.next_record}, not {said.record}"
        if said.record <= agent.last_records.get(signer, 0):
            raise Refused(advice)
        if said.record > agent.next_record:
            raise Early(advice)
        entropy = None if said.entropy is None else Decimal(said.entropy)
        record = Record(
            said.record,
            Decimal(said.fitness),
            signer,
            said.task_microseconds,
            entropy,
            said.overlong,
            said.probe,
        )
        records = sorted((*self.records(said.agent), record), key=lambda record: record.number)
        self._windows[self._window_key(said.agent)] = tuple(records[-MAX_WINDOW:])
        last_records = agent.last_records | {signer: said.record}
        self._agents[said.agent] = replace(agent, last_records=last_records)
        return Scored(commit, signer, said.agent, said.fitness, str(said.record))

    def record_gate(self, agent_id: str) -> Gated | None:
        """Record the gate's decision if the window is full and any input has changed."""
        agent, decision = self.agent(agent_id), self._decision(agent_id)
        if decision == agent.gated:
            return None
        self._agents[agent_id] = replace(agent, gated=decision)
        return decision

    def job_for_setup(self, agent_id: str) -> Job | None:
        setup = self.setup(agent_id).digest
        return next((job for job in self.agent(agent_id).jobs if job.setup == setup), None)

    def why_not_train(self, agent_id: str) -> str | None:
        agent, verdict = self.agent(agent_id), self.verdict(agent_id)
        if not verdict.passed:
            return f"{agent_id} has not passed the gate: {'; '.join(verdict.reasons)}"
        if self.setup(agent_id).suite == NONE:
            return f"{agent_id} has no merged file and suite to train on; see `swarmd agent add`"
        file = self.config.agents[agent_id]
        if file.model_sha256 is None:
            return f"{agent_id} runs outside swarmd, and only an agent on a local GGUF trains"
        if not self.config.suites[file.suite].teachable:
            return f"the tasks of {file.suite} have no `solution` to train on; add some"
        job = self.job_for_setup(agent_id)
        if job is not None and job.completed:
            return f"job {job.number} has already trained {agent_id} as it is now ({job.outcome})"
        if job is not None and job.out_of_starts:
            return (
                f"job {job.number} of {agent_id} was started {job.starts} times and never finished;"
                " see the daemon's log, then change the agent to try again"
            )
        held_out = self._held_out(agent_id)
        attempts = sum(job.completed and job.held_out == held_out for job in agent.jobs)
        if attempts >= self.config.policy.training.max_attempts:
            return (
                f"{agent_id} has used all {attempts} attempts against this held-out set;"
                " add tasks to the suite or raise training.max_attempts"
            )
        return None

    def next_start(self, agent_id: str) -> tuple[int, int]:
        """The job's number, which a retry keeps, and which of its starts this would be."""
        job = self.job_for_setup(agent_id)
        return (job.number, job.starts + 1) if job else (len(self.agent(agent_id).jobs) + 1, 1)

    def train(self, signer: str, said: TrainingReport, commit: str) -> Trained:
        if not self.config.is_node(signer):
            raise Refused(f"only a node reports on training, and {signer} is not one")
        agent = self.agent(said.agent)
        job = self._start(said, commit) if said.training == "started" else self._end(said, commit)
        jobs = (*agent.jobs[: said.job - 1], job, *agent.jobs[said.job :])
        self._agents[said.agent] = replace(agent, jobs=jobs)
        return Trained(commit, str(said.job), said.agent, said.training)

    def _start(self, said: TrainingReport, commit: str) -> Job:
        if reason := self.why_not_train(said.agent):
            raise Refused(reason)
        due = self.next_start(said.agent)
        if (said.job, said.start) != due:
            raise Refused(f"{said.agent} is due for job {due[0]}, start {due[1]}")
        setup, held_out = self.setup(said.agent).digest, self._held_out(said.agent)
        earlier = self.job_for_setup(said.agent)
        return Job(setup, held_out, said, commit, earlier.cancellations if earlier else 0)

    def _end(self, said: TrainingReport, commit: str) -> Job:
        jobs = self.agent(said.agent).jobs
        running = [(job.number, job.starts) for job in jobs if job.outcome == "started"]
        if (said.job, said.start) not in running:
            raise Early(f"job {said.job} of {said.agent} is not running")
        gained = is_gain(said.wins, said.losses, self.config.policy.training.significance)
        if said.training == "gain" and not (gained and said.adapter != NONE):
            raise Refused(
                f"job {said.job} of {said.agent} shows no adapter with a significant gain"
            )
        job = jobs[said.job - 1]
        cancellations = job.cancellations + (said.training == "cancelled")
        return replace(job, report=said, statement=commit, cancellations=cancellations)

    def _decision(self, agent_id: str) -> Gated | None:
        gate, verdict = self.config.policy.gate, self.verdict(agent_id)
        if len(verdict.window) < gate.window:
            return None
        numbers = (
            verdict.mean_fitness, gate.f_threshold,
            verdict.min_fitness, gate.f_floor,
            verdict.phi, gate.phi_threshold,
        )  # fmt: skip
        records = ",".join(str(r.number) for r in self.records(agent_id)[-gate.window :])
        texts = [NONE if number is None else format_decimal(number) for number in numbers]
        return Gated(agent_id, "passed" if verdict.passed else "failed", *[*texts, records])

    def _held_out(self, agent_id: str) -> str:
        return self.config.suites[self.config.agents[agent_id].suite].held_out_sha256

    def _window_key(self, agent_id: str) -> str:
        return f"{agent_id} {self.setup(agent_id).digest}"
