"""Who is at work in a hub, as far as /proc shows. Callers allow time for those it does not show."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_START_TIME_FIELD = 19  # of /proc/PID/stat, after the command's name


class GitProcess(NamedTuple):
    age_s: float
    arguments: list[str]


def gits_in(hub: Path) -> list[GitProcess]:
    """Git changes to a bare repository's folder before it serves it."""
    found, folder = [], str(hub)
    for process in _processes():
        with suppress(OSError):  # it has ended, or is another user's
            if os.readlink(f"{process}/cwd") != folder:  # noqa: PTH115 (five times faster)
                continue
            name, _, fields = Path(process, "stat").read_bytes().partition(b"(")[2].rpartition(b")")
            if name.startswith(b"git"):
                started_s = int(fields.split()[_START_TIME_FIELD]) / os.sysconf("SC_CLK_TCK")
                arguments = os.fsdecode(Path(process, "cmdline").read_bytes()).split("\0")
                age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - started_s
                found.append(GitProcess(age_s, arguments))
    return found


def is_open(path: Path) -> bool:
    for process in _processes():
        with suppress(OSError):
            for descriptor in Path(process, "fd").iterdir():
                with suppress(OSError):
                    if descriptor.readlink() == path:
                        return True
    return False


def _processes() -> list[str]:
    try:
        return [f"/proc/{name}" for name in os.listdir("/proc") if name.isdecimal()]  # noqa: PTH208
    except FileNotFoundError:
        return []
