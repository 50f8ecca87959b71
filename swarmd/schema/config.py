"""Everything under `.swarm/`, as the rules see it."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from swarmd.schema.policy import Command, Policy, Settings, require_source
from swarmd.schema.suite import Scoring
from swarmd.schema.values import Name, Sha256, require_between

FOLDER = ".swarm"
POLICY_PATH = f"{FOLDER}/policy.toml"
MEMBERS_PATH = f"{FOLDER}/members/"
DECISIONS_PATH = f"{FOLDER}/decisions"

# The roles that mean something by themselves. Any other means what the policy makes of it.
Role = Literal["voter", "veto", "checker", "evaluator"]


def member_path(name: str) -> str:
    return f"{MEMBERS_PATH}{name}.toml"


def agent_path(agent_id: str) -> str:
    return f"{FOLDER}/agents/{agent_id}.toml"


def suite_path(name: str) -> str:
    return f"{FOLDER}/suites/{name}.toml"


def tasks_path(name: str) -> str:
    return f"{FOLDER}/suites/{name}.jsonl"


def tolerated(members: int) -> int:
    """f: how many of this many members may be faulty."""
    return max(0, members - 1) // 3


class Member(Settings, frozen=True):
    keys: Annotated[tuple[str, ...], Meta(min_length=1)]
    roles: tuple[Name, ...] = ("voter",)
    emails: tuple[str, ...] = ()
    base: Decimal = Decimal(1)

    def __post_init__(self) -> None:
        require_between(self.base, 1, 3, "base")


class AgentFile(Settings, frozen=True):
    """It runs on the GGUF with `model_sha256`, on `model` at `endpoint`, or as `command`."""

    swarm: Name
    suite: Name
    prompt: str
    model: str | None = None
    model_sha256: Sha256 | None = None
    endpoint: str | None = None
    command: Command | None = None
    niche: Name | None = None
    parent: Name | None = None
    adapter: Sha256 | None = None
    training_base_model: str | None = None
    training_base_sha256: Sha256 | None = None

    def __post_init__(self) -> None:
        if (self.model_sha256, self.endpoint, self.command).count(None) != 2:
            raise ValueError("give exactly one of model_sha256, endpoint and command")
        if (self.model is None) == (self.command is None):
            raise ValueError("give either a model or a command")
        require_source(self.endpoint, self.training_base_model, self.training_base_sha256)
        if self.model_sha256 is None and (self.adapter or self.training_base_model):
            raise ValueError("only an agent on a local GGUF takes an adapter or trains")

    @property
    def model_hash(self) -> str:
        """What cannot be hashed itself is known by where it is found."""
        found_at = f"{self.endpoint}\n{self.model}" if self.endpoint else f"\n{self.command}"
        return self.model_sha256 or sha256(found_at.encode()).hexdigest()


class Suite(Struct, frozen=True):
    scoring: Scoring
    sha256: str
    held_out_sha256: str
    tasks: int
    teachable: bool = True  # whether its training part has answers to learn from


class Config(Struct, frozen=True, dict=True):
    policy: Policy
    members: dict[str, Member]
    agents: dict[str, AgentFile]
    suites: dict[str, Suite]
    # Statements set these two, and they outlast every change of the files.
    revoked: frozenset[str] = frozenset()
    successors: dict[str, str] = {}  # the node key that took over from each replaced one

    def after(self, earlier: "Config") -> "Config":
        """This configuration, with the keys that were revoked or replaced under `earlier`."""
        nodes = {name: earlier.successors.get(k, k) for name, k in self.policy.nodes.items()}
        return replace(
            self,
            policy=replace(self.policy, nodes=nodes),
            revoked=earlier.revoked,
            successors=earlier.successors,
        )

    @property
    def node(self) -> tuple[str, str]:
        """Its name and key."""
        return next(iter(self.policy.nodes.items()))

    @cached_property
    def owners(self) -> dict[str, str]:
        """The member or node behind each key."""
        members = {key: name for name in self.members for key in self.keys_of(name)}
        return members | {key: name for name, key in self.policy.nodes.items()}

    @cached_property
    def voters(self) -> list[str]:
        return sorted(name for name, member in self.members.items() if "voter" in member.roles)

    @property
    def faulty(self) -> int:
        return tolerated(len(self.voters))

    @property
    def deciders(self) -> list[str]:
        """The members whose silence or word can block a change."""
        rules, conditions = self.policy.rules.values(), self.policy.conditions.values()
        named = (*(rule.voters for rule in rules), *(c.names() for c in conditions))
        return self.among({"voter", "veto"}.union(*named))

    def keys_of(self, name: str) -> list[str]:
        return [key for key in self.members[name].keys if key not in self.revoked]

    def among(self, who: Iterable[str]) -> list[str]:
        """The members that these roles and @names stand for."""
        wanted = set(who)
        return sorted(
            name
            for name, member in self.members.items()
            if f"@{name}" in wanted or not wanted.isdisjoint(member.roles)
        )

    def has_role(self, name: str, role: Role) -> bool:
        return name in self.members and role in self.members[name].roles

    def may_propose(self, name: str) -> bool:
        return name in self.members or self.is_node(name)

    def is_node(self, name: str) -> bool:
        return name in self.policy.nodes
