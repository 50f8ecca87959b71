"""Giving a hub a new node key, for its members to name."""

import time

from msgspec import Struct

from swarmd.client import SwarmConsensus
from swarmd.consensus.control import endorsements_needed
from swarmd.ledger.hub import NODE_KEY, Hub
from swarmd.ledger.signatures import SigningKey
from swarmd.schema.errors import SwarmError


class NewKey(Struct, frozen=True):
    node_key: str
    members_needed: int
    old_key_file: str | None


def rekey(hub: Hub) -> NewKey:
    if hub.has_daemon():
        raise SwarmError("the daemon is running with its present key; run `swarmd stop` first")
    with SwarmConsensus(hub.path) as client:
        config = client.config()
    path, kept = hub.folder / NODE_KEY, None
    if path.exists():
        kept = str(path.rename(f"{path}.{time.time_ns()}.old"))
    return NewKey(
        SigningKey.generate(path, config.node[0]).public, endorsements_needed(config), kept
    )
