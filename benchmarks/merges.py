"""Replay a repository's merges through swarmd and `git merge-tree`, and count where they part.

.venv/bin/python benchmarks/merges.py BARE_CLONE
"""

import argparse
import subprocess
from collections import Counter
from pathlib import Path

from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import Objects


def outcomes(repository):
    def git(*arguments):
        return subprocess.run(["git", "-C", repository, *arguments], capture_output=True, text=True)

    objects = Objects(repository / "objects")
    for line in git("rev-list", "--merges", "--parents", "--all").stdout.splitlines():
        parents = line.split()[1:]
        bases = git("merge-base", "--all", *parents).stdout.split()
        if len(parents) != 2 or len(bases) != 1:
            continue
        gits = git("merge-tree", "--write-tree", *parents)
        try:
            tree = merge_trees(objects, *(objects.commit(id_).tree for id_ in (*bases, *parents)))
        except Conflict:
            yield "conflict in both" if gits.returncode else "conflict only in swarmd"
        else:
            yield "same tree" if gits.stdout.strip() == tree else "DIFFERING TREE"
        objects.discard()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", type=Path, help="a bare clone, which Git writes trees into")
    for outcome, count in Counter(outcomes(parser.parse_args().repository)).most_common():
        print(f"{count:6} {outcome}")
