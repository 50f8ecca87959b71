"""What the client tells of an agent's past. Each is also its JSON."""

from typing import Literal

from msgspec import Struct, structs

from swarmd.consensus.proposal import Proposal, ProposalState
from swarmd.consensus.state import State
from swarmd.ledger.messages import timestamp
from swarmd.registry.lineage import Changed, Milestone
from swarmd.schema.events import Gated, Scored, Trained
from swarmd.schema.statements import Choice


class Decided(Struct, frozen=True):
    """A proposal about the agent, with each member's vote."""

    name: str
    state: ProposalState
    votes: dict[str, Choice]

    def __str__(self) -> str:
        votes = ", ".join(f"{voter} {vote}" for voter, vote in self.votes.items())
        return f"{self.name}, {self.state} ({votes or 'no votes'})"


class LineageReport(Struct, frozen=True, omit_defaults=True):
    time: str
    kind: Literal["added", "changed", "adapter", "retired", "record", "gate", "training", "vote"]
    text: str
    facts: dict[str, str | None]
    proposal: Decided | None = None


def decided(proposal: Proposal) -> Decided:
    votes = {voter: ballot.choice for voter, ballot in sorted(proposal.ballots.items())}
    return Decided(proposal.name, proposal.state, votes)


def lineage(state: State, agent_id: str) -> list[LineageReport]:
    """Oldest first. An agent that is also a member has the votes that it cast too."""
    milestones = reversed(list(state.registry.lineage.newest_first(agent_id)))
    found = [_report(state, milestone) for milestone in milestones]
    if agent_id in state.config.members:
        for _, proposal in (*state.earlier.items(), *state.proposals.items()):
            if ballot := proposal.ballots.get(agent_id):
                text = f"{ballot.choice} on {proposal.name}, now {proposal.state}"
                facts: dict[str, str | None] = {"vote": ballot.choice, "commit": ballot.vote.commit}
                time = timestamp(ballot.time)
                found.append(LineageReport(time, "vote", text, facts, decided(proposal)))
    return sorted(found, key=lambda report: report.time)


def _report(state: State, milestone: Milestone) -> LineageReport:
    time, what = timestamp(milestone.time), milestone.what
    if isinstance(what, Changed):
        return _change(state, time, what)
    facts = structs.asdict(what)
    match what:
        case Scored():
            text = f"{what.record}: fitness {what.fitness}, by {what.signer}"
            return LineageReport(time, "record", text, facts)
        case Gated():
            text = f"{what.verdict}: {str(what).partition(', ')[2]}"
            return LineageReport(time, "gate", text, facts)
        case Trained():
            return LineageReport(time, "training", f"job {what.job}: {what.outcome}", facts)


def _change(state: State, time: str, change: Changed) -> LineageReport:
    proposal = state.revision(change.proposal, change.tip)
    assert proposal is not None
    by, before, after = decided(proposal), change.before, change.after
    if after is None:
        return LineageReport(time, "retired", f"by {by}", {}, by)
    facts = structs.asdict(after)
    if before is None:
        origin = f"as a variant of {after.parent}, " if after.parent else ""
        return LineageReport(time, "added", f"{origin}by {by}", facts, by)
    facts = {key: value for key, value in facts.items() if value != getattr(before, key)}
    if list(facts) == ["adapter"]:
        did = f"{after.adapter[:12]} attached" if after.adapter else "detached"
        return LineageReport(time, "adapter", f"{did} by {by}", facts, by)
    return LineageReport(time, "changed", f"{', '.join(facts) or 'its suite'}, by {by}", facts, by)
