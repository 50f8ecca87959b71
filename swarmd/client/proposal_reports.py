"""What the client tells of proposals, their votes and the queue. Each is also its JSON."""

from base64 import b64encode
from decimal import Decimal
from typing import Literal

from msgspec import Struct
from pygit2 import Diff, Oid

from swarmd.client.blockers import awaited_checks, blockers
from swarmd.consensus import judging
from swarmd.consensus.checks import Report
from swarmd.consensus.proposal import UNDECIDED, Proposal, ProposalState
from swarmd.consensus.scope import bars
from swarmd.consensus.state import State
from swarmd.consensus.tally import Tally
from swarmd.ledger.messages import timestamp
from swarmd.ledger.objects import Objects
from swarmd.ledger.view import View
from swarmd.schema.errors import NotFound
from swarmd.schema.statements import Choice, reason_in
from swarmd.schema.values import UNIT, format_key

_END_OF_TIME = 10**12


class VoteReport(Struct, frozen=True, omit_defaults=True):
    vote: Choice
    voter: str
    proposal_id: str
    revision: str
    weight: float
    reason: str
    timestamp: str
    commit: str
    signature: str
    public_key: str
    payload: str
    contradicted_by: str | None = None
    notes: tuple[str, ...] = ()  # what the hub answered, on a vote just cast


class RuleReport(Struct, frozen=True):
    rule: str
    met: bool
    approve_weight: float
    total_weight: float
    needed_weight: float
    approvals: int
    min_approvals: int
    voters: int
    reject_weight: float


class CheckReport(Struct, frozen=True, omit_defaults=True):
    check: str
    state: Literal["waiting", "passed", "failed"]
    tree: str | None = None
    signer: str | None = None
    statement: str | None = None
    coverage: Decimal | None = None
    quality: Decimal | None = None
    log: str | None = None  # of a failure


class ProposalReport(Struct, frozen=True, omit_defaults=True):
    name: str
    state: ProposalState
    title: str
    proposer: str
    revision: str
    opened: str
    deadline: str
    approve_weight: float
    reject_weight: float
    total_weight: float
    needed_weight: float
    approvals: int
    min_approvals: int
    votes: list[VoteReport]
    waiting_for: list[str]
    blocked_by: list[str]
    merge_commit: str | None
    description: str
    rules: list[RuleReport]
    checks: list[CheckReport]
    rivals: list[str]
    reverts: tuple[str, ...]
    is_question: bool
    topic: str | None = None
    decision_file: str | None = None
    alternative_to: str | None = None
    diff: str | None = None
    notes: tuple[str, ...] = ()  # what the hub answered, on a proposal just made

    @property
    def undecided(self) -> bool:
        return self.state in UNDECIDED

    def __str__(self) -> str:
        return self.name


class QueueReport(Struct, frozen=True):
    paused_by: str | None
    pause_reason: str | None
    queued: list[str]  # in the order in which they passed
    checking: list[str]
    tree: str | None
    waiting_for: list[str]
    held: dict[str, list[str]]  # why each of these is not ready


class Merge(Struct, frozen=True):
    commit: str
    name: str
    revision: str
    approve_weight: float
    total_weight: float
    approvers: list[str]

    def __str__(self) -> str:
        return self.commit


def find_proposal(state: State, name: str) -> Proposal:
    proposal = state.proposals.get(name)
    if proposal is None:
        raise NotFound(f"there is no proposal {name!r}; see `swarmd list --all`")
    return proposal


def newest_first(state: State, decided: bool, awaiting: str | None) -> dict[str, Proposal]:
    """By keys that sort so."""
    if awaiting is not None and awaiting not in state.config.members:
        raise NotFound(f"{awaiting!r} is not a member; see `swarmd weights`")
    if decided:
        rows = [row for _, row in state.proposals.items() if not row.undecided]
    else:
        rows = [state.proposals[name] for name, _ in state.undecided.items()]
    return {
        f"{_END_OF_TIME - row.opened}-{row.name}": row
        for row in rows
        if awaiting is None or (row.state == "open" and awaiting in _silent(state, row))
    }


def vote_report(
    objects: Objects, proposal: Proposal, voter: str, choice: Choice, id_: str, seconds: int
) -> VoteReport:
    commit = objects.commit(id_)
    payload, signature = commit.unwrap()
    ballot = proposal.ballots.get(voter)
    return VoteReport(
        vote=choice,
        voter=voter,
        proposal_id=proposal.name,
        revision=proposal.revision,
        weight=proposal.weights.get(voter, 0) / UNIT,
        reason=reason_in(commit.message),
        timestamp=timestamp(seconds),
        commit=id_,
        signature=f"ed25519:{b64encode(signature.raw).decode()}",
        public_key=format_key(signature.key),
        payload=payload.decode(errors="replace"),
        contradicted_by=ballot.contradicted_by if ballot else None,
    )


