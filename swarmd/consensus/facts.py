"""What the rules need to know of Git. The ledger layer reads it; the rules never touch Git."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from swarmd.consensus.scope import Change
from swarmd.consensus.state import Author, Place, TreeEntry
from swarmd.schema.config import Config
from swarmd.schema.statements import Signer


class History(NamedTuple):
    """The protected branch as the genesis finds it."""

    chain: list[str]  # oldest first
    places: dict[str, Place]
    authors: dict[str, Author]
    config: Config


class ImportedWork(NamedTuple):
    person: str
    time: int | None
    commit: str


class Past(Protocol):
    """Facts about landed commits that are costly to read, and that only topics need."""

    def paths(self, commit: str) -> Iterable[str]:
        """Those that differ from its first parent."""

    def imported(self, head: str) -> Iterable[ImportedWork]: ...


class NewCommit(NamedTuple):
    id: str
    base_height: int
    signer: Signer | None
    is_work: bool  # neither empty nor a merge


class Declarations(NamedTuple):
    """What a tip's trailers say."""

    name: str | None = None
    alternative_to: str | None = None
    is_question: bool = False
    topic: str | None = None


class Revision(NamedTuple):
    base: str
    tip: Signer
    title: str
    declares: Declarations
    commits: frozenset[str]
    change: Change
    undone: frozenset[str]  # the recent landings that it takes back, in whole or in part
    reverts: frozenset[str]  # those that its commits say they revert


class Landing(NamedTuple):
    merge: Signer
    tree: str
    differences: list[tuple[str, TreeEntry | None, TreeEntry | None]]  # from the previous head
    commits: list[NewCommit]
    config: Config | None  # None where the merge leaves the configuration alone
    filed_as: str | None = None  # a question's file
