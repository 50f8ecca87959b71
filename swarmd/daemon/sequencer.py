"""The only writer of the ledger: it turns what waits in a hub into the next entry."""

import structlog
from msgspec import structs

from swarmd.consensus.state import State
from swarmd.daemon.ref_keeper import RefKeeper
from swarmd.ledger import refs
from swarmd.ledger.draft import Draft, seal_with
from swarmd.ledger.hub import Hub
from swarmd.ledger.index import Index
from swarmd.ledger.refs import Update
from swarmd.ledger.view import open_view
from swarmd.schema.errors import BadLedger, Refused, SwarmError
from swarmd.schema.events import Event

log = structlog.get_logger()


class Retired(SwarmError):
    """The policy names another node key."""


class Sequencer:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._index, self._key = hub, Index(hub.folder), hub.node_key()
        self._seal = seal_with(hub.objects, self._key)
        self._entry: str | None = None
        self._keeper = RefKeeper(hub)

    def advance(self) -> list[Event]:
        """Record all that waits, land all that passes, and bring the refs in line."""
        try:
            return self._round()
        except BadLedger:
            if self._entry is None:
                raise
            self._keeper.restore(refs.LEDGER, self._entry, expected=False)
            return self._round()

    def _round(self) -> list[Event]:
        hub = self._hub
        with open_view(hub, self._index) as view:
            state = view.recorded
            self._entry = state.position.entry
            self._keeper.follow_ledger(state)
            if not self._is_node(state):
                raise Retired(
                    f"the policy no longer names {self._key.path} as its node key; put the key"
                    " that it names there, and start again"
                )
            draft, refusals = view.draft(view.waiting)
            self._land_queue(draft)
            if entry := draft.commit(self._seal):
                hub.move(Update(refs.LEDGER, self._entry, entry))  # the commit point
                self._entry = entry
                state.absorb(draft.state)
                self._keeper.follow_ledger(state)
            stale = self._keeper.stale_refs(state, view.waiting, refusals)
        for event in draft.step.events:
            log.info(type(event).__name__.lower(), **structs.asdict(event))
        self._keeper.tidy(stale)
        return draft.step.events

    def _is_node(self, state: State) -> bool:
        return self._key.public in state.config.policy.nodes.values()

    def _land_queue(self, draft: Draft) -> None:
        tried: set[str] = set()
        draft.step.count()
        # A landing can change the policy, and with it what else passes.
        while queue := [name for name in draft.state.queue() if name not in tried]:
            for name in queue:
                if draft.state.proposals[name].state != "queued":
                    continue
                if not self._is_node(draft.state):
                    return
                tried.add(name)
                try:
                    draft.land(name, self._seal)
                except Refused as error:  # a damaged object must not hold up the others
                    log.error("cannot_land", proposal=name, reason=str(error))
                draft.step.count()
