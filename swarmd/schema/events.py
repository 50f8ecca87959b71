"""Events: the lines of a ledger entry.

Each line is a plain sentence and the machine's record at once, so what `git log` shows is what
`verify` checks. The sentences are part of the ledger's format: rewording one needs a new version.
"""

import re
from functools import cache
from typing import ClassVar

from msgspec import Struct, structs

from swarmd.schema.errors import BadLedger

FORMAT_VERSION = 1


class Event(Struct, frozen=True, tag=str.lower, tag_field="event"):
    """`sentence` opens with what a subject line needs; the details follow a comma."""

    sentence: ClassVar[str]

    def __str__(self) -> str:
        return self.sentence.format_map(structs.asdict(self))

    def headline(self) -> str:
        return str(self).partition(", ")[0]


class Founded(Event, frozen=True):
    sentence = "founded the swarm on {branch}, commit {commit}"
    branch: str
    commit: str


class Proposed(Event, frozen=True):
    sentence = "{proposer} proposed {proposal}, revision {base}..{commit}"
    proposer: str
    proposal: str
    base: str
    commit: str


class Said(Event, frozen=True):
    """An event that records the statement `commit`."""

    commit: str


class Voted(Said, frozen=True):
    sentence = "{voter} voted {vote} on {proposal}, weight {weight}, statement {commit}"
    voter: str
    vote: str
    proposal: str
    weight: str


class Equivocated(Said, frozen=True):
    sentence = "{voter} voted both ways on {proposal}, counted as reject, statement {commit}"
    voter: str
    proposal: str


class Withdrew(Said, frozen=True):
    sentence = "{proposer} withdrew {proposal}, statement {commit}"
    proposer: str
    proposal: str


class Scored(Said, frozen=True):
    sentence = "{signer} scored {agent} {fitness}, record {record}, statement {commit}"
    signer: str
    agent: str
    fitness: str
    record: str


class Trained(Said, frozen=True):
    sentence = "training {job} of {agent}: {outcome}, statement {commit}"
    job: str
    agent: str
    outcome: str


class Merged(Event, frozen=True):
    sentence = "merged {proposal} with {approve_weight} of {total_weight}, commit {commit}"
    proposal: str
    approve_weight: str
    total_weight: str
    commit: str


class Closed(Event, frozen=True):
    sentence = "closed {proposal} as {state}, revision {revision}"
    proposal: str
    state: str
    revision: str


class Gated(Event, frozen=True):
    sentence = (
        "{agent} {verdict} the gate, mean {mean} against {f_threshold},"
        " min {min} against {f_floor}, phi {phi} against {phi_threshold}, records {records}"
    )
    agent: str
    verdict: str
    mean: str
    f_threshold: str
    min: str
    f_floor: str
    phi: str
    phi_threshold: str
    records: str


# From the most notable to the least: an entry's subject tells its most notable event.
KINDS: tuple[type[Event], ...] = (
    Founded, Merged, Closed, Trained, Gated, Withdrew, Equivocated, Proposed, Voted, Scored,
)  # fmt: skip


@cache
def _pattern(kind: type[Event]) -> re.Pattern[str]:
    def field(found: re.Match[str]) -> str:
        return f"(?P<{found[1]}>{'[0-9a-f]{40}' if found[1] in ('base', 'commit') else '[^ ]+'})"

    return re.compile(re.sub(r"\\\{(\w+)\\\}", field, re.escape(kind.sentence)))


def parse_event(line: str) -> Event:
    for kind in reversed(KINDS):
        if found := _pattern(kind).fullmatch(line):
            return kind(**found.groupdict())
    raise BadLedger(f"{line[:200]!r} is not an event")
