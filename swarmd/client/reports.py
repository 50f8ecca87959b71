"""What the client tells of proposals, members and the ledger. Each is also its JSON."""

import time
from base64 import b64encode
from itertools import islice
from typing import Any

from msgspec import Struct, to_builtins
from pygit2 import Oid

from swarmd.consensus.reputation import base_weight
from swarmd.consensus.state import UNDECIDED, Proposal, ProposalState, State
from swarmd.ledger.draft import BrokenConfig, trial_merge
from swarmd.ledger.merge import Conflict
from swarmd.ledger.objects import Objects
from swarmd.ledger.replay import entries_from, events_of
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.statements import Choice, reason_in
from swarmd.schema.values import UNIT, Weight, format_key, format_weight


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
    diff: str | None = None
    notes: tuple[str, ...] = ()  # what the hub answered, on a proposal just made

    @property
    def undecided(self) -> bool:
        return self.state in UNDECIDED

    def __str__(self) -> str:
        return self.name


class Merge(Struct, frozen=True):
    commit: str
    name: str
    revision: str
    approve_weight: float
    total_weight: float
    approvers: list[str]

    def __str__(self) -> str:
        return self.commit


class WeightReport(Struct, frozen=True):
    weight: float
    base: float
    commits: int
    merged: int
    days: int
    roles: tuple[str, ...]


class EntryReport(Struct, frozen=True):
    number: int
    id: str
    time: str
    events: list[dict[str, Any]]


def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def find_proposal(state: State, name: str) -> Proposal:
    proposal = state.proposals.get(name)
    if proposal is None:
        raise Refused(f"there is no proposal {name!r}; see `swarmd list --all`")
    return proposal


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
    silent = [v for v in proposal.weights if v not in ballots or ballots[v].choice == "abstain"]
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
        waiting_for=silent if proposal.state == "open" else [],
        blocked_by=_blockers(view, proposal),
        merge_commit=proposal.merge,
        description=view.objects.commit(proposal.tip).message.strip(),
    )


def _blockers(view: View, proposal: Proposal) -> list[str]:
    rebase = (
        f"{proposal.proposer} must rebase it onto {view.state.position.branch} and propose again"
    )
    if not proposal.undecided:
        advice = f"; {rebase}" if proposal.state == "conflicted" else ""
        return [proposal.cause + advice] if proposal.cause else []
    tally, blockers = proposal.tally, []
    if tally.approve < tally.needed:
        short = format_weight(tally.needed - tally.approve)
        blockers.append(f"needs {short} more approving weight ({tally})")
    if tally.approvals < tally.min_approvals:
        short = str(tally.min_approvals - tally.approvals)
        blockers.append(f"needs {short} more of {tally.min_approvals} approvals (min_approvals)")
    try:
        trial_merge(view.objects, view.state, proposal)
    except Conflict as conflict:
        blockers.append(f"{conflict}; {rebase}")
    except BrokenConfig as error:
        blockers.append(str(error))
    return blockers or ["it has passed, and waits for the daemon to land it"]


def diff(objects: Objects, proposal: Proposal) -> str:
    patches = objects.repository.diff(Oid(hex=proposal.base), Oid(hex=proposal.tip))
    return b"".join(patch.data for patch in patches if patch).decode(errors="replace")


def weights(state: State) -> dict[str, WeightReport]:
    def report(name: str, weight: Weight) -> WeightReport:
        member, earned = state.config.members[name], state.reputations.of(name)
        base, days = base_weight(member) / UNIT, earned.days(state.position.time)
        return WeightReport(weight / UNIT, base, earned.commits, earned.merged, days, member.roles)

    return {
        name: report(name, w) for name, w in state.weights(sorted(state.config.members)).items()
    }


def log(view: View, limit: int | None) -> list[EntryReport]:
    position = view.recorded.position
    return [
        EntryReport(
            position.entries - 1 - age,
            entry.id,
            timestamp(entry.time),
            [to_builtins(event) | {"text": event.headline()} for event in events_of(entry)],
        )
        for age, entry in enumerate(islice(entries_from(view.objects, position.entry), limit))
    ]
