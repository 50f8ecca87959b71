"""`.swarm/policy.toml`: what a swarm may vote on about its own rules."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from swarmd.schema.limits import (
    MAX_CHECKS,
    MAX_CONDITION_CHARS,
    MAX_CONDITIONS,
    MAX_FITNESS_PLACES,
    MAX_RULES,
    MAX_TOPICS,
    MAX_VARIANTS,
    MAX_WINDOW,
)
from swarmd.schema.patterns import require_patterns
from swarmd.schema.values import (
    EXACT,
    NAME_RULE,
    Name,
    Positive,
    Sha256,
    is_name,
    parse_key,
    require_between,
    require_endpoint,
)

DAY_S = 86_400
NAMED_THRESHOLDS = ("any", "majority", "supermajority", "unanimous")

Paths = Annotated[
    tuple[Annotated[str, Meta(max_length=500)], ...], Meta(min_length=1, max_length=1000)
]
Who = Annotated[tuple[str, ...], Meta(min_length=1)]  # roles, and members as @NAME
Seconds = Annotated[int, Meta(ge=0, le=3650 * DAY_S)]
Command = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z", max_length=65_536)]
Method = Literal["lora", "qlora"]


def whole_seconds(days: Decimal) -> int:
    return int(EXACT.multiply(days, DAY_S))


def parse_node_key(line: str) -> str:
    key = parse_key(line)
    if not key.startswith("ssh-ed25519 "):
        raise ValueError("a node signs unattended, so its key must be a plain ssh-ed25519 key")
    return key


def _require_threshold(threshold: str) -> None:
    percent = re.fullmatch(r"([0-9]{1,3}(\.[0-9]{1,3})?)%", threshold)
    in_range = percent is not None and 0 < Decimal(percent[1]) <= 100
    if not in_range and threshold not in NAMED_THRESHOLDS:
        raise ValueError(
            f"threshold must be {', '.join(NAMED_THRESHOLDS)} or a percentage such as 75%,"
            f" not {threshold!r}"
        )


def _require_who(who: tuple[str, ...]) -> None:
    for name in who:
        if not is_name(name.removeprefix("@")):
            raise ValueError(f"{name!r} is neither a role nor @MEMBER: {NAME_RULE}")


def require_source(endpoint: str | None, base: str | None, base_sha256: str | None) -> None:
    if endpoint is not None:
        require_endpoint(endpoint)
    if (base is None) != (base_sha256 is None):
        raise ValueError(
            "training_base_model and training_base_sha256 go together;"
            " `swarmd agent add --training-base-model` writes both"
        )


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a configuration file. A misspelt key is an error, never a silent default."""


class Consensus(Settings, frozen=True):
    threshold: str = "supermajority"
    min_approvals: Positive | None = None
    min_open_seconds: Seconds = 0
    deadline_days: Decimal = Decimal(7)

    def __post_init__(self) -> None:
        _require_threshold(self.threshold)
        require_between(self.deadline_days, 3650, 3, "deadline_days")
        if self.deadline_days < Decimal("0.001"):
            raise ValueError("deadline_days must be above 0, or nothing could ever land")


class Rule(Settings, frozen=True):
    paths: Paths
    voters: Who = ("voter",)
    threshold: str | None = None
    min_approvals: Positive | None = None
    min_open_seconds: Seconds = 0

    def __post_init__(self) -> None:
        require_patterns(self.paths)
        _require_who(self.voters)
        if self.threshold is not None:
            _require_threshold(self.threshold)


class Condition(Settings, frozen=True):
    require: Annotated[str, Meta(max_length=MAX_CONDITION_CHARS)]
    message: Annotated[str, Meta(max_length=500)] | None = None
    paths: Paths | None = None

    def __post_init__(self) -> None:
        require_patterns(self.paths or ())

    def names(self) -> set[str]:
        """Each name that it quotes, as a role and as a member: those may vote under it."""
        quoted = re.findall(r"""(?<=['"])[a-z0-9._-]+(?=['"])""", self.require)
        return {*quoted, *(f"@{name}" for name in quoted)}


class Check(Settings, frozen=True):
    """One with no command is left to outside CI."""

    command: Command | None = None
    paths: Paths | None = None
    checkers: Who | None = None
    timeout_seconds: Annotated[int, Meta(ge=1, le=DAY_S)] = 600
    memory_mib: Annotated[int, Meta(ge=16, le=1024**2)] = 2048
    output_mib: Annotated[int, Meta(ge=1, le=1024)] = 16

    def __post_init__(self) -> None:
        require_patterns(self.paths or ())
        _require_who(self.checkers or ())


class Topic(Settings, frozen=True):
    paths: Paths

    def __post_init__(self) -> None:
        require_patterns(self.paths)


class Queue(Settings, frozen=True):
    max_batch: Annotated[int, Meta(ge=1, le=256)] = 64
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 3
    undo_days: Decimal = Decimal(7)

    def __post_init__(self) -> None:
        require_between(self.undo_days, 3650, 3, "undo_days")


class Rivals(Settings, frozen=True):
    wait_seconds: Annotated[int, Meta(ge=0, le=DAY_S)] = 10
    coverage: Decimal = Decimal("0.4")
    quality: Decimal = Decimal("0.4")
    reputation: Decimal = Decimal("0.2")

    def __post_init__(self) -> None:
        for key in ("coverage", "quality", "reputation"):
            require_between(getattr(self, key), 1000, 3, key)


