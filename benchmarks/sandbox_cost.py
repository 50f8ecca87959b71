"""What a check costs beyond its command: `python benchmarks/sandbox_cost.py [FILES]`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from swarmd import sandbox
from swarmd.ledger.checkout import write_tree
from swarmd.ledger.git import git
from swarmd.ledger.objects import Objects

LIMITS = sandbox.Limits(600, 2048 * 1024**2, 1024**2)


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def run_nothing(folder):
    assert sandbox.run("true", folder, LIMITS).failure is None


def packed_tree(repository, files):
    git(repository.parent, "init", "-q", "--bare", repository.name)
    stream = [b"commit refs/heads/main\ncommitter a <a@b> 0 +0000\ndata 0\n"]
    for number in range(files):
        content = os.urandom(512).hex().encode()
        stream.append(b"M 100644 inline %d/%d\ndata 1024\n%s\n" % (number // 100, number, content))
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repository, input=b"".join(stream))
    return git(repository, "rev-parse", "main^{tree}")


def main(files=50_000):
    with TemporaryDirectory() as scratch:
        repository, out = Path(scratch, "repository"), Path(scratch, "out")
        out.mkdir()
        print(f"empty run: {median(seconds(run_nothing, out) for _ in range(50)) * 1000:.0f} ms")
        tree, objects = packed_tree(repository, files), Objects(repository / "objects")
        print(f"writing {files} files: {seconds(write_tree, objects, tree, out):.1f} s")
        print(f"a run on them: {median(seconds(run_nothing, out) for _ in range(3)):.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
