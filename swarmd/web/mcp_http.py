"""`/mcp` on the daemon's port: the tools that need no key."""

from functools import cache
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from swarmd.client import SwarmConsensus
from swarmd.web.limits import MAX_BODY_BYTES

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer


async def answer_mcp(client: SwarmConsensus, scope: Any, receive: Any, send: Any) -> None:
    server = await to_thread.run_sync(_server, client)
    from mcp.server.transport_security import TransportSecuritySettings

    app = server.streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=MAX_BODY_BYTES,
        # `Access` has checked the host and the origin, and knows when a token excuses them.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    async with server.session_manager.run():
        await app(scope, receive, send)


@cache
def _server(client: SwarmConsensus) -> "MCPServer":
    """Imported at the first call, since it would double the wait for the first page."""
    from swarmd.web.mcp_tools import reading_server

    return reading_server(client)
