"""Getting files onto the disk. A new name survives a power loss only once its folder is synced."""

import errno
import os
from pathlib import Path

from swarmd.schema.errors import SwarmError

_FULL_BELOW_BYTES = 1024 * 1024


class CannotWrite(SwarmError):
    def __init__(self, folder: Path, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        advice = "once that is mended, try again"
        if is_full(folder):  # libgit2's message may not say so
            cause, advice = os.strerror(errno.ENOSPC), "make room there, then try again"
        super().__init__(f"cannot write to {folder}: {cause}; {advice}")


def is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    # A file system that keeps no count reports a size of zero.
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _FULL_BELOW_BYTES


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(top: Path) -> None:
    for path in (*top.rglob("*"), top):
        sync(path)


def make_folders(folder: Path) -> None:
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def replace(path: Path, content: bytes, mode: int | None = None) -> None:
    """Readers, and whoever looks after a crash, find the old content or the new."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(content)
        if mode is not None:
            draft.chmod(mode)
        sync(draft)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    draft.replace(path)
    sync(path.parent)
