"""A swarm as it stands: the verified ledger, and the pushes that it has yet to record."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

from swarmd.consensus.state import State
from swarmd.ledger.candidate import Candidate, read_candidate
from swarmd.ledger.draft import Draft
from swarmd.ledger.index import Index
from swarmd.ledger.intake import take_in
from swarmd.ledger.objects import Objects
from swarmd.ledger.refs import CANDIDATE, Waiting
from swarmd.ledger.replay import catch_up
from swarmd.schema.errors import Refused


class Source(Protocol):
    """Where a hub's refs and objects are read."""

    objects: Objects

    def waiting(self) -> Waiting: ...
    def ledger(self) -> str: ...
    def ref(self, name: str) -> str | None: ...


class View:
    def __init__(
        self,
        objects: Objects,
        recorded: State,
        waiting: Waiting,
        ref: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        self.objects, self.recorded, self.waiting, self._ref = objects, recorded, waiting, ref

    @cached_property
    def candidate(self) -> Candidate | None:
        return read_candidate(self.objects, self.recorded, self._ref(CANDIDATE))

    def draft(self, waiting: Waiting) -> tuple[Draft, dict[str, Refused]]:
        """The next entry, were it made of `waiting` now, and what it would refuse."""
        now = max(int(time.time()), self.recorded.position.time)
        draft = Draft(self.objects, self.recorded, now)
        return draft, take_in(draft, waiting)

    @cached_property
    def state(self) -> State:
        """With every acknowledged push counted, so that reads hold while the daemon is down."""
        draft, _ = self.draft(self.waiting)
        draft.step.finish()
        return draft.state


@contextmanager
def open_view(source: Source, index: Index) -> Iterator[View]:
    with index.state() as state:
        # In this order, since the daemon records a push before it deletes its ref.
        waiting = source.waiting()
        catch_up(source.objects, state, source.ledger(), index.pinned)
        try:
            yield View(source.objects, state, waiting, source.ref)
        finally:
            source.objects.discard()
