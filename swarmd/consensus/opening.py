"""Whether a tip may open a revision, and the row that it opens as."""

from msgspec.structs import replace

from swarmd.consensus.facts import Revision
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import Change
from swarmd.consensus.state import State
from swarmd.schema.errors import Early, Refused
from swarmd.schema.policy import whole_seconds
from swarmd.schema.values import is_name


def opened(state: State, name: str, proposer: str, revision: Revision) -> tuple[Proposal, Change]:
    """Changes nothing, and raises `Refused` if a rule forbids it."""
    declares, now = revision.declares, state.position.time
    previous = state.proposals[name] if name in state.undecided else None
    _require_new_tip(state, name, revision)
    if previous is None:
        require_room(state, proposer)
    else:
        _require_may_revise(previous, proposer, revision)
    if declares.is_question:
        _require_question(state, revision)

    proposal = Proposal(
        name=name,
        proposer=proposer,
        key=revision.tip.key,
        base=revision.base,
        tip=revision.tip.commit,
        title=revision.title,
        opened=now,
        deadline=now + whole_seconds(state.config.policy.consensus.deadline_days),
        is_question=declares.is_question,
        topic=declares.topic if declares.is_question else None,
        reverts=tuple(sorted(revision.undone & revision.reverts)),
        undoes=tuple(sorted(revision.undone - revision.reverts)),
        # Revising is no way out of a contest.
        alternative_to=previous.alternative_to if previous else None,
        contest=previous.contest if previous else None,
    )
    contested = state.changes[name].contested if previous and previous.alternative_to else ()
    if declares.alternative_to not in (None, proposal.alternative_to):
        proposal, contested = _as_alternative(
            state, proposal, declares.alternative_to or "", contested
        )
    # Landing also closes the proposals whose tips it holds, even where it drops their changes.
    for carried in sorted(
        {state.undecided_tips.get(id_) or name for id_ in revision.commits} - {name}
    ):
        contested += state.changes[carried].paths
    return proposal, replace(revision.change, contested=tuple(dict.fromkeys(contested)))


def require_room(state: State, proposer: str) -> None:
    most = state.config.policy.limits.max_open_proposals
    if (state.open_counts.get(proposer) or 0) >= most:
        raise Refused(
            f"{proposer} has {most} open proposals (limits.max_open_proposals); withdraw one first"
        )


def _require_new_tip(state: State, name: str, revision: Revision) -> None:
    if (earlier := state.tips.get(revision.tip.identity)) is not None:
        raise Refused(f"this tip was already proposed, as {earlier}; sign a new commit")
    if revision.tip.identity in state.landed:
        raise Refused("this tip is a copy of a commit that has landed; sign a new commit")
    if revision.declares.name not in (None, name):
        raise Refused(f"the tip's trailer names the proposal {revision.declares.name!r}")


def _require_may_revise(previous: Proposal, proposer: str, revision: Revision) -> None:
    if proposer != previous.proposer:
        raise Refused(f"only {previous.proposer} may revise {previous.name}; pick another name")
    if previous.contest is not None and previous.is_question != revision.declares.is_question:
        raise Refused("a question and a change cannot be alternatives; pick another name")
    # Otherwise anyone could reset a proposal to any commit that its author ever signed.
    if previous.tip not in revision.commits and revision.declares.name is None:
        raise Refused(
            "a tip that does not descend from the previous one needs the trailer"
            f" `Proposal: {previous.name}`; `swarmd propose` adds it"
        )


def _require_question(state: State, revision: Revision) -> None:
    topic, topics = revision.declares.topic, state.config.policy.topics
    if revision.change.paths or len(revision.commits) > 1:
        raise Refused("a question is one commit that changes nothing; `swarmd ask` makes it")
    if topic is not None and topic not in topics:
        known = f"the topics are {', '.join(topics)}" if topics else "there is none yet"
        raise Refused(
            f"the policy has no topic {topic!r} ({known}); propose it with"
            f" `swarmd policy set 'topics.{topic if is_name(topic) else 'NAME'}.paths=PATTERN,...'`"
        )


def _as_alternative(
    state: State, proposal: Proposal, to: str, contested: tuple[str, ...]
) -> tuple[Proposal, tuple[str, ...]]:
    rival = state.proposals.get(to)
    if to == proposal.name:
        raise Refused("a proposal cannot be an alternative to itself")
    if rival is None:
        raise Early(f"there is no proposal {to!r} to be an alternative to; see `swarmd list`")
    if rival.merge is not None:
        return replace(proposal, alternative_to=to), contested
    if not (rival.undecided or rival.failed_a_check):
        return proposal, contested
    if rival.is_question != proposal.is_question:
        raise Refused("a question and a change cannot be alternatives")
    contest, change = rival.contest or rival.tip, state.changes[to]
    if proposal.contest not in (None, contest):
        raise Refused(f"{proposal.name} already has other alternatives; pick another name")
    # With no path of its own, the rival falls under the default rule, as this path does.
    contested = tuple(dict.fromkeys((*contested, *(change.paths or ("",)), *change.contested)))
    return replace(proposal, alternative_to=to, contest=contest), contested
