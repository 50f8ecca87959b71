"""What a sandbox holds, seen from outside through its own /proc and folders.

RLIMIT_AS would count address space that Java, Go and Node only reserve, and a cgroup needs a
delegation that most daemons lack. So memory is measured.
"""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

_FILE_OVERHEAD_BYTES = 1024  # the kernel's own estimate for an inode of tmpfs
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s+(\d+) kB", re.M)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.M)


class Usage:
    def __init__(self, init_pid: int, folders: Iterable[str], stack: ExitStack) -> None:
        """The mounts stay open until `stack` closes, to be read even after the end."""

        def hold(path: str) -> Path:
            fd = os.open(f"/proc/{init_pid}/root{path}", os.O_PATH)
            stack.callback(os.close, fd)
            return Path(f"/proc/self/fd/{fd}")

        self._proc, self._folders = hold("/proc"), [hold(path) for path in folders]

    def processes(self) -> list[Path]:
        """All but bwrap's own process 1."""
        return [path for path in self._proc.iterdir() if path.name.isdigit() and path.name != "1"]

    def exceeds(self, limit_bytes: int) -> bool:
        for stats in map(os.statvfs, self._folders):
            if stats.f_files and not stats.f_ffree:
                return True
            limit_bytes -= (stats.f_blocks - stats.f_bfree) * stats.f_frsize
            limit_bytes -= (stats.f_files - stats.f_ffree) * _FILE_OVERHEAD_BYTES
        resident = dict(filter(None, map(_resident, self.processes())))
        if sum(resident.values()) <= limit_bytes:
            return False
        # That counted pages shared since a fork many times. The exact figure is slow to read.
        return sum(_share(task, size) for task, size in resident.items()) > limit_bytes


def _resident(process: Path) -> tuple[Path, int] | None:
    """A live thread of the process, and its memory. The first thread may end before the rest."""
    with suppress(OSError):
        if size := _sum(_RESIDENT, process / "status"):
            return process, size
        for thread in (process / "task").iterdir():
            if size := _sum(_RESIDENT, thread / "status"):
                return thread, size
    return None


def _share(task: Path, resident_bytes: int) -> int:
    try:
        return _sum(_PROPORTIONAL, task / "smaps_rollup")
    except PermissionError:
        return resident_bytes
    except OSError:  # it has ended
        return 0


def _sum(fields: re.Pattern[bytes], file: Path) -> int:
    return 1024 * sum(map(int, fields.findall(file.read_bytes())))
