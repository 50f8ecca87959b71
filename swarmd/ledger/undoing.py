"""Finding the recent landings that a change takes back, as a stale tree or a stale file does."""

from collections.abc import Sequence

from swarmd.consensus.state import Edit, State
from swarmd.ledger import trees
from swarmd.ledger.file_merge import adds_nothing
from swarmd.ledger.objects import Objects
from swarmd.ledger.trees import Difference, Entry
from swarmd.schema.limits import MAX_UNDO_FILE_BYTES
from swarmd.schema.policy import whole_seconds


def undone(objects: Objects, state: State, differences: Sequence[Difference]) -> set[Edit]:
    """One edit of each such landing. A landing is undone if all it did to any one path is."""
    since = state.position.time - whole_seconds(state.config.policy.queue.undo_days)
    arrived = {new[1] for _, old, new in differences if old is None and new is not None}
    found: dict[int, Edit] = {}
    for path, old, new in differences:
        if new is None and old is not None and old[1] in arrived:  # it only moves
            continue
        for edit in state.edits.get(path) or ():
            open_case = edit.time > since and edit.height not in found
            if open_case and _lacks(objects, new, edit) and not _lacks(objects, old, edit):
                found[edit.height] = edit
    return set(found.values())


def _lacks(objects: Objects, entry: Entry | None, edit: Edit) -> bool:
    """Whether taking the edit back out of this entry would change nothing."""
    before, after = edit.before, edit.after
    if entry is None or before is None or after is None or entry in (before, after):
        return entry == before
    if any(mode not in trees.FILE_MODES for mode, _ in (entry, before, after)):
        return False
    if before[1] == after[1]:
        return entry[0] == before[0]
    blobs = [id_.hex() for _, id_ in (after, entry, before)]
    small = all(objects.header(id_)[1] <= MAX_UNDO_FILE_BYTES for id_ in blobs)
    return entry[1] == before[1] or (small and adds_nothing(objects, *blobs))
