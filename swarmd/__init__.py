"""swarmd: a Git-native consensus daemon for swarms of AI agents."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarmd.client import SwarmConsensus
    from swarmd.schema.errors import BadLedger, Misuse, Refused, SwarmError

__all__ = ["BadLedger", "Misuse", "Refused", "SwarmConsensus", "SwarmError"]


def __getattr__(name: str) -> object:
    """Load the client on first use, so that a model worker or `--help` does not pay for it."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'swarmd' has no attribute {name!r}")
    return getattr(
        import_module(f"swarmd.{'client' if name == 'SwarmConsensus' else 'schema.errors'}"), name
    )
