"""How many threads model work may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from swarmd.schema.errors import ModelError

MAX_THREADS = 8


def thread_count() -> int:
    if chosen := os.environ.get("SWARMD_THREADS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise ModelError(f"SWARMD_THREADS is {chosen!r}; set it to a whole number from 1 up")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, MAX_THREADS]
    # A container sees all the host's cores, and threads past its quota only wait for each other.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)
