"""The client's methods that read the ledger: back from its end, or onwards as it grows."""

from collections.abc import Iterator
from itertools import islice

from swarmd.client.base import ClientBase
from swarmd.client.paging import PAGE_ITEMS, Page
from swarmd.client.reports import EntryReport, entry_report
from swarmd.ledger.replay import entries_from
from swarmd.schema.errors import Misuse, NotFound

_ENTRIES_PER_TURN = 200


class Following(ClientBase):
    def log(
        self, limit: int | None = None, *, before: str | None = None, search: str = ""
    ) -> list[EntryReport]:
        """Newest first, from before the entry with that id, and with every word of `search`."""
        words = search.lower().split()
        with self.connection.view() as view:
            start = before or view.recorded.position.entry
            if (number := view.recorded.entry_numbers.get(start)) is None:
                raise NotFound(f"the ledger has no entry {start!r}; see `swarmd log`")
            entries = islice(enumerate(entries_from(view.objects, start)), bool(before), None)
            found = (
                entry_report(entry, number - age)
                for age, entry in entries
                if all(word in f"{entry.id} {entry.message.lower()}" for word in words)
            )
            return list(islice(found, limit))

    def log_page(
        self, *, search: str = "", cursor: str | None = None, limit: int = PAGE_ITEMS
    ) -> Page[EntryReport]:
        found = self.log(limit + 1, before=cursor, search=search)
        return Page(found[:limit], found[limit - 1].id if found[limit:] else None)

    def entries(self, after: int = -1) -> Iterator[EntryReport]:
        """Oldest first, those whose number is above `after`."""
        with self.connection.view() as view:
            position = view.recorded.position
            count = max(0, position.entries - 1 - after)
            ids = [entry.id for entry in islice(entries_from(view.objects, position.entry), count)]
        numbered = enumerate(reversed(ids), position.entries - len(ids))
        while batch := list(islice(numbered, _ENTRIES_PER_TURN)):
            with self.connection.turn:
                commit = self.connection.transport.objects.commit
                reports = [entry_report(commit(id_), number) for number, id_ in batch]
            yield from reports

    def last_entry(self) -> int:
        with self.connection.view() as view:
            return view.recorded.position.entries - 1

    def watch(self, after: int | None = None) -> Iterator[EntryReport]:
        """Each entry as it is recorded, without end. By default, from now on."""
        return self._watch(self.resume_after(after))

    def resume_after(self, after: int | None) -> int:
        last = self.last_entry()
        if after is not None and after > last:
            raise Misuse(f"the ledger ends at entry {last}, so nothing can resume after {after}")
        return last if after is None else after

    def _watch(self, seen: int) -> Iterator[EntryReport]:
        while True:
            self._await_entry(seen + 1)
            for entry in self.entries(seen):
                seen = entry.number
                yield entry

    def _await_entry(self, number: int) -> None:
        self.connection.poll(lambda view: view.recorded.position.entries > number or None, None)
