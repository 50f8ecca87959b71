"""Reading a proposal's tip into the facts that the rules take."""

from itertools import islice

from swarmd.consensus.facts import Revision
from swarmd.consensus.scope import Change
from swarmd.consensus.state import State
from swarmd.ledger import history, trailers, trees
from swarmd.ledger.meter import added_bytes
from swarmd.ledger.objects import Objects
from swarmd.ledger.trees import Difference
from swarmd.ledger.undoing import undone
from swarmd.schema import limits
from swarmd.schema.config import MEMBERS_PATH
from swarmd.schema.errors import Refused


def read_revision(objects: Objects, state: State, tip: str) -> Revision:
    caps = state.config.policy.limits
    signer = history.bounded_commit(objects, tip, limits.MAX_COMMIT_BYTES).signer()
    if tip in state.places:
        raise Refused(f"its tip is already on {state.position.branch}; commit a change first")
    base, commits = history.base_and_commits(objects, state, tip, caps.max_commits)
    commit, base_tree = commits[-1], objects.commit(base).tree
    size_bytes = added_bytes(objects, base_tree, commits, caps.max_bytes)
    if size_bytes > caps.max_bytes:
        raise Refused(f"it adds over {caps.max_bytes} bytes (limits.max_bytes)")

    differences, removed_folders = _differences(objects, base_tree, commit.tree)
    edits, declared = undone(objects, state, differences), trailers.declared_reverts(commits)
    reverted_heights = {place.landed for id_ in declared if (place := state.places.get(id_))}
    return Revision(
        base=base,
        tip=signer,
        title=history.title_of(commit),
        declares=trailers.declarations(commit),
        commits=frozenset(commit.id for commit in commits),
        change=Change(
            paths=tuple(map(trees.rule_path, differences)),
            removed_folders=tuple(removed_folders),
            removed_members=_removed_members(differences),
            commits=len(commits),
            size_bytes=size_bytes,
        ),
        undone=frozenset(edit.proposal for edit in edits),
        reverts=frozenset(declared | {e.proposal for e in edits if e.height in reverted_heights}),
    )


def _differences(objects: Objects, old: str, new: str) -> tuple[list[Difference], list[str]]:
    removed_folders: list[str] = []
    found = trees.changes(objects, trees.folder(old), trees.folder(new), removed_folders)
    differences = list(islice(found, limits.MAX_PATHS_PER_REVISION + 1))
    longest = max((len(path) for path, _, _ in differences), default=0)
    if len(differences) > limits.MAX_PATHS_PER_REVISION or longest > limits.MAX_PATH_CHARS:
        raise Refused(
            f"it changes over {limits.MAX_PATHS_PER_REVISION} paths, or one of over"
            f" {limits.MAX_PATH_CHARS} characters; split or shorten it"
        )
    return differences, removed_folders


def _removed_members(differences: list[Difference]) -> tuple[str, ...]:
    """Empty unless that is all that they do."""
    if not all(
        new is None and path.startswith(MEMBERS_PATH) and path.endswith(".toml")
        for path, _, new in differences
    ):
        return ()
    return tuple(path[len(MEMBERS_PATH) : -len(".toml")] for path, _, _ in differences)
