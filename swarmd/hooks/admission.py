"""Judging a push: refuse it with a reason, or say where it leaves things."""

from collections.abc import Callable, Container, Sequence
from hashlib import sha256

import pygit2

from swarmd.consensus.advice import warnings
from swarmd.consensus.control import endorsements_needed
from swarmd.consensus.judging import waits
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import DEFAULT_RULE
from swarmd.consensus.state import State
from swarmd.hooks.ref_names import why_not_branch, why_not_tag
from swarmd.ledger import refs
from swarmd.ledger.draft import Draft
from swarmd.ledger.hub import Hub
from swarmd.ledger.intake import take_in
from swarmd.ledger.merge import Conflict
from swarmd.ledger.objects import BLOB, Objects
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.trial import BrokenConfig, trial_merge
from swarmd.ledger.view import View
from swarmd.schema import events, limits
from swarmd.schema.errors import Moot, Refused

NO_DAEMON = "no daemon is running, so nothing lands until `swarmd start` is run in the hub"

Exists = Callable[[str], bool]


def admit(hub: Hub, view: View, updates: Sequence[Update]) -> list[str]:
    """The lines to tell an accepted push. Raises `Refused` if any part of it is bad."""
    if len(updates) > limits.MAX_REFS_PER_PUSH:
        raise Refused(f"a push may hold {limits.MAX_REFS_PER_PUSH} refs; send it in parts")
    draft, known = view.draft(view.waiting)
    earlier = len(draft.step.events)
    endorsed = {key: len(named) for key, named in draft.step.endorsers.items()}
    push = Waiting.among((ref, new) for ref, _, new in updates if new)
    refusals = take_in(draft, push) | _refused_once_replaced(view, push, known)
    created = {update.ref for update in updates if update.new}

    def exists(ref: str) -> bool:
        return ref in created or hub.ref(ref) is not None

    for update in updates:
        try:
            _check_ref(exists, view.objects, draft.state, update)
        except Refused as refusal:
            refusals[update.ref] = refusal

    notes, faults = [], []
    for ref, reason in refusals.items():
        # A repeated or late statement is no error. A spent tip is: its author expects votes.
        if isinstance(reason, Moot) and ref.startswith(refs.INBOX):
            notes.append(str(reason))
        else:
            faults.append(f"{_label(ref)}: {reason}")
    if faults:
        raise Refused("\n".join(faults))
    pushed = draft.step.events[earlier:]
    draft.step.count()
    if pushed and not hub.has_daemon():
        notes.append(NO_DAEMON)
    notes += _endorsements(draft, endorsed)
    return notes + _preview_merges(draft, pushed) + _standings(draft, pushed)


def _standing(state: State, proposal: Proposal) -> list[str]:
    """Whatever else blocks it, and last its tally."""
    tally, name = proposal.tally, proposal.name
    under = "" if tally.rule == DEFAULT_RULE else f" ({tally.rule})"
    line = f"{name}: {tally.in_full()}{under}"
    if proposal.state == "open":
        return [*(f"{name}: {unmet}" for unmet in proposal.standing.unmet), line]
    if proposal.state == "queued":
        return [*(f"{name}: {hold}" for hold in waits(state, proposal)), f"{line}: passed"]
    cause = [f"{name}: {proposal.cause}"] if proposal.state in ("rejected", "superseded") else []
    return [*cause, f"{line}: {proposal.state}"]


def _refused_once_replaced(view: View, push: Waiting, known: Container[str]) -> dict[str, Refused]:
    """The daemon sees only a branch's last tip, so judge without the one that this replaces.

    `known` are the waiting refs that are refused in any case.
    """
    used = view.waiting.proposals, view.recorded.proposals
    revised = [name for name in push.proposals if any(name in names for names in used)]
    if not revised:
        return {}
    proposals = view.waiting.proposals | push.proposals
    _, refusals = view.draft(view.waiting._replace(proposals=proposals))
    found = {}
    for name in proposals:
        ref = refs.PROPOSALS + name
        if ref in refusals and name in push.proposals:
            found[ref] = refusals[ref]
        elif ref in refusals and ref not in known:
            found[refs.PROPOSALS + min(revised)] = Refused(
                f"it would void {name}, which the daemon has yet to record; push it after that"
            )
    return found


def _label(ref: str) -> str:
    if ref.startswith(refs.INBOX):
        return f"statement {ref.removeprefix(refs.INBOX)[:10]}"
    return ref.removeprefix(refs.HEADS)


