"""Judging one revision: who may vote on it, where it stands, and what holds it once it passes."""

from collections.abc import Iterator

from msgspec.structs import replace

from swarmd.consensus.proposal import Proposal, Standing
from swarmd.consensus.scope import DEFAULT_RULE, Scope, bars, eviction_bar, scope_of
from swarmd.consensus.state import State
from swarmd.consensus.tally import tally
from swarmd.schema import conditions
from swarmd.schema.statements import Choice


def weighed(state: State, proposal: Proposal) -> Proposal:
    """Under the present configuration, without the votes that have lapsed."""
    config, proposer = state.config, proposal.proposer
    scope = Scope() if proposal.is_question else scope_of(config, state.changes[proposal.name])
    electorate = {name for bar in bars(config, scope, proposer) for name in bar.electorate}
    named = (config.policy.conditions[name].names() for name in scope.conditions)
    voters = electorate.union(config.among({"voter", "veto"}.union(*named)))
    proposal = replace(proposal, scope=scope)
    own_conditions = _needing_proposer(state, proposal, sorted(voters))
    needs_own_vote = proposer in electorate or bool(own_conditions)
    weights = state.weights(sorted(voters), proposal.topic)
    ballots = {
        voter: ballot
        for voter, ballot in proposal.ballots.items()
        if voter in voters
        and config.owners.get(ballot.vote.key) == voter
        and (voter != proposer or needs_own_vote)
    }
    return replace(
        proposal,
        needs_own_vote=needs_own_vote,
        own_conditions=own_conditions,
        weights=weights,
        ballots=ballots,
    )


def standing(state: State, proposal: Proposal) -> Standing:
    config, proposer, weights = state.config, proposal.proposer, proposal.weights
    votes = {voter: ballot.choice for voter, ballot in sorted(proposal.ballots.items())}
    approvers, rejecters = ([v for v in votes if votes[v] == c] for c in ("approve", "reject"))
    others, unmet = [voter for voter in approvers if voter != proposer], []
    for name in proposal.scope.conditions:
        counted = approvers if name in proposal.own_conditions else others
        if why := _why_not(state, proposal, name, counted, rejecters):
            condition = config.policy.conditions[name]
            unmet.append(f"conditions.{name} {why}: {condition.message or condition.require}")
    if proposal.undoes:
        flags = " ".join(f"--reverts {name}" for name in proposal.undoes)
        unmet.append(
            f"it undoes work of {', '.join(proposal.undoes)} without saying so; rebase it if that"
            f" is a mistake, else run `swarmd propose {proposal.name} {flags}`"
        )
    eviction = None
    if proposal.scope.may_evict:
        signed_tip: dict[str, Choice] = (
            {proposer: "approve"} if config.owners.get(proposal.key) == proposer else {}
        )
        eviction = tally(eviction_bar(config), weights, signed_tip | votes)
    return Standing(
        tallies=tuple(tally(bar, weights, votes) for bar in bars(config, proposal.scope, proposer)),
        vetoes=tuple(voter for voter in rejecters if config.has_role(voter, "veto")),
        unmet=tuple(unmet),
        eviction=eviction,
    )


def why_rejected(standing: Standing) -> str:
    if standing.vetoes:
        return f"{', '.join(standing.vetoes)} vetoed it"
    short = next(tally for tally in standing.tallies if not tally.can_pass)
    if short.voters < short.min_approvals:
        return (
            f"{short.rule} needs {short.min_approvals} of its voters, and has {short.voters};"
            " see `swarmd policy check`"
        )
    under = "" if short.rule == DEFAULT_RULE else f" under {short.rule}"
    return f"too many members reject it for it to pass{under}"


