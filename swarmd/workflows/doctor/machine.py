"""Checks of this machine: Git, the disk and the clock."""

import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from swarmd.ledger.git import OLDEST_GIT, git
from swarmd.schema.limits import MAX_CLOCK_SKEW_S
from swarmd.workflows.doctor.findings import Finding, ok, problem, warning

_MIB = 1024**2
_FULL_DISK_MIB, _LOW_DISK_MIB = 16, 1024


def check_git() -> Iterator[Finding]:
    version = git(Path("/"), "version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        oldest = ".".join(map(str, OLDEST_GIT))
        yield problem("git", f"{version} cannot sync pushes", f"install Git {oldest} or newer")
    else:
        yield ok("git", version)


def check_disk(folder: Path) -> Iterator[Finding]:
    free_mib = shutil.disk_usage(folder).free // _MIB
    detail = f"{free_mib} MiB free"
    if free_mib < _LOW_DISK_MIB:
        report = problem if free_mib < _FULL_DISK_MIB else warning
        yield report("disk", detail, f"make room on the disk of {folder}")
    else:
        yield ok("disk", detail)


def check_clock(last_entry_time: int) -> Iterator[Finding]:
    behind_s = last_entry_time - int(time.time())
    if behind_s > 0:
        report = problem if behind_s > MAX_CLOCK_SKEW_S else warning
        detail = f"{behind_s} s behind the ledger's last entry"
        yield report("clock", detail, "set the clocks of this machine and the hub, as by NTP")
    else:
        yield ok("clock", "not behind the ledger")