def _preview_merges(draft: Draft, pushed: list[events.Event]) -> list[str]:
    """Spare voters what cannot land. The rules themselves find out only at the landing."""
    state, notes = draft.state, []
    for name in (event.proposal for event in pushed if isinstance(event, events.Proposed)):
        try:
            config = trial_merge(draft.objects, state, state.proposals[name]).config
        except Conflict as conflict:
            notes.append(f"{name}: {conflict}; rebase it before others vote")
        except BrokenConfig as error:
            raise Refused(f"proposals/{name}: {error}") from None
        else:
            if config is not None:
                known, after = warnings(state.config), warnings(config.after(state.config))
                notes += [f"{name}: warning: {text}" for text in after if text not in known]
    return notes


def _endorsements(draft: Draft, before: dict[str, int]) -> list[str]:
    needed = endorsements_needed(draft.state.config)
    return [
        f"{len(named)} of the {needed} members needed have named this node key"
        + ("; start its daemon with `swarmd start`" if len(named) >= needed else "")
        for key, named in draft.step.endorsers.items()
        if len(named) != before.get(key)
    ]


def _standings(draft: Draft, pushed: list[events.Event]) -> list[str]:
    lines, touched = [], {}
    for event in pushed:
        if isinstance(event, events.Proposed):
            lines.append(f"{event.proposal}: revision {event.base}..{event.commit}")
        if isinstance(event, events.Equivocated):
            lines.append(
                f"{event.proposal}: this contradicts your earlier vote without having it as its"
                " parent, so both count as a reject"
            )
        if isinstance(
            event,
            events.Proposed | events.Voted | events.Equivocated | events.Withdrew | events.Retried,
        ):
            touched[event.proposal] = _standing(draft.state, draft.state.proposals[event.proposal])
        elif isinstance(event, events.Said):
            lines.append(event.headline())
    return [*lines, *(line for standing in touched.values() for line in standing)]


def _check_ref(exists: Exists, objects: Objects, state: State, update: Update) -> None:
    """All but the content of proposals and statements, which is for the rules to judge."""
    ref, old, new = update
    protected = state.position.branch
    if len(ref.encode()) > limits.MAX_REF_NAME_BYTES:
        raise Refused(f"its name is over {limits.MAX_REF_NAME_BYTES} bytes; shorten it")
    if ref in (refs.LEDGER, refs.CANDIDATE, refs.HEADS + protected):
        raise Refused("only the node moves this branch; push to proposals/NAME and get votes")
    if ref.startswith(refs.PROPOSALS):
        name = ref.removeprefix(refs.PROPOSALS)
        if new is None and name in state.undecided:
            raise Refused(f"a deletion is not signed; run `swarmd withdraw {name}`")
    elif ref.startswith((refs.INBOX, refs.ADAPTERS, refs.TAGS)):
        if old is not None or new is None:
            raise Refused("this ref can be created, but never moved or deleted")
        if ref.startswith(refs.ADAPTERS):
            _check_adapter(objects, ref.removeprefix(refs.ADAPTERS), new)
        elif ref.startswith(refs.TAGS):
            _check_tag(exists, objects, state, ref.removeprefix(refs.TAGS), new)
    elif not ref.startswith(refs.HEADS):
        raise Refused("a hub takes only branches, tags, statements and adapters")
    elif old is None:
        name = ref.removeprefix(refs.HEADS)
        if reason := why_not_branch(name, protected):
            raise Refused(reason)
        if exists(refs.TAGS + name):
            raise Refused("a tag of this name would shadow it; choose another name")


def _check_tag(exists: Exists, objects: Objects, state: State, name: str, id_: str) -> None:
    protected = state.position.branch
    if reason := why_not_tag(name, protected, lambda branch: exists(refs.HEADS + branch)):
        raise Refused(reason)
    target = objects.repository[id_]
    while isinstance(target, pygit2.Tag):
        target = objects.repository[target.target]
    if str(target.id) not in state.places:
        raise Refused(f"a tag must point into the history of {protected}; land the commit first")


def _check_adapter(objects: Objects, name: str, id_: str) -> None:
    if objects.header(id_)[1] > limits.MAX_ADAPTER_BYTES:
        raise Refused(f"an adapter may have {limits.MAX_ADAPTER_BYTES} bytes at most")
    content = objects.read(id_, BLOB)
    if not content.startswith(b"GGUF") or sha256(content).hexdigest() != name:
        raise Refused("an adapter is a GGUF file, in a ref named by its SHA-256")