class Limits(Settings, frozen=True):
    """The floors leave room for the proposal that raises a limit again."""

    max_open_proposals: Positive = 100
    max_commits: Annotated[int, Meta(ge=2, le=10**6)] = 1000
    max_bytes: Annotated[int, Meta(ge=64 * 1024, le=10**12)] = 100 * 1024 * 1024


class Gate(Settings, frozen=True):
    f_threshold: Decimal = Decimal("0.7")
    f_floor: Decimal = Decimal("0.5")
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)] = 5
    phi_threshold: Decimal | None = None

    def __post_init__(self) -> None:
        for key in ("f_threshold", "f_floor", "phi_threshold"):
            if (value := getattr(self, key)) is not None:
                require_between(value, 1, MAX_FITNESS_PLACES, key)


class Diversity(Settings, frozen=True):
    niches: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if len(set(self.niches)) < len(self.niches):
            raise ValueError("niches names one niche twice")


class Usis(Settings, frozen=True):
    alpha: Decimal = Decimal("1.0")
    beta: Decimal = Decimal("0.5")
    gamma: Decimal = Decimal("0.25")
    delta: Decimal = Decimal("0.1")
    epsilon: Decimal = Decimal("0.1")
    zeta: Decimal = Decimal("0.1")

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            require_between(getattr(self, key), 1000, 6, key)


class Models(Settings, frozen=True):
    """What a new agent runs on, unless it is given something else."""

    model: str | None = None
    model_sha256: Sha256 | None = None
    endpoint: str | None = None
    training_base_model: str | None = None
    training_base_sha256: Sha256 | None = None

    def __post_init__(self) -> None:
        if (self.model_sha256, self.endpoint).count(None) != (2 if self.model is None else 1):
            raise ValueError("a model goes with exactly one of model_sha256 and endpoint")
        require_source(self.endpoint, self.training_base_model, self.training_base_sha256)
        if self.training_base_model and self.model_sha256 is None:
            raise ValueError("only a local GGUF takes a training base")


class Evaluation(Settings, frozen=True):
    automatic: bool = True
    tasks: Positive = 32


class Training(Settings, frozen=True):
    automatic: bool = True
    method: Method = "lora"
    max_attempts: Positive = 3
    significance: Decimal = Decimal("0.05")
    rank: Annotated[int, Meta(ge=1, le=256)] = 8
    alpha: Annotated[int, Meta(ge=1, le=1024)] = 16
    learning_rate: Decimal = Decimal("0.001")
    epochs: Annotated[int, Meta(ge=1, le=100)] = 1
    batch_size: Annotated[int, Meta(ge=1, le=256)] = 8

    def __post_init__(self) -> None:
        require_between(self.significance, 1, 12, "significance")
        require_between(self.learning_rate, 1, 12, "learning_rate")


class Evolution(Settings, frozen=True):
    """A period of 0 days is never."""

    prune_days: Decimal = Decimal(0)
    mutate_days: Decimal = Decimal(0)
    min_agents: Positive = 1
    variants: Annotated[int, Meta(ge=1, le=MAX_VARIANTS)] = 6
    significance: Decimal = Decimal("0.05")

    def __post_init__(self) -> None:
        require_between(self.prune_days, 3650, 3, "prune_days")
        require_between(self.mutate_days, 3650, 3, "mutate_days")
        require_between(self.significance, 1, 12, "significance")


class Policy(Settings, frozen=True):
    nodes: dict[Name, str]
    consensus: Consensus = field(default_factory=Consensus)
    rules: Annotated[dict[Name, Rule], Meta(max_length=MAX_RULES)] = {}
    conditions: Annotated[dict[Name, Condition], Meta(max_length=MAX_CONDITIONS)] = {}
    checks: Annotated[dict[Name, Check], Meta(max_length=MAX_CHECKS)] = {}
    topics: Annotated[dict[Name, Topic], Meta(max_length=MAX_TOPICS)] = {}
    queue: Queue = field(default_factory=Queue)
    rivals: Rivals = field(default_factory=Rivals)
    limits: Limits = field(default_factory=Limits)
    gate: Gate = field(default_factory=Gate)
    diversity: Diversity = field(default_factory=Diversity)
    usis: Usis = field(default_factory=Usis)
    models: Models = field(default_factory=Models)
    evaluation: Evaluation = field(default_factory=Evaluation)
    training: Training = field(default_factory=Training)
    evolution: Evolution = field(default_factory=Evolution)

    def __post_init__(self) -> None:
        # One signature makes an entry final, so a second node could fork the ledger.
        if len(self.nodes) != 1:
            raise ValueError(f"[nodes] must name exactly one node, not {len(self.nodes)}")
        self.nodes.update({name: parse_node_key(key) for name, key in self.nodes.items()})
        wait_s = self.min_open_seconds(self.rules)
        if wait_s + self.rivals.wait_seconds >= whole_seconds(self.consensus.deadline_days):
            raise ValueError(
                "min_open_seconds and rivals.wait_seconds must end before deadline_days, or"
                " proposals would expire while they wait"
            )

    def min_open_seconds(self, rules: Iterable[str]) -> int:
        waits = (self.rules[name].min_open_seconds for name in rules)
        return max((self.consensus.min_open_seconds, *waits))


# The tables that hold any number of tables, each under a name.
NAMED_TABLES: dict[str, type[Settings]] = {
    "rules": Rule,
    "conditions": Condition,
    "checks": Check,
    "topics": Topic,
}
