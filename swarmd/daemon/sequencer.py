"""The only writer of the ledger: it turns what waits in a hub into the next entry."""

from contextlib import suppress

import structlog
from msgspec import structs

from swarmd.consensus.state import State
from swarmd.daemon.merge_queue import MergeQueue
from swarmd.daemon.ref_keeper import RefKeeper
from swarmd.daemon.rivals import RivalFinder
from swarmd.ledger import refs
from swarmd.ledger.candidate import Candidate, read_candidate
from swarmd.ledger.draft import Draft, read_statement, seal_with
from swarmd.ledger.hub import Hub
from swarmd.ledger.index import Index
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.view import View, open_view
from swarmd.schema.errors import BadLedger, Refused, SwarmError
from swarmd.schema.events import Event, Filed, Merged
from swarmd.schema.statements import Pause, Revocation, Vote, Withdrawal

log = structlog.get_logger()


class Retired(SwarmError):
    """The swarm has another node key."""


class Sequencer:
    def __init__(self, hub: Hub) -> None:
        self.candidate: Candidate | None = None
        self._hub, self._index, self._key = hub, Index(hub.folder), hub.node_key()
        self._seal = seal_with(hub.objects, self._key)
        self._entry: str | None = None
        self._keeper, self._finder = RefKeeper(hub), RivalFinder()

    def advance(self, stalled: str | None = None) -> list[Event]:
        """Record all that waits, land all that may, and bring the refs in line.

        `stalled` says why this node cannot run checks, for the candidate to tell.
        """
        try:
            return self._round(stalled)
        except BadLedger:
            if self._entry is None:
                raise
            self._keeper.restore(refs.LEDGER, self._entry, expected=False)
            return self._round(stalled)

    def _round(self, stalled: str | None) -> list[Event]:
        hub = self._hub
        with open_view(hub, self._index) as view:
            state = view.recorded
            self._entry = state.position.entry
            self._keeper.follow_ledger(state)
            published = hub.ref(refs.CANDIDATE)
            before = read_candidate(hub.objects, state, published)
            draft, refusals, wanted = self._draft(view, before)
            while self._is_overtaken(draft, view.waiting):
                view.waiting = hub.waiting()
                draft, refusals, wanted = self._draft(view, before)
            if entry := draft.commit(self._seal):
                hub.move(Update(refs.LEDGER, self._entry, entry))  # the commit point
                self._entry = entry
                state.absorb(draft.state)
                self._keeper.follow_ledger(state)
            self.candidate = wanted and wanted._replace(stalled=stalled)
            if self.candidate != before or (published and not wanted):
                self._publish(state, published)
            stale = self._keeper.stale_refs(state, _spent(view.waiting, draft), refusals)
        for event in draft.step.events:
            log.info(type(event).__name__.lower(), **structs.asdict(event))
        self._keeper.tidy(stale)
        return draft.step.events

    def _draft(
        self, view: View, candidate: Candidate | None
    ) -> tuple[Draft, dict[str, Refused], Candidate | None]:
        """One proposal that cannot be landed, as with a damaged object, holds up no other."""
        set_aside: set[str] = set()
        while True:
            draft, refusals = view.draft(view.waiting)
            if view.recorded.config.node[1] != self._key.public:
                self._take_over(draft)
            queue = MergeQueue(draft, self._seal, self._finder, set_aside)
            try:
                return draft, refusals, queue.work(candidate)
            except Refused as error:
                if queue.busy_with is None or queue.busy_with.tip in set_aside:
                    raise
                set_aside.add(queue.busy_with.tip)
                view.objects.discard()
                log.error("cannot_land", proposal=queue.busy_with.name, reason=str(error))

    def _is_overtaken(self, draft: Draft, read: Waiting) -> bool:
        """Whether a pause, or a word against what the draft lands, came while it was made."""
        landed = {e.proposal for e in draft.step.events if isinstance(e, Merged | Filed)}
        if not landed:
            return False
        for name, id_ in self._hub.statements().items():
            with suppress(Refused):
                match None if name in read.statements else read_statement(draft.objects, id_)[0]:
                    case Pause() | Revocation():
                        return True
                    case (Vote(vote="reject" | "abstain") | Withdrawal()) as said:
                        if said.proposal in landed:
                            return True
        return False

    def _take_over(self, draft: Draft) -> None:
        try:
            draft.step.replace_node(self._key.public)
        except Refused as error:
            raise Retired(
                f"{self._key.path} is not the swarm's node key ({error}). Put the right key there,"
                f" or have members run `swarmd node replace '{self._key.public}'`; then start again"
            ) from None

    def _publish(self, state: State, published: str | None) -> None:
        candidate = self.candidate
        id_ = self._seal(candidate.payload(state), self._key.public) if candidate else None
        self._hub.move(Update(refs.CANDIDATE, published, id_))
        if candidate:
            log.info("candidate", proposals=" ".join(candidate.tips), tree=candidate.tree)


def _spent(waiting: Waiting, draft: Draft) -> Waiting:
    """Statements that name a new node key stay, for the node that will have it."""
    kept = {signer.commit for named in draft.step.endorsers.values() for signer in named.values()}
    return waiting._replace(
        statements={name: id_ for name, id_ in waiting.statements.items() if id_ not in kept}
    )
