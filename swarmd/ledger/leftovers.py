"""What a killed process or a power loss leaves in a hub, told apart from work in progress.

Git's locks are plain files that name no owner. One is stale once nobody has it open and every Git
that could have made it has ended.
"""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from swarmd.ledger.processes import gits_in, is_open

# For holders that /proc does not show, as in another container. A live one takes milliseconds.
LOCK_GRACE_S = 3.0
_SCRAP_GRACE_S = 600.0
# A Git that is older than a lock may be busy with something else, such as a slow upload.
_LONGEST_DOUBT_S = 30.0
_TAKE_NO_REF_LOCK = {"upload-pack", "git-upload-pack", "pack-objects", "repack"}
_CHUNK_BYTES = 64 * 1024


def stale_locks(hub: Path) -> list[Path]:
    # Git refuses to pack refs over a `packed-refs.new`, so that is a lock in effect.
    locks = [*hub.glob("*.lock"), *hub.glob("packed-refs.new")]
    for folder, _, names in os.walk(hub / "refs"):
        locks += [Path(folder, name) for name in names if name.endswith(".lock")]
    return [lock for lock in locks if is_stale(hub, lock)]


def is_stale(hub: Path, lock: Path, grace_s: float = LOCK_GRACE_S) -> bool:
    try:
        seen = lock.stat()
        age_s = _age_s(seen)
        if age_s < grace_s or is_open(lock):
            return False
        suspects = (git for git in gits_in(hub) if _TAKE_NO_REF_LOCK.isdisjoint(git.arguments))
        if age_s < _LONGEST_DOUBT_S and any(git.age_s >= age_s for git in suspects):
            return False
        # Its holder may have finished while we looked, and another taken it.
        return lock.stat().st_ctime_ns == seen.st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        return False


def scraps(hub: Path) -> Iterator[Path]:
    """Quarantine folders, half-written objects and packs, and the marker of a dead `git gc`."""
    patterns = ("objects/tmp_*", "objects/pack/tmp_*", "objects/pack/.tmp-*", "gc.pid")
    for path in (path for pattern in patterns for path in hub.glob(pattern)):
        with suppress(FileNotFoundError):
            age_s = min(_age_s(part.stat()) for part in (path, *path.rglob("*")))
            if age_s > _SCRAP_GRACE_S and all(git.age_s < age_s for git in gits_in(hub)):
                yield path


def damaged_objects(hub: Path) -> Iterator[Path]:
    """Git takes an empty or cut-off file for the object, and never writes a good copy over it."""
    for folder in hub.glob("objects/??"):
        with suppress(FileNotFoundError):
            yield from (path for path in folder.glob("?" * 38) if is_damaged(path))


def is_damaged(loose_object: Path) -> bool:
    inflater = zlib.decompressobj()
    try:
        with loose_object.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                inflater.decompress(chunk)
    except FileNotFoundError:
        return False
    except zlib.error:
        return True
    return not inflater.eof


def _age_s(status: os.stat_result) -> float:
    return abs(time.time() - status.st_mtime)  # the clock may have been set back since
