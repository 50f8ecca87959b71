"""Walking commits: the history that a swarm was founded on, and what a tip adds to it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import pygit2

from swarmd.consensus.facts import History, ImportedWork, NewCommit
from swarmd.consensus.reputation import NOTHING, Earned
from swarmd.consensus.state import Author, Place, State
from swarmd.ledger import trees
from swarmd.ledger.commits import Commit
from swarmd.ledger.config_tree import read_config
from swarmd.ledger.objects import EMPTY_TREE, Objects
from swarmd.schema import limits
from swarmd.schema.errors import Refused
from swarmd.schema.statements import Signer, paragraphs
from swarmd.schema.values import printable


def ancestry(objects: Objects, head: str) -> Iterator[Commit]:
    """Parents before their children."""
    return _parents_first(objects.commit, head)


def read_history(objects: Objects, head: str) -> History:
    commits = {commit.id: commit for commit in ancestry(objects, head)}
    chain = [head]
    while parents := commits[chain[-1]].parents:
        chain.append(parents[0])
    chain.reverse()

    people, work = _authorship(objects, commits, head)
    earned: dict[str, Earned] = {}
    for person, time, _ in work:
        earned[person] = earned.get(person, NOTHING) + Earned(commits=1, since=time)
    authors = {email: Author(who, earned[who]) for email, who in people.items() if who in earned}
    return History(
        chain, _places(chain, commits.values()), authors, read_config(objects, commits[head].tree)
    )


class Past:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def paths(self, commit: str) -> Iterator[str]:
        found = self._objects.commit(commit)
        before = self._objects.commit(found.parents[0]).tree if found.parents else EMPTY_TREE
        return map(trees.rule_path, trees.between(self._objects, before, found.tree))

    def imported(self, head: str) -> list[ImportedWork]:
        commits = {commit.id: commit for commit in ancestry(self._objects, head)}
        return _authorship(self._objects, commits, head)[1]


def base_and_commits(
    objects: Objects, state: State, tip: str, max_commits: int | None = None
) -> tuple[str, list[Commit]]:
    """The commits are those not on the protected branch, and end with the tip."""
    new = list(_unlanded(objects, state, tip, max_commits))
    if new[-1][1] < 0:
        raise Refused(f"it does not descend from {state.position.branch}; rebase it")
    return state.chain[str(new[-1][1])], [commit for commit, _ in new]


def read_new_commits(objects: Objects, state: State, tip: str) -> list[NewCommit]:
    """What landing `tip` brings to the protected branch."""
    return [
        NewCommit(commit.id, height, signer_if_any(commit), _is_work(commit, objects.commit))
        for commit, height in _unlanded(objects, state, tip)
    ]


def landed_since_base(objects: Objects, state: State, tip: str) -> list[str]:
    """The commits that `tip` builds on which reached the protected branch after its base."""
    base, commits = base_and_commits(objects, state, tip)
    places = {id_: state.places.get(id_) for commit in commits for id_ in commit.parents}
    since = state.places[base].landed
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


def _authorship(
    objects: Objects, commits: dict[str, Commit], head: str
) -> tuple[dict[str, str], list[ImportedWork]]:
    """The person behind each email address, and behind each commit that is work."""
    # Git matches a mailmap in any letter case; libgit2 does not.
    text = trees.read_file(objects, commits[head].tree, ".mailmap") or b""
    mailmap = pygit2.Mailmap.from_buffer(
        text.decode("utf-8-sig", "replace").lower().replace("\0", "")
    )
    people: dict[str, str] = {}
    work = []
    for commit in commits.values():
        name, email, time = commit.author()
        name, email = (part.lower().replace("\0", "") for part in (name, email))
        person = mailmap.resolve(name, email)[1]
        people.setdefault(email, person)
        people[person] = person
        if _is_work(commit, commits.__getitem__):
            work.append(ImportedWork(person, time, commit.id))
    return people, work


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
