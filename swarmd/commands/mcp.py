"""swarmd's tools for a coding agent."""

import click

from swarmd.client import SwarmConsensus
from swarmd.client.keys import load_key
from swarmd.commands.common import signer_options


@click.command()
@click.option("--hub", metavar="URL", help="The hub's address or folder, in place of a clone.")
@signer_options
def mcp(hub: str | None, signer: str | None, key: str | None) -> None:
    """Offer an agent the swarm's tools, by the Model Context Protocol on standard input."""
    from swarmd.web.mcp_tools import signing_server

    with SwarmConsensus(hub or ".") as client:
        if key is not None:  # Its owner need not be a member yet.
            load_key(key)
        elif signer is not None:
            client.connection.keyring.signer(client.config(), signer, None)
        signing_server(client, signer, key).run()
