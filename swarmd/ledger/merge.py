"""The one three-way merge, which both the daemon and `verify` call.

It detects no renames. Wherever Git's own merge might read a rename into the changes, or align
a file's lines another way, it conflicts, so that it never gives a tree that Git would not.
"""

from swarmd.ledger import trees
from swarmd.ledger.file_merge import merge_file
from swarmd.ledger.objects import BLOB, Objects
from swarmd.ledger.trees import Entry, is_folder
from swarmd.schema.errors import Refused


class Conflict(Refused):
    def __init__(self, paths: list[str]) -> None:
        more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
        super().__init__(f"it conflicts in {', '.join(paths[:10])}{more}")


def merge_trees(objects: Objects, base: str, ours: str, theirs: str) -> str:
    """Stage the merged tree and return its id, or raise `Conflict`."""
    if ours == theirs:
        return ours
    merge = _Merge(objects)
    roots = [trees.folder(id_) for id_ in (base, ours, theirs)]
    merged = merge.entry(b"", roots[0], roots[1], roots[2])
    # What both sides removed, one may have moved: Git calls that a conflict.
    if merge.removed_by_both and any(
        old is None for side in roots[1:] for _, old, _ in trees.changes(objects, roots[0], side)
    ):
        merge.conflicts += merge.removed_by_both
    if merge.conflicts:
        raise Conflict(sorted({trees.show_path(path) for path in merge.conflicts}))
    return (merged or trees.stage_tree(objects, {}))[1].hex()


class _Merge:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.conflicts: list[bytes] = []
        self.removed_by_both: list[bytes] = []

    def entry(
        self, path: bytes, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        if base == theirs:
            return ours
        if base == ours:
            return theirs
        if all(entry is None or is_folder(entry) for entry in (base, ours, theirs)):
            return self._folder(path, base, ours, theirs)
        if ours == theirs:
            if base is not None and (ours is None or is_folder(ours) != is_folder(base)):
                self.removed_by_both.append(path)
            return ours
        merged = self._file(base, ours, theirs) if base and ours and theirs else None
        if merged is None:
            self.conflicts.append(path)
        return merged

    def _folder(
        self, path: bytes, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        before, merged, after = (trees.children(self.objects, e) for e in (base, ours, theirs))
        for name in trees.differing_names(before, after):
            sides = before.get(name), merged.pop(name, None), after.get(name)
            if child := self.entry(path + b"/" + name, *sides):
                merged[name] = child
        if base is not None and None in (ours, theirs):
            self.conflicts += [path + b"/" + name for name in merged]
        return trees.stage_tree(self.objects, merged) if merged else None

    def _file(self, base: Entry, ours: Entry, theirs: Entry) -> Entry | None:
        if any(mode not in trees.FILE_MODES for mode, _ in (base, ours, theirs)):
            return None
        mode = theirs[0] if ours[0] == base[0] else ours[0]
        if base[1] == ours[1] or ours[1] == theirs[1]:
            return mode, theirs[1]
        if base[1] == theirs[1]:
            return mode, ours[1]
        text = merge_file(self.objects, base[1].hex(), ours[1].hex(), theirs[1].hex())
        return None if text is None else (mode, bytes.fromhex(self.objects.stage(BLOB, text)))
