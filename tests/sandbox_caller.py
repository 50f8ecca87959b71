"""Calls the sandbox from a thread, as the daemon does, in a process that may die or drop root."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from swarmd import sandbox
from swarmd.sandbox import bubblewrap


def call(command, folder, limits, uid=None, tasks=None, tools=(), hidden=()):
    if uid is not None:
        # This Python may live in root's home, which an ordinary user's would not.
        sys.prefix = sys.base_prefix = "/usr"
        sys.executable = "/usr/bin/python3"
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)
    bubblewrap.MAX_TASKS = tasks or bubblewrap.MAX_TASKS
    paths = {"tools": list(map(Path, tools)), "hidden": list(map(Path, hidden))}
    return sandbox.run(command, Path(folder), sandbox.Limits(*limits), **paths)


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        print(json.dumps(pool.submit(call, **json.loads(sys.argv[1])).result()))