def why_no_retry(state: State, proposal: Proposal) -> str | None:
    if not proposal.failed_a_check:
        return f"it is {proposal.state}, and only one that failed a check can be"
    if proposal.retries >= state.config.policy.queue.max_retries:
        return f"it has had {proposal.retries} retries (queue.max_retries); propose a new revision"
    if state.position.time >= proposal.deadline:
        return "its deadline has passed; propose a new revision"
    if proposal.tip in state.places:
        return "its commits have landed with another proposal"
    if proposal.contest and (winner := state.contests[proposal.contest].winner):
        return f"its alternative {winner} has landed"
    return None if state.config.may_propose(proposal.proposer) else "its proposer was removed"


def is_answered(proposal: Proposal) -> bool:
    """Whether a question that did not pass is filed. One member alone can file nothing."""
    if not (proposal.is_question and proposal.state in ("rejected", "expired")):
        return False
    tally = proposal.standing.tallies[0]
    voted = len(proposal.ballots.keys() - {proposal.proposer})
    return not tally.can_pass or voted >= tally.min_approvals


def holds(state: State, proposal: Proposal) -> Iterator[str]:
    """Why it may not land now, even if it passes."""
    now, pause = state.position.time, state.position.pause
    if proposal.standing.evicts:
        return
    if pause is not None:
        yield f"{pause.by} has paused all landing; `swarmd resume` ends that"
    if (left_s := _open_until(state, proposal) - now) > 0:
        yield f"it must stay open for {left_s} s more (min_open_seconds)"


def rival_wait(state: State, proposal: Proposal) -> str | None:
    """Why the queue leaves it for now. This only sets the order, so no rule enforces it."""
    left_s = rivals_until(state, proposal) - state.position.time if proposal.rivals else 0
    if left_s <= 0 or proposal.standing.evicts or not has_been_open(state, proposal):
        return None
    awaited = ", ".join(
        rival.name
        for rival in rivals_of(state, proposal)
        if rival.state == "open" or not has_been_open(state, rival)
    )
    return f"it waits up to {left_s} s more for its rivals to pass: {awaited}" if awaited else None


def waits(state: State, proposal: Proposal) -> list[str]:
    return [*holds(state, proposal), *filter(None, [rival_wait(state, proposal)])]


def alternatives(state: State, proposal: Proposal) -> list[Proposal]:
    """The undecided ones."""
    names = state.contests[proposal.contest].names if proposal.contest else ()
    others = (state.proposals[name] for name in names if name != proposal.name)
    return [other for other in others if other.undecided and other.contest == proposal.contest]


def rivals_of(state: State, proposal: Proposal) -> list[Proposal]:
    """Those still undecided, at the revision that they had when this one passed."""
    found = (state.proposals[name] for name in proposal.rivals)
    return [
        rival for rival in found if rival.undecided and rival.tip == proposal.rivals[rival.name]
    ]


def rivals_until(state: State, proposal: Proposal) -> int:
    ready = max(proposal.passed or 0, _open_until(state, proposal))
    return ready + state.config.policy.rivals.wait_seconds


def has_been_open(state: State, proposal: Proposal) -> bool:
    """For as long as the policy asks."""
    return state.position.time >= _open_until(state, proposal)


def _open_until(state: State, proposal: Proposal) -> int:
    return proposal.opened + state.config.policy.min_open_seconds(proposal.scope.rules)


def _needing_proposer(state: State, proposal: Proposal, voters: list[str]) -> tuple[str, ...]:
    """The conditions that could be met only with the proposer's own approval."""
    others = [voter for voter in voters if voter != proposal.proposer]
    return tuple(
        name
        for name in proposal.scope.conditions
        if _why_not(state, proposal, name, others, [])
        and not _why_not(state, proposal, name, voters, [])
    )


def _why_not(
    state: State, proposal: Proposal, condition: str, approvers: list[str], rejecters: list[str]
) -> str | None:
    config, change = state.config, state.changes[proposal.name]
    facts = conditions.Facts(
        name=proposal.name,
        title=proposal.title,
        proposer=proposal.proposer,
        paths=list(change.paths),
        files=len(change.paths),
        commits=change.commits,
        size_bytes=change.size_bytes,
        approvers=approvers,
        rejecters=rejecters,
    )
    return conditions.why_not(config.policy.conditions[condition].require, facts, config.members)
