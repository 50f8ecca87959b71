"""The refs that swarmd gives a meaning to."""

from collections.abc import Iterable
from typing import NamedTuple

HEADS = "refs/heads/"
TAGS = "refs/tags/"
LEDGER_BRANCH = "swarm/ledger"
LEDGER = HEADS + LEDGER_BRANCH
CANDIDATE_BRANCH = "swarm/candidate"
CANDIDATE = HEADS + CANDIDATE_BRANCH
PROPOSALS = HEADS + "proposals/"
INBOX = "refs/swarm/inbox/"
ADAPTERS = "refs/swarm/adapters/"
STRAYS = "refs/swarm/strays/"


class Waiting(NamedTuple):
    """The proposal branches and inbox refs of a hub, by the last part of their names."""

    proposals: dict[str, str]
    statements: dict[str, str]

    @classmethod
    def among(cls, refs: Iterable[tuple[str, str]]) -> "Waiting":
        waiting = cls({}, {})
        for name, id_ in refs:
            if name.startswith(PROPOSALS):
                waiting.proposals[name.removeprefix(PROPOSALS)] = id_
            elif name.startswith(INBOX):
                waiting.statements[name.removeprefix(INBOX)] = id_
        return waiting

    def tip_of(self, ref: str) -> str | None:
        """Where a proposal's branch was. Other refs that members send are only ever created."""
        return self.proposals.get(ref.removeprefix(PROPOSALS))


class Update(NamedTuple):
    """One ref of a push. None stands for a ref that does not exist."""

    ref: str
    old: str | None
    new: str | None
