"""Finding the recent landings that a change takes back, as a stale tree or a stale file does."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from swarmd.consensus.state import Edit, State
from swarmd.ledger import trees
from swarmd.ledger.file_merge import adds_nothing
from swarmd.ledger.objects import BLOB, Objects
from swarmd.ledger.trees import Difference, Entry
from swarmd.schema.limits import MAX_EDITS_PER_PATH, MAX_UNDO_FILE_BYTES
from swarmd.schema.policy import whole_seconds

Lines = frozenset[bytes]

# By content, so shared by every repository. A busy file's are wanted again by each proposal.
_deltas: dict[tuple[Entry, Entry], tuple[Lines, Lines]] = {}
_MAX_DELTAS = 64


def undone(objects: Objects, state: State, differences: Sequence[Difference]) -> set[Edit]:
    """One edit of each such landing. A landing is undone if all it did to any one path is."""
    since = state.position.time - whole_seconds(state.config.policy.queue.undo_days)
    change = _Change(objects, differences)
    found: dict[int, Edit] = {}
    for path, old, new in differences:
        for edit in state.edits.get(path) or ():
            if edit.time > since and edit.height not in found and change.undoes(edit, old, new):
                found[edit.height] = edit
    return set(found.values())


class _Change:
    def __init__(self, objects: Objects, differences: Sequence[Difference]) -> None:
        self._objects, self._differences = objects, differences
        self._lines = lru_cache(maxsize=2 * MAX_EDITS_PER_PATH + 2)(self._read_lines)

    def undoes(self, edit: Edit, old: Entry | None, new: Entry | None) -> bool:
        before, after = edit.before, edit.after
        if after is None:
            return old is None
        if before is None:
            return new is None and old is not None and not self._moves(old)
        if old is None or new is None or old == before:
            return False
        if before[1] == after[1]:
            return new[0] == before[0] != old[0]
        if not all(map(self._is_comparable, (before, after, old, new))):
            return new[1] == before[1] != old[1]

        (added, removed), (in_place, dropped) = self._delta(before, after), self._delta(old, new)
        # Most changes leave those lines alone, which spares the merges.
        if (added or removed) and added.isdisjoint(dropped) and removed.isdisjoint(in_place):
            return False

        def lacks(entry: Entry) -> bool:
            lines = self._lines(entry)
            if (added or removed) and added.isdisjoint(lines) and removed <= lines:
                return True
            return entry[1] == before[1] or adds_nothing(
                self._objects, *(id_.hex() for _, id_ in (after, entry, before))
            )

        if not lacks(new) or lacks(old):
            return False
        # What only added lines is kept if they move elsewhere, or are edited where they stand.
        kept = _mostly_in(added, self._arriving) or _mostly_in(_words(added), _words(in_place))
        return bool(removed) or not kept

    def _delta(self, before: Entry, after: Entry) -> tuple[Lines, Lines]:
        """The lines added and removed."""
        if (delta := _deltas.get((before, after))) is None:
            old, new = self._lines(before), self._lines(after)
            if len(_deltas) >= _MAX_DELTAS:
                _deltas.clear()
            delta = _deltas[before, after] = new - old, old - new
        return delta

    def _moves(self, old: Entry) -> bool:
        return old[1] in self._new_ids or _mostly_in(self._lines(old), self._arriving)

    @cached_property
    def _new_ids(self) -> set[bytes]:
        return {new[1] for _, old, new in self._differences if old is None and new is not None}

    @cached_property
    def _arriving(self) -> Counter[bytes]:
        """The lines that the change adds to any file."""
        gains = (self._lines(new) - self._lines(old) for _, old, new in self._differences if new)
        return Counter(line for lines in gains for line in lines)

    def _is_comparable(self, entry: Entry) -> bool:
        is_file = entry[0] in trees.FILE_MODES
        return is_file and self._objects.header(entry[1].hex())[1] <= MAX_UNDO_FILE_BYTES

    def _read_lines(self, entry: Entry | None) -> Lines:
        if entry is None or not self._is_comparable(entry):
            return frozenset()
        return frozenset(self._objects.read(entry[1].hex(), BLOB).split(b"\n")) - {b""}


def _words(lines: Lines) -> Counter[bytes]:
    return Counter(word for line in lines for word in re.findall(rb"\w+|\S", line))


def _mostly_in(some: Iterable[bytes], others: Counter[bytes]) -> bool:
    counts = Counter(some)
    return 2 * (counts & others).total() > counts.total()
