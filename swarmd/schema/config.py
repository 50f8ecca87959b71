"""Everything under `.swarm/`, as the rules see it."""

from decimal import Decimal
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from swarmd.schema.policy import Policy, Settings
from swarmd.schema.suite import Scorer
from swarmd.schema.values import Name, Sha256, require_between

FOLDER = ".swarm"
POLICY_PATH = f"{FOLDER}/policy.toml"

Role = Literal["voter", "evaluator"]


def member_path(name: str) -> str:
    return f"{FOLDER}/members/{name}.toml"


def agent_path(agent_id: str) -> str:
    return f"{FOLDER}/agents/{agent_id}.toml"


def suite_path(name: str) -> str:
    return f"{FOLDER}/suites/{name}.toml"


def tasks_path(name: str) -> str:
    return f"{FOLDER}/suites/{name}.jsonl"


class Member(Settings, frozen=True):
    keys: Annotated[tuple[str, ...], Meta(min_length=1)]
    roles: tuple[Role, ...] = ("voter",)
    emails: tuple[str, ...] = ()
    base: Decimal = Decimal(1)

    def __post_init__(self) -> None:
        require_between(self.base, 1, 3, "base")


class AgentFile(Settings, frozen=True):
    swarm: Name
    model: str
    model_sha256: Sha256
    suite: Name
    prompt: str
    niche: Name | None = None
    adapter: Sha256 | None = None


class SuiteFile(Settings, frozen=True):
    scorer: Scorer


class Suite(Struct, frozen=True):
    scorer: Scorer
    sha256: str
    held_out_sha256: str
    tasks: int


class Config(Struct, frozen=True, dict=True):
    policy: Policy
    members: dict[str, Member]
    agents: dict[str, AgentFile]
    suites: dict[str, Suite]

    @cached_property
    def owners(self) -> dict[str, str]:
        """The member or node behind each key."""
        members = {key: name for name, member in self.members.items() for key in member.keys}
        return members | {key: name for name, key in self.policy.nodes.items()}

    @cached_property
    def voters(self) -> list[str]:
        return sorted(name for name, member in self.members.items() if "voter" in member.roles)

    def has_role(self, name: str, role: Role) -> bool:
        return name in self.members and role in self.members[name].roles

    def is_node(self, name: str) -> bool:
        return name in self.policy.nodes
