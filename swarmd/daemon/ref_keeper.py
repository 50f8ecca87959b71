"""Bringing a hub's refs in line with its ledger, whatever crashed or went past the hook."""

import time

import structlog

from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.refs import Update, Waiting
from swarmd.schema.errors import Early, Moot, Refused
from swarmd.schema.limits import EARLY_STATEMENT_GRACE_S

log = structlog.get_logger()

_STALE_LOCK_S = 60  # a live push holds a ref's lock for milliseconds


class RefKeeper:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._early_since: dict[str, float] = {}

    def follow_ledger(self, state: State) -> None:
        ref = refs.HEADS + state.position.branch
        found = self._hub.ref(ref)
        if found != state.position.head:
            self.restore(ref, state.position.head, expected=state.on_chain(found or ""))

    def restore(self, ref: str, due: str, expected: bool) -> None:
        """Put a ref where the ledger has it. What went past the hook is kept aside, not lost."""
        found = self._hub.ref(ref)
        if found == due:
            return
        if found is not None and not expected:
            kept = refs.STRAYS + found
            self._hub.move(Update(kept, self._hub.ref(kept), found))
            log.warning("ref_restored", ref=ref, found=found, kept_as=kept)
        self._hub.move(Update(ref, found, due))

    def stale_refs(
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

    def tidy(self, stale: list[Update]) -> None:
        for update in stale:
            try:
                self._hub.move(update)
            except RefBusy:  # pushed to meanwhile, which the next round will see, or left locked
                self._hub.break_lock(update.ref, _STALE_LOCK_S)
