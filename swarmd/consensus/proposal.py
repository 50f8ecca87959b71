"""A revision as the ledger knows it, from its opening to its outcome."""

from typing import Literal

from msgspec import Struct

from swarmd.consensus.ballots import Ballot
from swarmd.consensus.checks import Report
from swarmd.consensus.scope import Scope
from swarmd.consensus.tally import Tally
from swarmd.schema.events import Compared
from swarmd.schema.values import Weight

Ending = Literal["merged", "rejected", "conflicted", "failed", "expired", "withdrawn", "superseded"]
ProposalState = Literal["open", "queued"] | Ending
UNDECIDED = ("open", "queued")


class Standing(Struct, frozen=True):
    tallies: tuple[Tally, ...] = ()
    vetoes: tuple[str, ...] = ()
    unmet: tuple[str, ...] = ()  # why it does not pass, whatever the tallies
    eviction: Tally | None = None

    @property
    def evicts(self) -> bool:
        """Whether it passes as an eviction, which ignores every other rule."""
        return self.eviction is not None and self.eviction.passes

    @property
    def passes(self) -> bool:
        met = not (self.vetoes or self.unmet) and all(tally.passes for tally in self.tallies)
        return met or self.evicts

    @property
    def can_pass(self) -> bool:
        possible = not self.vetoes and all(tally.can_pass for tally in self.tallies)
        return possible or (self.eviction is not None and self.eviction.can_pass)


class Proposal(Struct, frozen=True, omit_defaults=True):
    name: str
    proposer: str
    key: str
    base: str
    tip: str
    title: str
    opened: int
    deadline: int
    state: ProposalState = "open"
    cause: str | None = None

    scope: Scope = Scope()
    needs_own_vote: bool = False
    own_conditions: tuple[str, ...] = ()  # those that the others could not meet without it
    weights: dict[str, Weight] = {}  # of all who may vote on it
    ballots: dict[str, Ballot] = {}
    standing: Standing = Standing()

    is_question: bool = False
    topic: str | None = None
    reverts: tuple[str, ...] = ()  # the landings that it undoes and declares
    undoes: tuple[str, ...] = ()  # and those that it does not declare
    alternative_to: str | None = None
    contest: str | None = None  # shared by alternatives: the first tip of the first of them

    passed: int | None = None  # when, unless it has ceased to
    rivals: dict[str, str] = {}  # their tips, by name
    lost: Compared | None = None
    retries: int = 0
    reports: tuple[Report, ...] = ()  # of the checks that it landed or failed on
    merge: str | None = None
    filed: tuple[str, str] | None = None  # a question's file, and the commit that added it

    @property
    def revision(self) -> str:
        return f"{self.base}..{self.tip}"

    @property
    def undecided(self) -> bool:
        return self.state in UNDECIDED

    @property
    def failed_a_check(self) -> bool:
        return self.state == "failed" and bool(self.reports)

    @property
    def tally(self) -> Tally:
        """The one that tells most: the first that is short, else the first."""
        tallies, eviction = self.standing.tallies, self.standing.eviction
        short = next((tally for tally in tallies if not tally.passes), None)
        return eviction if short and eviction and eviction.passes else short or tallies[0]

    @property
    def is_urgent(self) -> bool:
        """Whether it goes ahead of the queue, as it may be what mends the queue."""
        return self.standing.evicts or (self.scope.only_governs and not self.scope.checks)

    @property
    def checks(self) -> tuple[str, ...]:
        return () if self.standing.evicts else self.scope.checks
