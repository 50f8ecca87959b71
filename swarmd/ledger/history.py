"""Reading commits and trees into the facts that the rules take."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pygit2

from swarmd.consensus.facts import History, NewCommit, Revision
from swarmd.consensus.reputation import NOTHING, Earned
from swarmd.consensus.state import Author, State
from swarmd.ledger import trees
from swarmd.ledger.commits import Commit
from swarmd.ledger.objects import BLOB, EMPTY_TREE, TREE, Objects
from swarmd.ledger.trees import Entry
from swarmd.schema import limits
from swarmd.schema.config import FOLDER, Config
from swarmd.schema.errors import Refused
from swarmd.schema.statements import Signer, paragraphs
from swarmd.schema.values import printable

NAME_TRAILER = "Proposal: "


def read_history(objects: Objects, head: str) -> History:
    commits = {commit.id: commit for commit in _parents_first(objects.commit, head)}
    chain = [head]
    while parents := commits[chain[-1]].parents:
        chain.append(parents[0])
    chain.reverse()

    heights = {id_: height for height, id_ in enumerate(chain)}
    # Git matches a mailmap in any letter case; libgit2 does not.
    text = trees.read_file(objects, commits[head].tree, ".mailmap") or b""
    mailmap = pygit2.Mailmap.from_buffer(
        text.decode("utf-8-sig", "replace").lower().replace("\0", "")
    )
    earned: dict[str, Earned] = {}
    people: dict[str, str] = {}
    for commit in commits.values():
        heights.setdefault(commit.id, max((heights[id_] for id_ in commit.parents), default=-1))
        name, email, time = commit.author()
        name, email = (part.lower().replace("\0", "") for part in (name, email))
        person = mailmap.resolve(name, email)[1]
        people.setdefault(email, person)
        people[person] = person
        if _is_work(commit, commits.__getitem__):
            earned[person] = earned.get(person, NOTHING) + Earned(commits=1, since=time)
    authors = {email: Author(who, earned[who]) for email, who in people.items() if who in earned}
    return History(chain, heights, authors, read_config(objects, commits[head].tree))


def read_revision(objects: Objects, state: State, tip: str) -> Revision:
    caps = state.config.policy.limits
    signer = bounded_commit(objects, tip, limits.MAX_COMMIT_BYTES).signer()
    if tip in state.heights:
        raise Refused(f"its tip is already on {state.position.branch}; commit a change first")
    new = list(_unlanded(objects, state, tip, caps.max_commits))
    if new[-1][1] < 0:
        raise Refused(f"it does not descend from {state.position.branch}; rebase it")
    base = state.chain[str(new[-1][1])]
    meter = _Meter(objects, caps.max_bytes)
    for commit, _ in new:
        meter.add_commit(commit)
    commit = new[-1][0]
    return Revision(
        base=base,
        tip=signer,
        title=title_of(commit),
        declared_name=declared_name(commit),
        commits=frozenset(commit.id for commit, _ in new),
        size_bytes=meter.size_bytes,
        changes_config=changes_config(objects, objects.commit(base).tree, commit.tree),
    )


def read_new_commits(objects: Objects, state: State, tip: str) -> list[NewCommit]:
    """What landing `tip` brings to the protected branch."""
    return [
        NewCommit(commit.id, height, signer_if_any(commit), _is_work(commit, objects.commit))
        for commit, height in _unlanded(objects, state, tip)
    ]


def read_config(objects: Objects, tree: str) -> Config:
    # Only a change of configuration needs the TOML parser, so other commands start without it.
    from swarmd.schema.config_files import parse_config

    files = {}
    for path, _, entry in trees.changes(objects, None, trees.find(objects, tree, FOLDER)):
        is_tasks = path.endswith(".jsonl")
        if entry is None or not (is_tasks or path.lower().endswith(".toml")):
            continue
        if entry[0] not in trees.FILE_MODES:
            raise Refused(f"{FOLDER}/{path} must be a plain file")
        limit = limits.MAX_SUITE_BYTES if is_tasks else limits.MAX_CONFIG_FILE_BYTES
        if objects.header(entry[1].hex())[1] > limit:
            raise Refused(f"{FOLDER}/{path} is over the limit of {limit} bytes")
        files[f"{FOLDER}/{path}"] = objects.read(entry[1].hex(), BLOB)
    return parse_config(files)


def changes_config(objects: Objects, old: str, new: str) -> bool:
    """`.SWARM` counts too: many file systems would check it out as `.swarm`."""
    names = trees.differing_names(*(trees.children(objects, trees.folder(t)) for t in (old, new)))
    return any(trees.show_path(name).casefold() == FOLDER for name in names)


def bounded_commit(objects: Objects, id_: str, max_bytes: int) -> Commit:
    if objects.header(id_)[1] > max_bytes:
        raise Refused(f"the commit {id_} is over the limit of {max_bytes} bytes; shorten it")
    return objects.commit(id_)


def signer_if_any(commit: Commit) -> Signer | None:
    with suppress(Refused):
        return commit.signer()
    return None


def title_of(commit: Commit) -> str:
    return printable(paragraphs(commit.message)[0].partition("\n")[0])[: limits.MAX_TITLE_CHARS]


def declared_name(commit: Commit) -> str | None:
    last = "".join(paragraphs(commit.message)[1:][-1:]).split("\n")
    names = [line.removeprefix(NAME_TRAILER) for line in last if line.startswith(NAME_TRAILER)]
    return ", ".join(dict.fromkeys(name.strip() for name in names)) or None


def _is_work(commit: Commit, read: Callable[[str], Commit]) -> bool:
    if len(commit.parents) > 1:
        return False
    return commit.tree != (read(commit.parents[0]).tree if commit.parents else EMPTY_TREE)


def _parents_first(
    read: Callable[[str], Commit], tip: str, stop: Callable[[str], bool] = lambda _: False
) -> Iterator[Commit]:
    """Walk by parent links alone, since dates may lie."""
    seen: set[str] = set()
    stack: list[str | Commit] = [tip]
    while stack:
        top = stack.pop()
        if isinstance(top, Commit):
            yield top
        elif top not in seen and not stop(top):
            seen.add(top)
            commit = read(top)
            stack += (commit, *commit.parents)


def _unlanded(
    objects: Objects, state: State, tip: str, max_commits: int | None = None
) -> Iterator[tuple[Commit, int]]:
    """The commits not on the protected branch, each with the height of its base."""
    count = 0

    def read(id_: str) -> Commit:
        nonlocal count
        count += 1
        if max_commits is not None and count > max_commits:
            raise Refused(f"it adds over {max_commits} commits (limits.max_commits); squash some")
        commit = bounded_commit(objects, id_, limits.MAX_COMMIT_BYTES)
        if not commit.parents:
            branch = state.position.branch
            raise Refused(f"it holds the root commit {id_}; rebase it onto {branch}")
        return commit

    heights: dict[str, int] = {}
    for commit in _parents_first(read, tip, state.heights.__contains__):
        known = (heights[id_] if id_ in heights else state.heights[id_] for id_ in commit.parents)
        heights[commit.id] = max(known)
        yield commit, heights[commit.id]


class _Meter:
    """Adds up what commits bring that their parents lack, and checks each new tree's form."""

    def __init__(self, objects: Objects, max_bytes: int) -> None:
        self.objects, self.max_bytes = objects, max_bytes
        self.size_bytes = self.paths = 0
        self.counted: set[bytes] = set()

    def add_commit(self, commit: Commit) -> None:
        self.size_bytes += len(commit.headers) + len(commit.body)
        parents = [trees.folder(self.objects.commit(id_).tree) for id_ in commit.parents]
        self._add(trees.folder(commit.tree), parents, 0)

    def _add(self, entry: Entry, in_parents: list[Entry], depth: int) -> None:
        mode, id_ = entry
        if entry in in_parents or self.size_bytes > self.max_bytes:
            return
        self.paths += 1
        if depth > limits.MAX_TREE_DEPTH or self.paths > limits.MAX_PATHS_PER_REVISION:
            raise Refused(
                f"it nests over {limits.MAX_TREE_DEPTH} folders deep or changes over"
                f" {limits.MAX_PATHS_PER_REVISION} paths; split or flatten it"
            )
        if mode != trees.SUBMODULE_MODE and id_ not in self.counted:
            self.counted.add(id_)
            kind, size = self.objects.header(id_.hex())
            if kind != (TREE if mode == trees.FOLDER_MODE else BLOB):
                raise Refused(f"the object {id_.hex()} is not of the kind that its tree says")
            self.size_bytes += size
        if mode != trees.FOLDER_MODE or self.size_bytes > self.max_bytes:
            return
        raw = self.objects.read(id_.hex(), TREE)
        tree = trees.parse_tree(raw)
        if trees.encode_tree(tree) != raw:
            raise Refused(f"the tree {id_.hex()} is malformed; make the commit with Git")
        befores = [trees.children(self.objects, parent) for parent in in_parents]
        for name, child in sorted(tree.items() - (befores[0].items() if befores else ())):
            trees.require_safe_name(name)
            self._add(child, [before[name] for before in befores if name in before], depth + 1)
