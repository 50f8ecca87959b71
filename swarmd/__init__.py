"""swarmd: a Git-native consensus daemon for swarms of AI agents."""

from typing import TYPE_CHECKING

from swarmd.schema.errors import BadLedger, Misuse, Refused, SwarmError

if TYPE_CHECKING:
    from swarmd.client import SwarmConsensus

__all__ = ["BadLedger", "Misuse", "Refused", "SwarmConsensus", "SwarmError"]


def __getattr__(name: str) -> object:
    """Load the client on first use, so that a model worker does not pay for it."""
    if name != "SwarmConsensus":
        raise AttributeError(f"module 'swarmd' has no attribute {name!r}")
    from swarmd.client import SwarmConsensus

    return SwarmConsensus
