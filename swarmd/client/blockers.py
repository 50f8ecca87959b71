"""Saying why a proposal has not landed, and what would change that."""

from collections.abc import Iterator

from swarmd.consensus import judging
from swarmd.consensus.checks import may_report
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import DEFAULT_RULE
from swarmd.consensus.state import State
from swarmd.consensus.tally import Tally
from swarmd.ledger.candidate import Candidate
from swarmd.ledger.history import landed_since_base
from swarmd.ledger.merge import Conflict
from swarmd.ledger.trial import BrokenConfig, trial_merge
from swarmd.ledger.view import View
from swarmd.schema.values import format_weight


def blockers(view: View, proposal: Proposal) -> list[str]:
    state = view.state
    if not proposal.undecided:
        return _why_it_ended(view, proposal)
    found = list(by_the_rules(state, proposal))
    try:
        trial_merge(view.objects, state, proposal)
    except Conflict as conflict:
        found.append(f"{conflict}; {_next_step(view, proposal)}")
    except BrokenConfig as error:
        found.append(str(error))
    return found or list(_in_the_queue(state, proposal, view.candidate))


def by_the_rules(state: State, proposal: Proposal) -> Iterator[str]:
    standing = proposal.standing
    if not standing.passes:
        if standing.vetoes:
            yield judging.why_rejected(standing)
        for tally in standing.tallies:
            yield from _shortfall(state, tally)
        yield from standing.unmet
        if (eviction := standing.eviction) is not None:
            short = eviction.min_approvals - eviction.approvals
            yield f"or, as an eviction, only {short} more of {eviction.min_approvals} approvals"
    yield from judging.waits(state, proposal)


def _shortfall(state: State, tally: Tally) -> Iterator[str]:
    rule = state.config.policy.rules.get(tally.rule.removeprefix("rules."))
    who = (
        ""
        if tally.rule == DEFAULT_RULE or not rule
        else f"{tally.rule} ({', '.join(rule.voters)}) "
    )
    if tally.approve < tally.needed:
        short = format_weight(tally.needed - tally.approve)
        yield f"{who}needs {short} more approving weight ({tally})"
    if tally.approvals < tally.min_approvals:
        short = str(tally.min_approvals - tally.approvals)
        yield f"{who}needs {short} more of {tally.min_approvals} approvals (min_approvals)"


def _in_the_queue(state: State, proposal: Proposal, candidate: Candidate | None) -> Iterator[str]:
    if candidate is None:
        checks = f"check it ({', '.join(proposal.checks)}) and " if proposal.checks else ""
        yield f"it has passed, and waits for the daemon to {checks}land it"
        return
    if proposal.tip not in candidate.tips.values():
        yield f"it has passed, and waits behind the checks of {_some(list(candidate.tips))}"
    yield from awaited_checks(state, candidate)


def awaited_checks(state: State, candidate: Candidate) -> Iterator[str]:
    config, missing = state.config, state.checks.findings(candidate.tree, candidate.checks).missing
    for check in missing:
        checkers = [name for name in config.members if may_report(config, name, check)]
        if not may_report(config, config.node[0], check):
            who = _some(checkers) or "a checker, and there is none; see `swarmd policy check`"
            yield f"the check {check} waits for a report from {who}"
        elif candidate.stalled:
            yield f"the check {check} waits, since the node cannot run it: {candidate.stalled}"
        else:
            yield f"the check {check} is running on {_some(list(candidate.tips))}"
    if not missing:
        yield "the checks are done, and wait for the daemon"


def _why_it_ended(view: View, proposal: Proposal) -> list[str]:
    state = view.state
    if proposal.cause is None:
        return []
    causes = [proposal.cause]
    if proposal.state == "conflicted":
        causes.append(_next_step(view, proposal))
    elif proposal.failed_a_check:
        retry = f"`swarmd show` has the log, and `swarmd retry {proposal.name}` checks it again"
        causes.append(judging.why_no_retry(state, proposal) or retry)
    lost = proposal.lost if proposal.state in ("conflicted", "superseded") else None
    return [*([str(lost)] if lost else []), "; ".join(causes)]


def _next_step(view: View, proposal: Proposal) -> str:
    state = view.state
    if proposal.tip not in state.places and landed_since_base(view.objects, state, proposal.tip):
        return f"part of it has landed, and `swarmd propose {proposal.name}` brings it up to date"
    return f"{proposal.proposer} must rebase it onto {state.position.branch} and propose again"


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
