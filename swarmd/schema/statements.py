"""Statements: the commit messages in which members and nodes say one thing each."""

import re
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_PROBE_TASKS
from swarmd.schema.policy import parse_node_key
from swarmd.schema.values import Count, Name, Positive, is_score

Choice = Literal["approve", "reject", "abstain"]
Outcome = Literal["started", "failed", "cancelled", "gain", "no-gain"]
Result = Literal["pass", "fail"]
NONE = "none"

_Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")]
_Revision = Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\.\.[0-9a-f]{40}\Z")]
_Hash = Annotated[str, Meta(pattern=r"\A(none|[0-9a-f]{64})\Z")]
_Tasks = Annotated[int, Meta(ge=0, le=10**6)]


def _field_name(attribute: str) -> str:
    return attribute.title().replace("_", "-")


def _require_scores(**fields: str | None) -> None:
    for what, value in fields.items():
        if value is not None and not is_score(value):
            raise ValueError(f"{what} must be a plain decimal from 0 to 1, not {value!r}")


class _Fields(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, rename=_field_name
):
    genesis: _Id


class Vote(_Fields, frozen=True):
    proposal: Name
    revision: _Revision
    vote: Choice

    def subject(self) -> str:
        return f"{self.vote} {self.proposal}"

    def may_replace(self, earlier: object) -> bool:
        return (
            isinstance(earlier, Vote) and msgspec.structs.replace(earlier, vote=self.vote) == self
        )


class Withdrawal(_Fields, frozen=True):
    proposal: Name
    revision: _Revision
    withdraw: Literal["yes"]

    def subject(self) -> str:
        return f"withdraw {self.proposal}"


class Retry(_Fields, frozen=True):
    proposal: Name
    revision: _Revision
    retry: Positive

    def subject(self) -> str:
        return f"retry {self.proposal}"


class CheckResult(_Fields, frozen=True):
    """Its free text is the log. A failure that has closed a proposal ends the attempt."""

    check: Name
    tree: _Id
    result: Result
    attempt: Positive = 1
    coverage: str | None = None
    quality: str | None = None

    def __post_init__(self) -> None:
        _require_scores(Coverage=self.coverage, Quality=self.quality)

    def subject(self) -> str:
        return f"{self.check}: {self.result}"


class Pause(_Fields, frozen=True):
    """Pauses are numbered, so that a withheld statement can neither start nor end a later one."""

    pause: Positive

    def subject(self) -> str:
        return "pause"


class Resumption(_Fields, frozen=True):
    resume: Positive

    def subject(self) -> str:
        return "resume"


class Revocation(_Fields, frozen=True):
    revoke: Literal["yes"]

    def subject(self) -> str:
        return "revoke this key"


class Succession(_Fields, frozen=True):
    node_key: str
    entry: _Id

    def __post_init__(self) -> None:
        if parse_node_key(self.node_key) != self.node_key:
            raise ValueError("Node-Key must be the key's type and text alone, with no comment")

    def subject(self) -> str:
        return "replace the node's key"


class Fitness(_Fields, frozen=True):
    agent: Name
    swarm: Name
    record: Positive
    fitness: str
    model: _Hash
    prompt: _Hash
    adapter: _Hash
    suite: _Hash
    engine: str | None = None
    task_microseconds: Count | None = None
    entropy: str | None = None
    overlong: _Tasks = 0
    probe: Annotated[str, Meta(pattern=r"\A[01]+\Z", max_length=MAX_PROBE_TASKS)] | None = None

    def __post_init__(self) -> None:
        _require_scores(Fitness=self.fitness, Entropy=self.entropy)

    def subject(self) -> str:
        return f"score {self.agent} {self.fitness}"


class TrainingReport(_Fields, frozen=True):
    """A finished job counts its held-out tasks: right before, newly right and newly wrong."""

    agent: Name
    job: Positive
    start: Positive  # counts the job's retries from 1, which tells their reports apart
    training: Outcome
    adapter: _Hash = NONE
    tasks: _Tasks = 0
    before: _Tasks = 0
    wins: _Tasks = 0
    losses: _Tasks = 0

    def __post_init__(self) -> None:
        if self.losses > self.before or self.before + self.wins > self.tasks:
            raise ValueError("Before, Wins and Losses do not fit within Tasks")

    def subject(self) -> str:
        return f"training {self.job} of {self.agent}: {self.training}"


Statement = (
    Vote
    | Withdrawal
    | Retry
    | CheckResult
    | Pause
    | Resumption
    | Revocation
    | Succession
    | Fitness
    | TrainingReport
)

_KINDS: dict[str, type[Statement]] = {
    "Vote": Vote,
    "Withdraw": Withdrawal,
    "Retry": Retry,
    "Check": CheckResult,
    "Pause": Pause,
    "Resume": Resumption,
    "Revoke": Revocation,
    "Node-Key": Succession,
    "Fitness": Fitness,
    "Training": TrainingReport,
}

_COUNTS = {
    _field_name(attribute)
    for kind in _KINDS.values()
    for attribute, shape in kind.__annotations__.items()
    if shape in (Positive, _Tasks, Count | None)
}


class Signer(NamedTuple):
    """A checked signature. `identity` is the same for every encoding of it."""

    commit: str
    key: str
    identity: str


def paragraphs(message: str) -> list[str]:
    return re.split(r"\n{2,}", message.replace("\r\n", "\n").strip("\n"))


def reason_in(message: str) -> str:
    return "\n\n".join(paragraphs(message)[1:-1])


def format_statement(statement: Statement, reason: str = "") -> str:
    fields = "\n".join(f"{key}: {value}" for key, value in msgspec.to_builtins(statement).items())
    return "\n\n".join(filter(None, (statement.subject(), reason.strip(), fields))) + "\n"


def parse_statement(message: str) -> Statement:
    fields: dict[str, str | int] = {}
    for line in paragraphs(message)[-1].split("\n"):
        key, separator, value = line.partition(": ")
        if not separator:
            raise Refused(f"the last paragraph must hold only `Field: value` lines, not {line!r}")
        if key in fields:
            raise Refused(f"the field {key!r} stands twice; give each field once")
        is_count = key in _COUNTS and re.fullmatch("0|[1-9][0-9]{0,12}", value)
        fields[key] = int(value) if is_count else value
    kinds = [kind for key, kind in _KINDS.items() if key in fields]
    if len(kinds) != 1:
        raise Refused(f"the last paragraph must hold exactly one of the fields {', '.join(_KINDS)}")
    try:
        return msgspec.convert(fields, kinds[0])
    except msgspec.ValidationError as error:
        raise Refused(f"its fields are wrong: {str(error).replace('`$.', '`')}") from None
