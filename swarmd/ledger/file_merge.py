"""Merging one text file that both sides changed.

Git aligns lines by its histogram algorithm, which libgit2 does not offer. So a merge counts as
clean only where the alignment cannot matter: libgit2's two algorithms agree on the result, and
the two sides' changes are clearly apart.
"""

from bisect import bisect_left
from collections import Counter
from typing import Any

from pygit2 import Patch
from pygit2.enums import DiffOption, FileMode, MergeFileFlag
from pygit2.errors import check_error
from pygit2.ffi import C, ffi

from swarmd.ledger.objects import BLOB, Objects, object_id

_ALIGNMENTS = (MergeFileFlag(0), MergeFileFlag.DIFF_PATIENCE)
_SAFE_GAP_LINES = 8


def merge_file(objects: Objects, base: str, ours: str, theirs: str) -> bytes | None:
    """The merged content of three blobs, or None for a conflict."""
    blobs = (base, ours, theirs)
    first, second = (_libgit2_merge(objects, blobs, flags) for flags in _ALIGNMENTS)
    if first is None or first != second:
        return None
    return first if _clearly_apart(*(objects.read(id_, BLOB) for id_ in blobs)) else None


def adds_nothing(objects: Objects, base: str, ours: str, theirs: str) -> bool:
    """Whether `ours` already holds every change from `base` to `theirs`."""
    merged = _libgit2_merge(objects, (base, ours, theirs), _ALIGNMENTS[0])
    return merged is not None and object_id(BLOB, merged) == ours


def _clearly_apart(base: bytes, ours: bytes, theirs: bytes) -> bool:
    """A few repeated lines, such as blanks and braces, do not keep two changes apart."""
    lines = base.split(b"\n")
    counts = Counter(lines)
    changed = _changed_lines(base, ours), _changed_lines(base, theirs)
    for earlier, later in (changed, changed[::-1]):
        for _, end in earlier:
            following = bisect_left(later, (end + 1, 0))
            if following < len(later) and later[following][0] - end < _SAFE_GAP_LINES:
                gap = lines[end : later[following][0]]
                if all(counts[line] > 1 for line in gap):
                    return False
    return True


def _changed_lines(base: bytes, side: bytes) -> list[tuple[int, int]]:
    """Ranges of the base's lines, counted from 0. An insertion is an empty range."""
    patch = Patch.create_from(base, side, flag=DiffOption.FORCE_TEXT, context_lines=0)
    starts = ((hunk.old_start - bool(hunk.old_lines), hunk.old_lines) for hunk in patch.hunks)
    return [(start, start + count) for start, count in starts]


def _libgit2_merge(objects: Objects, blobs: tuple[str, ...], flags: MergeFileFlag) -> bytes | None:
    """Through the C call, since pygit2's wrapper takes no options and insists on UTF-8."""
    for id_ in blobs:
        if id_ not in objects:  # libgit2 cannot see what is only staged
            objects.store(id_)
    path = ffi.new("char[]", b"file")
    entries: list[Any] = [ffi.new("git_index_entry *") for _ in blobs]
    for entry, id_ in zip(entries, blobs, strict=True):
        entry.mode, entry.path = int(FileMode.BLOB), path
        ffi.buffer(ffi.addressof(entry, "id"))[:] = bytes.fromhex(id_)
    options: Any = ffi.new("git_merge_file_options *")
    options.version, options.flags = 1, int(flags)
    result: Any = ffi.new("git_merge_file_result *")
    check_error(C.git_merge_file_from_index(result, objects.repository._repo, *entries, options))
    try:
        return bytes(ffi.buffer(result.ptr, result.len)[:]) if result.automergeable else None
    finally:
        C.git_merge_file_result_free(result)
