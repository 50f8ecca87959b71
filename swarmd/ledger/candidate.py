"""The candidate: the tree that the queue wants checked, published as a branch for any checker.

It is a request, not a record. Only signed results count, and only for the tree that really lands.
"""

from typing import NamedTuple

from swarmd.consensus.state import State
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.objects import Objects
from swarmd.ledger.trailers import values, with_trailers
from swarmd.schema.errors import Refused


class Candidate(NamedTuple):
    head: str
    tree: str
    tips: dict[str, str]  # by name, in the order in which they would land
    checks: dict[str, int]  # each with its attempt
    stalled: str | None = None  # why the node cannot run its share of them

    def payload(self, state: State) -> bytes:
        trailers = [("Proposal", name) for name in self.tips]
        trailers += [("Check", f"{name} attempt {number}") for name, number in self.checks.items()]
        trailers += [("Stalled", self.stalled)] if self.stalled else []
        message = with_trailers(f"Check {', '.join(self.tips)}"[:200], trailers)
        parents = (self.head, *self.tips.values())
        return commit_payload(
            self.tree, parents, state.config.node[0], state.position.time, message
        )


def read_candidate(objects: Objects, state: State, id_: str | None) -> Candidate | None:
    """None unless the present node signed it, on the present head."""
    try:
        commit = objects.commit(id_) if id_ else None
        if (
            not commit
            or commit.parents[:1] != [state.position.head]
            or commit.signer().key != state.config.node[1]
        ):
            return None
        attempts = (check.split(" attempt ") for check in values(commit, "Check"))
        return Candidate(
            head=commit.parents[0],
            tree=commit.tree,
            tips=dict(zip(values(commit, "Proposal"), commit.parents[1:], strict=True)),
            checks={name: int(number) for name, number in attempts},
            stalled=next(iter(values(commit, "Stalled")), None),
        )
    except (Refused, ValueError):
        return None
