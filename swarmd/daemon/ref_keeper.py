"""Bringing a hub's refs in line with its ledger, whatever crashed or went past the hook."""

import time
from contextlib import suppress

import structlog

from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.objects import MissingObject
from swarmd.ledger.processes import gits_in
from swarmd.ledger.refs import Update, Waiting
from swarmd.schema.errors import Early, Moot, Refused
from swarmd.schema.limits import EARLY_STATEMENT_GRACE_S

log = structlog.get_logger()

_LISTING_S = 0.25  # far longer than Git takes from seeing a ref's file to reading it


class RefKeeper:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._early_since: dict[str, float] = {}
        self._packed_at = 0.0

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
        # And an object that cannot be read may be readable in a moment.
        early = (ref for ref, why in refusals.items() if isinstance(why, Early | MissingObject))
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
        """A ref that is busy was pushed to or is locked. The next round looks at it again."""
        for update in stale:
            if update.new is not None:
                with suppress(RefBusy):
                    self._hub.move(update)
        if spent := [update for update in stale if update.new is None]:
            with suppress(RefBusy):
                self._delete(spent)

    def _delete(self, spent: list[Update]) -> None:
        """A clone, fetch or push fails if a ref's file vanishes while Git lists the refs.

        Git then looks in `packed-refs`. So while one is at work, a ref goes there first.
        """
        files = self._hub.ref_files
        if not gits_in(self._hub.path):
            files.repack(delete=spent)
        elif time.monotonic() - self._packed_at > _LISTING_S:
            loose = [update for update in spent if files.is_loose(update.ref)]
            files.repack(pack=loose, delete=[*{*spent} - {*loose}])
            self._packed_at = time.monotonic()
