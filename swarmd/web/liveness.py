"""`GET /healthz` on loopback, for supervisors. It tells nothing of the swarm."""

import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from swarmd.schema.errors import SwarmError


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        self.send_response(HTTPStatus.OK if self.path == "/healthz" else HTTPStatus.NOT_FOUND)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Probes are not worth a log line."""


def serve_liveness(port: int) -> int:
    """Answer until the process ends. Returns the port, which 0 leaves to the system."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise SwarmError(
            f"cannot listen on port {port}: {error.strerror}; choose another"
        ) from None
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    return server.server_port
