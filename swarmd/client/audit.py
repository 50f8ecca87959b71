"""`verify`: checking the ledger and the protected branch that a clone or hub holds, offline."""

from typing import NamedTuple

from msgspec import Struct

from swarmd.client.connection import Connection
from swarmd.client.transports import FETCHED_HEAD, Direct
from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.index import Index
from swarmd.ledger.objects import Objects
from swarmd.ledger.replay import catch_up
from swarmd.schema.errors import BadLedger


class Audit(Struct, frozen=True):
    ok: bool
    error: str | None
    entries: int = 0
    decisions: int = 0
    genesis: str | None = None
    entry: str | None = None
    branch: str | None = None
    head: str | None = None


class _Copy(NamedTuple):
    """The hub's branches, as one place has them."""

    place: str
    objects: Objects
    branches: dict[str, str]
    fetched_head: str | None = None  # the protected branch, as the client last fetched it

    @property
    def ledger(self) -> str:
        return self.branches[refs.LEDGER_BRANCH]


def audit(
    connection: Connection, genesis: str | None, full: bool, own: Index | None = None
) -> Audit:
    """`own` is an index that only this check writes, so that in a hub too it can resume."""
    index = own or connection.index
    # A hub's usual index is written by its node, which is the party being checked.
    afresh = full or (connection.clone is None and own is None)
    with connection.turn, index.state() as saved:
        try:
            state = _check(connection, saved, index.pinned, genesis, afresh)
        except BadLedger as error:
            return Audit(False, str(error))
        at = state.position
        return Audit(True, None, at.entries, at.decisions, at.genesis, at.entry, at.branch, at.head)


def _check(
    connection: Connection, saved: State, pinned: str | None, genesis: str | None, afresh: bool
) -> State:
    if connection.by_address:  # nobody else fetches for its clone
        connection.transport.waiting()
    copies = _copies(connection)
    newest = copies[-1]
    # The client reads a hub on this machine without fetching, so a clone may never have held the
    # entry that it pinned. With that hub gone, what the clone does hold can still be checked.
    behind = (
        not isinstance(connection.transport, Direct)
        and pinned is not None
        and pinned not in newest.objects
        and newest.ledger in saved.entry_numbers
    )
    state = State() if afresh or behind else saved.fork()
    catch_up(newest.objects, state, newest.ledger, None if behind else pinned)

    position = state.position
    if genesis is not None and genesis.lower() != position.genesis:
        raise BadLedger(f"the genesis is {position.genesis}, not {genesis}: this is another swarm")
    for copy in copies:
        if copy.ledger not in state.entry_numbers:
            raise BadLedger(f"the ledger in {copy.place}, {copy.ledger}, is not part of the hub's")
        heads = list(filter(None, (copy.branches.get(position.branch), copy.fetched_head)))
        if not heads:
            raise BadLedger(f"{copy.place} has no {position.branch}; fetch it")
        if head := next((head for head in heads if not state.on_chain(head)), None):
            raise BadLedger(
                f"{position.branch} in {copy.place} is at {head}, which the ledger did not land;"
                f" it should be at {position.head}"
            )
    if not behind and pinned != position.entry:
        saved.absorb(state)
    return state


def _copies(connection: Connection) -> list[_Copy]:
    clone, transport = connection.clone, connection.transport
    copies = []
    if clone is not None:
        held = clone.refs(clone.tracking(refs.HEADS), refs.HEADS, FETCHED_HEAD)
        # A mirror or bare clone keeps the hub's branches as its own.
        for prefix in (clone.tracking(refs.HEADS), refs.HEADS):
            branches = {
                name.removeprefix(prefix): id_
                for name, id_ in held.items()
                if name.startswith(prefix)
            }
            if refs.LEDGER_BRANCH in branches:
                objects = Objects(clone.git_dir / "objects")
                copies.append(_Copy("this clone", objects, branches, held.get(FETCHED_HEAD)))
                break
    if isinstance(transport, Direct):
        branches = transport.hub.branches()
        # Read last, since the node moves the ledger first.
        branches[refs.LEDGER_BRANCH] = transport.ledger()
        copies.append(_Copy("the hub", transport.objects, branches))
    if not copies:
        raise BadLedger(f"this clone has no {refs.LEDGER_BRANCH}; fetch every branch of the hub")
    return copies
