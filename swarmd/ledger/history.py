"""Reading commits and trees into the facts that the rules take."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import pygit2

from swarmd.consensus.facts import History, NewCommit, Revision
from swarmd.consensus.reputation import NOTHING, Earned
from swarmd.consensus.state import Author, Place, State
from swarmd.ledger import trees
from swarmd.ledger.commits import Commit
from swarmd.ledger.config_tree import changes_config, read_config
from swarmd.ledger.meter import added_bytes
from swarmd.ledger.objects import EMPTY_TREE, Objects
from swarmd.schema import limits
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

    # Git matches a mailmap in any letter case; libgit2 does not.
    text = trees.read_file(objects, commits[head].tree, ".mailmap") or b""
    mailmap = pygit2.Mailmap.from_buffer(
        text.decode("utf-8-sig", "replace").lower().replace("\0", "")
    )
    earned: dict[str, Earned] = {}
    people: dict[str, str] = {}
    for commit in commits.values():
        name, email, time = commit.author()
        name, email = (part.lower().replace("\0", "") for part in (name, email))
        person = mailmap.resolve(name, email)[1]
        people.setdefault(email, person)
        people[person] = person
        if _is_work(commit, commits.__getitem__):
            earned[person] = earned.get(person, NOTHING) + Earned(commits=1, since=time)
    authors = {email: Author(who, earned[who]) for email, who in people.items() if who in earned}
    return History(
        chain, _places(chain, commits.values()), authors, read_config(objects, commits[head].tree)
    )


def read_revision(objects: Objects, state: State, tip: str) -> Revision:
    caps = state.config.policy.limits
    signer = bounded_commit(objects, tip, limits.MAX_COMMIT_BYTES).signer()
    if tip in state.places:
        raise Refused(f"its tip is already on {state.position.branch}; commit a change first")
    new = list(_unlanded(objects, state, tip, caps.max_commits))
    base, commits = _base(state, new), [commit for commit, _ in new]
    commit, base_tree = commits[-1], objects.commit(base).tree
    return Revision(
        base=base,
        tip=signer,
        title=title_of(commit),
        declared_name=declared_name(commit),
        commits=frozenset(commit.id for commit in commits),
        size_bytes=added_bytes(objects, base_tree, commits, caps.max_bytes),
        changes_config=changes_config(objects, base_tree, commit.tree),
    )


def read_new_commits(objects: Objects, state: State, tip: str) -> list[NewCommit]:
    """What landing `tip` brings to the protected branch."""
    return [
        NewCommit(commit.id, height, signer_if_any(commit), _is_work(commit, objects.commit))
        for commit, height in _unlanded(objects, state, tip)
    ]


def landed_since_base(objects: Objects, state: State, tip: str) -> list[str]:
    """The commits that `tip` builds on which reached the protected branch after its base."""
    new = list(_unlanded(objects, state, tip))
    places = {id_: state.places.get(id_) for commit, _ in new for id_ in commit.parents}
    since = state.places[_base(state, new)].landed
    return sorted(id_ for id_, place in places.items() if place and place.landed > since)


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


def _places(chain: list[str], parents_first: Iterable[Commit]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    height = 0
    for commit in parents_first:
        if commit.id == chain[height]:
            places[commit.id] = Place(height, height)
            height += 1
        else:
            base = max((places[id_].base for id_ in commit.parents), default=-1)
            places[commit.id] = Place(base, height)
    return places


def _is_work(commit: Commit, read: Callable[[str], Commit]) -> bool:
    if len(commit.parents) > 1:
        return False
    return commit.tree != (read(commit.parents[0]).tree if commit.parents else EMPTY_TREE)


def _parents_first(
    read: Callable[[str], Commit], tip: str, stop: Callable[[str], bool] = lambda _: False
) -> Iterator[Commit]:
    """Walk by parent links alone, since dates may lie. First parents come before the others."""
    seen: set[str] = set()
    stack: list[str | Commit] = [tip]
    while stack:
        top = stack.pop()
        if isinstance(top, Commit):
            yield top
        elif top not in seen and not stop(top):
            seen.add(top)
            commit = read(top)
            stack += (commit, *reversed(commit.parents))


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
    for commit in _parents_first(read, tip, state.places.__contains__):
        known = (
            heights[id_] if id_ in heights else state.places[id_].base for id_ in commit.parents
        )
        heights[commit.id] = max(known)
        yield commit, heights[commit.id]


def _base(state: State, new: list[tuple[Commit, int]]) -> str:
    if new[-1][1] < 0:
        raise Refused(f"it does not descend from {state.position.branch}; rebase it")
    return state.chain[str(new[-1][1])]