def proposal_report(view: View, proposal: Proposal) -> ProposalReport:
    tally, ballots = proposal.tally, proposal.ballots
    eviction = proposal.standing.eviction
    return ProposalReport(
        name=proposal.name,
        state=proposal.state,
        title=proposal.title,
        proposer=proposal.proposer,
        revision=proposal.revision,
        opened=timestamp(proposal.opened),
        deadline=timestamp(proposal.deadline),
        approve_weight=tally.approve / UNIT,
        reject_weight=tally.reject / UNIT,
        total_weight=tally.total / UNIT,
        needed_weight=tally.needed / UNIT,
        approvals=tally.approvals,
        min_approvals=tally.min_approvals,
        votes=[
            vote_report(view.objects, proposal, voter, b.choice, b.vote.commit, b.time)
            for voter, b in sorted(ballots.items())
        ],
        waiting_for=_silent(view.state, proposal) if proposal.state == "open" else [],
        blocked_by=blockers(view, proposal),
        merge_commit=proposal.merge,
        description=view.objects.commit(proposal.tip).message.strip(),
        rules=[_rule_report(t) for t in (*proposal.standing.tallies, eviction) if t is not None],
        checks=_check_reports(view, proposal),
        rivals=_rivals(view.state, proposal),
        reverts=proposal.reverts,
        is_question=proposal.is_question,
        topic=proposal.topic,
        decision_file=proposal.filed[0] if proposal.filed else None,
        alternative_to=proposal.alternative_to,
    )


def queue_report(view: View) -> QueueReport:
    state, candidate, pause = view.state, view.candidate, view.state.position.pause
    return QueueReport(
        paused_by=pause.by if pause else None,
        pause_reason=reason_in(view.objects.commit(pause.statement).message) if pause else None,
        queued=state.queue(),
        checking=list(candidate.tips) if candidate else [],
        tree=candidate.tree if candidate else None,
        waiting_for=list(awaited_checks(state, candidate)) if candidate else [],
        held={n: why for n in state.queue() if (why := judging.waits(state, state.proposals[n]))},
    )


def _silent(state: State, proposal: Proposal) -> list[str]:
    """Those whose approval would bring it nearer."""
    rules = zip(
        bars(state.config, proposal.scope, proposal.proposer),
        proposal.standing.tallies,
        strict=True,
    )
    wanted = {voter for bar, tally in rules if not tally.passes for voter in bar.electorate}
    if proposal.scope.conditions and proposal.standing.unmet:
        wanted.update(
            v for v in proposal.weights if v != proposal.proposer or proposal.needs_own_vote
        )
    return sorted(
        wanted - {v for v, ballot in proposal.ballots.items() if ballot.choice != "abstain"}
    )


def _rivals(state: State, proposal: Proposal) -> list[str]:
    if not proposal.undecided:
        return []
    found = (*judging.rivals_of(state, proposal), *judging.alternatives(state, proposal))
    return sorted({rival.name for rival in found})


def _rule_report(tally: Tally) -> RuleReport:
    weights = (weight / UNIT for weight in (tally.approve, tally.total, tally.needed))
    approve, total, needed = weights
    return RuleReport(
        tally.rule,
        tally.passes,
        approve,
        total,
        needed,
        tally.approvals,
        tally.min_approvals,
        tally.voters,
        tally.reject / UNIT,
    )


def _check_reports(view: View, proposal: Proposal) -> list[CheckReport]:
    if not proposal.undecided:
        return [_check_report(view.objects, report) for report in proposal.reports]
    candidate = view.candidate if proposal.checks else None
    if candidate is None or proposal.tip not in candidate.tips.values():
        return [CheckReport(check, "waiting") for check in proposal.checks]
    reports, missing = view.state.checks.findings(candidate.tree, candidate.checks)
    waiting = (CheckReport(check, "waiting", candidate.tree) for check in missing)
    return [*(_check_report(view.objects, report) for report in reports), *waiting]


def _check_report(objects: Objects, report: Report) -> CheckReport:
    return CheckReport(
        check=report.check,
        state="passed" if report.passed else "failed",
        tree=report.tree,
        signer=report.signer,
        statement=report.statement,
        coverage=report.coverage,
        quality=report.quality,
        log=None if report.passed else reason_in(objects.commit(report.statement).message),
    )


def patches_of(objects: Objects, revision: str) -> Diff:
    base, tip = revision.split("..")
    return objects.repository.diff(Oid(hex=base), Oid(hex=tip))


def diff(objects: Objects, proposal: Proposal) -> str:
    patches = patches_of(objects, proposal.revision)
    return b"".join(patch.data for patch in patches if patch).decode(errors="replace")
