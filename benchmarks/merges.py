"""Replay a repository's merges through swarmd and `git merge-tree`, and count where they part.

.venv/bin/python benchmarks/merges.py BARE_CLONE

It needs Git 2.43 or newer on PATH, and exits 1 if any tree differs.
"""

import argparse
import subprocess
from collections import Counter
from pathlib import Path

from swarmd.ledger import trees
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import Objects

DIFFERING = "DIFFERING TREE"


def git(repository, *arguments):
    """The exit status and the lines printed. Status 1 is a conflict, or no merge base."""
    command = ["git", "-C", repository, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode > 1:
        raise SystemExit(f"git {arguments[0]} failed; is it 2.43 or newer?\n{done.stderr}")
    return done.returncode, done.stdout.splitlines()


def cause(objects, sides, conflict):
    """Why swarmd conflicts where Git needs no rename to merge, going by the first path named."""
    path = str(conflict).removeprefix("it conflicts in ").split(", ")[0]
    base, ours, theirs = (trees.find(objects, tree, path) for tree in sides)
    if base and ours and theirs:
        return "a file's changes are too close, or their alignment is in doubt"
    if not ours and not theirs:
        return "both removed a path that one may have moved"
    return "a path was added under a folder that the other side removed" if not base else "other"


def outcomes(repository):
    objects = Objects(repository / "objects")
    for line in git(repository, "rev-list", "--merges", "--max-parents=2", "--parents", "HEAD")[1]:
        merge, *parents = line.split()
        unrelated, bases = git(repository, "merge-base", *parents)
        if unrelated:
            continue
        merge_tree = ("merge-tree", "--write-tree", f"--merge-base={bases[0]}")
        conflicts, (gits, *_) = git(repository, *merge_tree, *parents)
        sides = [objects.commit(id_).tree for id_ in (*bases, *parents)]
        try:
            tree = merge_trees(objects, *sides)
        except Conflict as conflict:
            if conflicts:
                yield "conflict in both"
            elif git(repository, *merge_tree, "-Xno-renames", *parents)[0]:
                yield "extra conflict: Git follows a rename"
            else:
                yield f"extra conflict: {cause(objects, sides, conflict)}"
        else:
            yield "same tree" if tree == gits and not conflicts else f"{DIFFERING} in {merge}"
        objects.discard()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("repository", type=Path, help="a bare clone, which Git writes trees into")
    repository = parser.parse_args().repository
    counts = Counter(outcomes(repository))
    print(f"{counts.total():6} merges up to {git(repository, 'rev-parse', 'HEAD')[1][0]}")
    for outcome, count in counts.most_common():
        print(f"{count:6} {outcome}")
    raise SystemExit(any(outcome.startswith(DIFFERING) for outcome in counts))
