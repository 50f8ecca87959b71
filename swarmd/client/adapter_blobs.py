"""Adapters live in the hub as blobs, each under a ref named by its SHA-256."""

from hashlib import sha256

from swarmd.client.connection import Connection
from swarmd.ledger import refs
from swarmd.ledger.objects import BLOB
from swarmd.schema.errors import SwarmError


def store_adapter(connection: Connection, content: bytes) -> str:
    """Returns the SHA-256. Storing it again, even at the same moment, changes nothing."""
    digest, transport = sha256(content).hexdigest(), connection.transport
    with connection.view() as view:
        blob = view.objects.stage(BLOB, content)
        try:
            transport.send(view, refs.ADAPTERS + digest, blob)
        except SwarmError:
            if transport.adapter(digest) != blob:
                raise
    return digest
