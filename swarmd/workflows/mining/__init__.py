"""Suites built from the repository itself. Each is balanced, so no fixed answer scores well."""

from collections.abc import Sequence

from swarmd.client import SwarmConsensus
from swarmd.schema.suite import MINED_CHANGE_CHARS, MINED_TASKS
from swarmd.workflows.mining.commit_types import commit_types
from swarmd.workflows.mining.reviews import reviews
from swarmd.workflows.mining.tasks import Mined

__all__ = ["Mined", "commit_types", "mine", "reviews"]


def mine(
    client: SwarmConsensus,
    kind: str,
    most: int = MINED_TASKS,
    max_chars: int = MINED_CHANGE_CHARS,
    types: Sequence[str] = (),
) -> Mined:
    with client.connection.view() as view:
        if kind == "reviews":
            return reviews(view, most, max_chars)
        return commit_types(view, most, types)
