"""Measuring what a revision adds to every clone, and checking the form of its new trees."""

from collections.abc import Sequence

from swarmd.ledger import trees
from swarmd.ledger.commits import Commit
from swarmd.ledger.objects import BLOB, TREE, Objects
from swarmd.ledger.trees import Entry
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_PATHS_PER_REVISION, MAX_TREE_DEPTH


def added_bytes(objects: Objects, base_tree: str, commits: Sequence[Commit], max_bytes: int) -> int:
    """`commits` end with the tip. The sum is exact only as to whether it is over `max_bytes`."""
    meter = _Meter(objects, max_bytes)
    for commit in commits:
        parents = [trees.folder(objects.commit(id_).tree) for id_ in commit.parents]
        meter.add(trees.folder(commit.tree), parents, 0)
    size = meter.tree_bytes + sum(len(commit.headers) + len(commit.body) for commit in commits)
    if size <= max_bytes < size + sum(meter.blobs.values()):  # a file that only moved is not new
        for _, old, _ in trees.between(objects, base_tree, commits[-1].tree):
            meter.blobs.pop(old[1] if old else b"", None)
    return size + sum(meter.blobs.values())


class _Meter:
    def __init__(self, objects: Objects, max_bytes: int) -> None:
        self.objects, self.max_bytes = objects, max_bytes
        self.tree_bytes = self.paths = 0
        self.trees: set[bytes] = set()
        self.blobs: dict[bytes, int] = {}

    def add(self, entry: Entry, in_parents: list[Entry], depth: int) -> None:
        mode, id_ = entry
        if entry in in_parents or self.tree_bytes > self.max_bytes:
            return
        self.paths += 1
        if depth > MAX_TREE_DEPTH or self.paths > MAX_PATHS_PER_REVISION:
            raise Refused(
                f"it nests over {MAX_TREE_DEPTH} folders deep or changes over"
                f" {MAX_PATHS_PER_REVISION} paths; split or flatten it"
            )
        if mode == trees.FOLDER_MODE:
            if id_ not in self.trees:
                self.trees.add(id_)
                self.tree_bytes += self.objects.header(id_.hex())[1]
            if self.tree_bytes <= self.max_bytes:
                self._add_children(id_.hex(), in_parents, depth)
        elif mode != trees.SUBMODULE_MODE and id_ not in self.blobs:
            kind, self.blobs[id_] = self.objects.header(id_.hex())
            if kind != BLOB:
                raise Refused(f"the object {id_.hex()} is not of the kind that its tree says")

    def _add_children(self, id_: str, in_parents: list[Entry], depth: int) -> None:
        raw = self.objects.read(id_, TREE)
        tree = trees.parse_tree(raw)
        if trees.encode_tree(tree) != raw:
            raise Refused(f"the tree {id_} is malformed; make the commit with Git")
        befores = [trees.children(self.objects, parent) for parent in in_parents]
        for name, child in sorted(tree.items() - (befores[0].items() if befores else ())):
            trees.require_safe_name(name, child[0])
            self.add(child, [before[name] for before in befores if name in before], depth + 1)
