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
_IDS = ("base", "commit", "tip")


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


class Retried(Said, frozen=True):
    sentence = "{signer} retried {proposal}, statement {commit}"
    signer: str
    proposal: str


class Checked(Said, frozen=True):
    sentence = "{signer} checked {check}: {result}, tree {tree}, statement {commit}"
    signer: str
    check: str
    result: str
    tree: str


class Paused(Said, frozen=True):
    sentence = "{signer} paused landing, statement {commit}"
    signer: str


class Resumed(Said, frozen=True):
    sentence = "{signer} resumed landing, statement {commit}"
    signer: str


class Revoked(Said, frozen=True):
    sentence = "{signer} revoked a key, statement {commit}"
    signer: str


class Endorsed(Said, frozen=True):
    sentence = "{signer} named a new node key, statement {commit}"
    signer: str


class Replaced(Event, frozen=True):
    sentence = "the members replaced the key of {node}, now ssh-ed25519 {key}"
    node: str
    key: str


class Rivalled(Event, frozen=True):
    sentence = "{proposal} has rivals, {rivals}"
    proposal: str
    rivals: str


class Compared(Event, frozen=True):
    sentence = (
        "{winner} beat {loser}, score {score} against {loser_score},"
        " coverage {coverage} against {loser_coverage}, quality {quality} against {loser_quality},"
        " reputation {reputation} against {loser_reputation}"
    )
    winner: str
    loser: str
    score: str
    coverage: str
    quality: str
    reputation: str
    loser_score: str
    loser_coverage: str
    loser_quality: str
    loser_reputation: str


class Filed(Event, frozen=True):
    sentence = "filed {proposal} as {outcome}, question {tip}, commit {commit}"
    proposal: str
    outcome: str
    tip: str
    commit: str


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
    Founded, Replaced, Paused, Resumed, Merged, Closed, Filed, Trained, Gated, Revoked, Withdrew,
    Retried, Equivocated, Checked, Compared, Rivalled, Endorsed, Proposed, Voted, Scored,
)  # fmt: skip


@cache
def _pattern(kind: type[Event]) -> re.Pattern[str]:
    def field(found: re.Match[str]) -> str:
        return f"(?P<{found[1]}>{'[0-9a-f]{40}' if found[1] in _IDS else '[^ ]+'})"

    return re.compile(re.sub(r"\\\{(\w+)\\\}", field, re.escape(kind.sentence)))


def parse_event(line: str) -> Event:
    for kind in reversed(KINDS):
        if found := _pattern(kind).fullmatch(line):
            return kind(**found.groupdict())
    raise BadLedger(f"{line[:200]!r} is not an event")
