"""`.swarm/policy.toml`: what a swarm may vote on about its own rules."""

import re
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct, field

from swarmd.schema.limits import MAX_FITNESS_PLACES, MAX_WINDOW
from swarmd.schema.values import Name, Positive, parse_key, require_between

NAMED_THRESHOLDS = ("majority", "supermajority", "unanimous")


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a configuration file. A misspelt key is an error, never a silent default."""


class Consensus(Settings, frozen=True):
    threshold: str = "supermajority"
    min_approvals: Positive | None = None
    deadline_days: Decimal = Decimal(7)

    def __post_init__(self) -> None:
        percent = re.fullmatch(r"([0-9]{1,3}(\.[0-9]{1,3})?)%", self.threshold)
        in_range = percent is not None and 0 < Decimal(percent[1]) <= 100
        if not in_range and self.threshold not in NAMED_THRESHOLDS:
            raise ValueError(
                f"threshold must be {', '.join(NAMED_THRESHOLDS)} or a percentage such as 75%,"
                f" not {self.threshold!r}"
            )
        require_between(self.deadline_days, 3650, 3, "deadline_days")
        if self.deadline_days < Decimal("0.001"):
            raise ValueError("deadline_days must be above 0, or nothing could ever land")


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


class Evaluation(Settings, frozen=True):
    automatic: bool = True
    tasks: Positive = 32


class Training(Settings, frozen=True):
    automatic: bool = True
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


class Policy(Settings, frozen=True):
    nodes: dict[Name, str]
    consensus: Consensus = field(default_factory=Consensus)
    limits: Limits = field(default_factory=Limits)
    gate: Gate = field(default_factory=Gate)
    diversity: Diversity = field(default_factory=Diversity)
    usis: Usis = field(default_factory=Usis)
    evaluation: Evaluation = field(default_factory=Evaluation)
    training: Training = field(default_factory=Training)

    def __post_init__(self) -> None:
        # One signature makes an entry final, so a second node could fork the ledger.
        if len(self.nodes) != 1:
            raise ValueError(f"[nodes] must name exactly one node, not {len(self.nodes)}")
        self.nodes.update({name: parse_key(key) for name, key in self.nodes.items()})
