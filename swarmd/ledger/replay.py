"""The one entrance for ledger entries: each is drafted again and must come out the same."""

import time
from collections.abc import Iterator
from itertools import zip_longest

from swarmd.consensus.state import State
from swarmd.ledger.commits import Commit
from swarmd.ledger.draft import Draft, Seal
from swarmd.ledger.objects import Objects
from swarmd.schema import events
from swarmd.schema.errors import BadLedger, Refused, SwarmError
from swarmd.schema.limits import MAX_CLOCK_SKEW_S
from swarmd.schema.statements import paragraphs
from swarmd.schema.values import is_name


def entries_from(objects: Objects, tip: str) -> Iterator[Commit]:
    """Newest first, unverified."""
    entry = objects.commit(tip)
    yield entry
    while entry.parents:
        entry = objects.commit(entry.parents[0])
        yield entry


def events_of(entry: Commit) -> list[events.Event]:
    *body, fields = paragraphs(entry.message)
    version = fields.partition("\n")[0].removeprefix("Format: ")
    if version.isdecimal() and version != str(events.FORMAT_VERSION):
        raise BadLedger(f"it has format {version}, which this swarmd cannot read; upgrade swarmd")
    if len(body) != 2:
        raise BadLedger("it is not a ledger entry")
    return [events.parse_event(line) for line in body[1].split("\n")]


def catch_up(objects: Objects, state: State, tip: str, pinned: str | None = None) -> None:
    """Verify the entries up to `tip` and advance `state`, or raise and leave it as it was.

    The ledger must hold `state`'s own last entry, and `pinned`.
    """
    known = state.position.entry if state.founded else None
    if tip == known:
        return
    fork, missing = state.fork(), []
    try:
        for entry in entries_from(objects, tip):
            if entry.id == known:
                break
            missing.append(entry.id)
        else:
            if (expected := known or pinned) and expected not in missing:
                raise BadLedger(
                    f"the ledger at {tip} does not extend {expected}, the last entry verified here:"
                    " it was rewritten, shortened or replaced; ask the hub's operator to restore it"
                )
    except Refused as error:
        raise BadLedger(f"the ledger cannot be read: {error}") from None
    for id_ in reversed(missing):
        try:
            fork.absorb(_replay(objects, fork, objects.commit(id_)))
        except SwarmError as error:
            number = fork.position.entries if fork.founded else 0
            good = f"\nThe last good entry is {fork.position.entry}." if number else ""
            raise BadLedger(f"entry {number} ({id_}): {error}{good}") from None
    state.absorb(fork)


def _replay(objects: Objects, state: State, entry: Commit) -> State:
    recorded = events_of(entry)
    if entry.time > time.time() + MAX_CLOCK_SKEW_S:
        raise BadLedger("it is dated in the future; check this machine's clock and the hub's")
    if not state.founded and not isinstance(recorded[0], events.Founded):
        raise BadLedger("the first entry does not found a swarm")
    draft = Draft(objects, state, entry.time)
    # Only inputs are fed in. Every other event must follow from them.
    for event in recorded:
        match event:
            case events.Founded():
                draft.found(event.branch, event.commit)
            case events.Proposed() if is_name(event.proposal):
                draft.propose(event.proposal, event.commit)
            case events.Said():
                draft.hear(event.commit)
            case events.Merged():
                draft.land(event.proposal, _expect(objects.commit(event.commit), "its merge"))
            case events.Closed(state="conflicted" | "failed"):
                draft.give_up(event.proposal)
            case events.Filed():
                draft.file(event.tip, _expect(objects.commit(event.commit), "its filing"))
            case events.Rivalled():
                draft.step.name_rivals(event.proposal, event.rivals.split(","))
            case events.Compared():
                draft.compare(event.winner, event.loser)
            case events.Replaced():
                draft.step.replace_node(f"ssh-ed25519 {event.key}")
    if draft.commit(_expect(entry, "it")) is None:
        raise BadLedger("nothing that it records follows from the rules")
    objects.discard()
    return draft.state


def _expect(commit: Commit, what: str) -> Seal:
    def seal(payload: bytes, node_key: str) -> str:
        signed, signer = commit.verify()
        if signer.key != node_key:
            raise BadLedger(f"{what} is not signed by the node")
        # Or anyone could give it another id, and clones would pin a ledger that the hub lacks.
        if not commit.is_canonical():
            raise BadLedger(f"{what} has a re-encoded signature")
        if signed != payload:
            pairs = zip_longest(
                *(p.decode(errors="replace").split("\n") for p in (signed, payload))
            )
            found, due = next((pair for pair in pairs if pair[0] != pair[1]), ("other bytes", ""))
            raise BadLedger(f"{what} says {found!r} where the rules give {due!r}")
        return commit.id

    return seal
