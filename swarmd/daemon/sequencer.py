"""The only writer of the ledger: it turns what waits in a hub into the next entry."""

import time

import structlog
from msgspec import structs

from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.draft import Draft, seal_with
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.index import Index
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.view import open_view
from swarmd.schema.errors import BadLedger, Early, Moot, Refused, SwarmError
from swarmd.schema.events import Event
from swarmd.schema.limits import EARLY_STATEMENT_GRACE_S

log = structlog.get_logger()

_STALE_LOCK_S = 60  # a live push holds a ref's lock for milliseconds


class Retired(SwarmError):
    """The policy names another node key."""


class Sequencer:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._index, self._key = hub, Index(hub.folder), hub.node_key()
        self._seal = seal_with(hub.objects, self._key)
        self._entry: str | None = None
        self._early_since: dict[str, float] = {}

    def advance(self) -> list[Event]:
        """Record all that waits, land all that passes, and bring the refs in line."""
        try:
            return self._round()
        except BadLedger:
            if self._entry is None:
                raise
            self._restore(refs.LEDGER, self._entry, expected=False)
            return self._round()

    def _round(self) -> list[Event]:
        hub = self._hub
        with open_view(hub, self._index) as view:
            state = view.recorded
            self._entry = state.position.entry
            self._follow_ledger(state)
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
                self._follow_ledger(state)
            stale = self._stale_refs(state, view.waiting, refusals)
        for event in draft.step.events:
            log.info(type(event).__name__.lower(), **structs.asdict(event))
        for update in stale:
            try:
                hub.move(update)
            except RefBusy:  # pushed to meanwhile, which the next round will see, or left locked
                hub.break_lock(update.ref, _STALE_LOCK_S)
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

    def _follow_ledger(self, state: State) -> None:
        ref = refs.HEADS + state.position.branch
        found = self._hub.ref(ref)
        if found != state.position.head:
            self._restore(ref, state.position.head, expected=state.on_chain(found or ""))

    def _restore(self, ref: str, due: str, expected: bool) -> None:
        """Put a ref where the ledger has it. What went past the hook is kept aside, not lost."""
        found = self._hub.ref(ref)
        if found == due:
            return
        if found is not None and not expected:
            kept = refs.STRAYS + found
            self._hub.move(Update(kept, self._hub.ref(kept), found))
            log.warning("ref_restored", ref=ref, found=found, kept_as=kept)
        self._hub.move(Update(ref, found, due))

    def _stale_refs(
        self, state: State, waiting: Waiting, refusals: dict[str, Refused]
    ) -> list[Update]:
        now = time.monotonic()
        # One push's refs are written one by one, so a vote may be seen before its proposal.
        early = (ref for ref, refusal in refusals.items() if isinstance(refusal, Early))
        self._early_since = {ref: self._early_since.get(ref, now) for ref in early}
        kept = {ref for ref, at in self._early_since.items() if now - at < EARLY_STATEMENT_GRACE_S}

        found = {refs.INBOX + name: id_ for name, id_ in waiting.statements.items()}
        found |= {refs.PROPOSALS + name: id_ for name, id_ in waiting.proposals.items()}
        due = {refs.PROPOSALS + name: row.tip for name, row in state.undecided.items()}
        for ref, refusal in refusals.items():
            if ref not in kept and not isinstance(refusal, Moot):
                log.warning("refused", ref=ref, commit=found[ref], reason=str(refusal))
        updates = (Update(ref, found.get(ref), due.get(ref)) for ref in (found | due).keys() - kept)
        return [update for update in updates if update.old != update.new]
