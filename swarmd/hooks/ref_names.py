"""Branch and tag names that could be mistaken for swarmd's refs, or for one another."""

import re
from collections.abc import Callable

# Git tries refs/NAME, refs/tags/NAME, refs/heads/NAME and refs/remotes/NAME in turn, and some
# file systems ignore letter case.
_RESERVED_FOLDERS = {"swarm", "proposals", "refs", "heads", "tags", "remotes", "origin"}


def why_not_branch(name: str, protected: str) -> str | None:
    folded, protected = name.casefold(), protected.casefold()
    if folded.partition("/")[0] in _RESERVED_FOLDERS:
        return f"{name.partition('/')[0]!r} is reserved; choose another name"
    if f"{folded}/".startswith(f"{protected}/") or protected.startswith(f"{folded}/"):
        return f"it collides with {protected}; choose another name"
    if re.fullmatch(
        rf"head|[0-9a-f]{{40}}|[^/]+/swarm/ledger|upstream/{re.escape(protected)}", folded
    ):
        return "Git could take it for another ref; choose another name"
    return None


def why_not_tag(name: str, protected: str, is_branch: Callable[[str], bool]) -> str | None:
    """A tag `REMOTE/BRANCH` would shadow that branch in every clone with such a remote."""
    after_remote = name.partition("/")[2]
    for branch in (name, after_remote):
        if branch and (branch.casefold() == protected.casefold() or is_branch(branch)):
            return f"it would shadow the branch {branch}; choose another name"
    return why_not_branch(name, protected)
