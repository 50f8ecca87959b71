"""Everything that the ledger implies, as tables of immutable rows."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from swarmd.consensus.checks import Attempt, Checks
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.reputation import NOTHING, Earned, weight
from swarmd.consensus.scope import Change
from swarmd.registry.agents import Agent, Record, Registry
from swarmd.registry.lineage import Lineage, Milestone, Span
from swarmd.schema.config import Config
from swarmd.schema.tables import Rows, Table
from swarmd.schema.values import Weight

TreeEntry = tuple[bytes, bytes]  # the mode and the raw id

_ONLY = ""  # the key in a table of one row


class Paused(Struct, frozen=True):
    by: str
    statement: str


class Position(Struct, frozen=True):
    """Where the ledger and the protected branch stand."""

    genesis: str
    entry: str
    entries: int
    time: int
    branch: str
    head: str
    height: int
    founded_on: str
    decisions: int = 0
    next_deadline: int | None = None  # no undecided proposal expires sooner
    pauses: int = 0
    paused: tuple[Paused, ...] = ()  # one for each who has paused, oldest first

    @property
    def pause(self) -> Paused | None:
        return self.paused[-1] if self.paused else None


class Undecided(Struct, frozen=True, array_like=True):
    """The little of a proposal that is read across all of them."""

    tip: str
    deadline: int
    queued_in: int | None  # the number of the entry in which it passed


class Place(Struct, frozen=True, array_like=True):
    """A commit of the protected branch, by heights on that branch's first-parent chain."""

    base: int  # of its newest ancestor on the chain, itself included; -1 for none
    landed: int  # of the commit that brought it in


class Author(Struct, frozen=True, array_like=True):
    """An email address in the imported history. Aliases share a `person`."""

    person: str
    earned: Earned


class Reputations(Struct, frozen=True):
    """By name. The imported part is kept apart because it follows the members' present emails."""

    imported: dict[str, Earned] = {}
    signed: dict[str, Earned] = {}

    def of(self, name: str) -> Earned:
        imported, signed = self.imported.get(name), self.signed.get(name, NOTHING)
        return signed if imported is None else imported + signed


class Credit(Struct, frozen=True, array_like=True):
    """Who earned what by one landing, for topics that are defined later."""

    time: int
    proposer: str
    merge: str
    work: tuple[tuple[str, str], ...]  # each member with a commit that they signed


class TopicHistory(Struct, frozen=True):
    paths: tuple[str, ...]
    people: dict[str, Earned]  # of the imported history, as far as members have claimed them
    reputations: Reputations


class Edit(Struct, frozen=True, array_like=True):
    """What one landing did to one path."""

    proposal: str
    height: int
    time: int
    before: TreeEntry | None
    after: TreeEntry | None


class Contest(Struct, frozen=True):
    """Proposals that are alternatives to one another. At most one lands."""

    names: tuple[str, ...] = ()
    winner: str | None = None


class State:
    def __init__(self, rows: Callable[[str, Any], Rows[Any]] = lambda _name, _shape: {}) -> None:
        """`rows` gives the stored rows of a table, from its name and the type of its rows."""
        self.tables: dict[str, Table[Any]] = {}

        def table(name: str, shape: Any) -> Table[Any]:
            return self.tables.setdefault(name, Table(rows(name, shape)))

        self._position: Table[Position] = table("position", Position)
        self._config: Table[Config] = table("config", Config)
        self._reputations: Table[Reputations] = table("reputations", Reputations)
        self._agents: Table[Agent] = table("agents", Agent)
        self._windows: Table[tuple[Record, ...]] = table("windows", tuple[Record, ...])
        self._lineage = Lineage(table("spans", Span), table("milestones", Milestone))
        # The latest proposal under each name, and by tip the revisions that came before.
        self.earlier: Table[Proposal] = table("earlier", Proposal)
        self.proposals: Table[Proposal] = table("proposals", Proposal)
        self.undecided: Table[Undecided] = table("undecided", Undecided)
        self.undecided_tips: Table[str] = table("undecided_tips", str)  # names, by commit
        self.changes: Table[Change] = table("changes", Change)  # while it may still land
        self.contests: Table[Contest] = table("contests", Contest)
        self.unfiled: Table[str] = table("unfiled", str)  # questions that did not pass, by tip
        self._attempts: Table[dict[str, Attempt]] = table("attempts", dict[str, Attempt])
        self.edits: Table[tuple[Edit, ...]] = table("edits", tuple[Edit, ...])  # recent, by path
        self.credits: Table[Credit] = table("credits", Credit)
        self.topics: Table[TopicHistory] = table("topics", TopicHistory)
        self.open_counts: Table[int] = table("open_counts", int)
        self.authors: Table[Author] = table("authors", Author)
        # By identity: the proposal that recorded a tip, signed commits that landed, and
        # statements other than votes.
        self.tips: Table[str] = table("tips", str)
        self.landed: Table[bool] = table("landed", bool)
        self.heard: Table[bool] = table("heard", bool)
        # The protected branch: its first-parent chain by height, and all its commits by id.
        self.chain: Table[str] = table("chain", str)
        self.places: Table[Place] = table("places", Place)
        self.entry_numbers: Table[int] = table("entry_numbers", int)

    def fork(self) -> "State":
        """A state to try things on. This one stays as it is until it absorbs the fork."""
        return State(lambda name, _shape: self.tables[name])

    def absorb(self, fork: "State") -> None:
        for name, table in self.tables.items():
            table.changes.update(fork.tables[name].changes)

    @property
    def founded(self) -> bool:
        return _ONLY in self._position

    @property
    def position(self) -> Position:
        return self._position[_ONLY]

    @position.setter
    def position(self, position: Position) -> None:
        self._position[_ONLY] = position

    @property
    def config(self) -> Config:
        return self._config[_ONLY]

    @config.setter
    def config(self, config: Config) -> None:
        self._config[_ONLY] = config

    @property
    def reputations(self) -> Reputations:
        return self._reputations.get(_ONLY) or Reputations()

    @reputations.setter
    def reputations(self, reputations: Reputations) -> None:
        self._reputations[_ONLY] = reputations

    @property
    def registry(self) -> Registry:
        return Registry(self.config, self._agents, self._windows, self._lineage)

    @property
    def checks(self) -> Checks:
        return Checks(self.config, self._attempts)

    def reputations_on(self, topic: str | None) -> Reputations:
        """Overall where there is no topic, or the policy has dropped it."""
        history = self.topics.get(topic) if topic else None
        return history.reputations if history else self.reputations

    def weights(self, names: Iterable[str], topic: str | None = None) -> dict[str, Weight]:
        members, earned, now = (
            self.config.members,
            self.reputations_on(topic).of,
            self.position.time,
        )
        return {name: weight(members[name], earned(name), now) for name in names}

    def revision(self, name: str, tip: str) -> Proposal | None:
        latest = self.proposals.get(name)
        return latest if latest and latest.tip == tip else self.earlier.get(tip)

    def keep(self, proposal: Proposal) -> None:
        """Replace a revision's row, whether or not it is still the latest under its name."""
        if self.proposals[proposal.name].tip == proposal.tip:
            self.proposals[proposal.name] = proposal
        else:
            self.earlier[proposal.tip] = proposal

    def on_chain(self, commit: str) -> bool:
        """Whether the protected branch has ever stood at this commit."""
        place = self.places.get(commit)
        return place is not None and place.base == place.landed

    def queue(self) -> list[str]:
        """The proposals that have passed, in the order in which they did."""
        rows = self.undecided.items()
        return [name for _, name in sorted((r.queued_in, n) for n, r in rows if r.queued_in)]
