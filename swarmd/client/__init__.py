"""The one client, behind the command line and Python programs alike."""

from swarmd.client.swarm import SwarmConsensus

__all__ = ["SwarmConsensus"]
