"""All that has happened to each agent, in order. No rule reads it."""

from collections.abc import Iterator

from msgspec import Struct

from swarmd.schema.config import AgentFile, Config
from swarmd.schema.events import Gated, Scored, Trained
from swarmd.schema.tables import Table


class Changed(Struct, frozen=True, tag="changed", tag_field="event"):
    """A landing that changed the agent's file, or the suite that the file names."""

    agent: str
    proposal: str
    tip: str
    before: AgentFile | None
    after: AgentFile | None


Happening = Scored | Gated | Trained | Changed


class Milestone(Struct, frozen=True):
    time: int
    head: str  # whose `.swarm/` was in force
    what: Happening


class Span(Struct, frozen=True):
    length: int = 0
    retired: bool = False


class Lineage:
    def __init__(self, spans: Table[Span], milestones: Table[Milestone]) -> None:
        self._spans, self._milestones = spans, milestones

    def add(self, milestone: Milestone) -> None:
        what = milestone.what
        span = self._span(what.agent)
        retired = what.after is None if isinstance(what, Changed) else span.retired
        self._milestones[f"{what.agent} {span.length}"] = milestone
        self._spans[what.agent] = Span(span.length + 1, retired)

    def newest_first(self, agent_id: str) -> Iterator[Milestone]:
        numbers = reversed(range(self._span(agent_id).length))
        return (self._milestones[f"{agent_id} {number}"] for number in numbers)

    def is_retired(self, agent_id: str) -> bool:
        """Whether it had a file, and a vote removed that."""
        return self._span(agent_id).retired

    def _span(self, agent_id: str) -> Span:
        return self._spans.get(agent_id) or Span()


def changes(old: Config, new: Config, proposal: str, tip: str) -> Iterator[Changed]:
    for agent_id in sorted(old.agents.keys() | new.agents.keys()):
        before, after = old.agents.get(agent_id), new.agents.get(agent_id)
        suite = after.suite if after else ""
        if before != after or old.suites.get(suite) != new.suites.get(suite):
            yield Changed(agent_id, proposal, tip, before, after)
