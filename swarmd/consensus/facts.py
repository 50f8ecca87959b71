"""What the rules need to know of Git. The ledger layer reads it; the rules never touch Git."""

from typing import NamedTuple

from swarmd.consensus.state import Author, Place
from swarmd.schema.config import Config
from swarmd.schema.statements import Signer


class History(NamedTuple):
    """The protected branch as the genesis finds it."""

    chain: list[str]  # oldest first
    places: dict[str, Place]
    authors: dict[str, Author]
    config: Config


class NewCommit(NamedTuple):
    id: str
    base_height: int
    signer: Signer | None
    is_work: bool  # neither empty nor a merge


class Revision(NamedTuple):
    base: str
    tip: Signer
    title: str
    declared_name: str | None  # the tip's `Proposal:` trailer
    commits: frozenset[str]
    size_bytes: int
    changes_config: bool


class Landing(NamedTuple):
    merge: Signer
    commits: list[NewCommit]
    config: Config | None  # None where the merge leaves `.swarm/` alone
