"""Answering the hub's hook over a Unix socket, which saves each push loading the rules."""

import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

import structlog

from swarmd.hooks.pre_receive import REFUSED, SOCKET
from swarmd.hooks.receive import answer

log = structlog.get_logger()


class _Server(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 512


@contextmanager
def answering_hooks(hub: Path) -> Iterator[None]:
    class Handler(StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError, TimeoutError):  # the pusher is gone
                reply = answer(hub, self.rfile.read())
                if reply.startswith(REFUSED):
                    log.info("push_refused", reason=reply[1:].decode().strip())
                self.wfile.write(reply)

    (hub / SOCKET).unlink(missing_ok=True)
    try:
        with chdir(hub):
            server = _Server(SOCKET, Handler)
    except OSError as error:
        log.warning("no_socket", reason=str(error), effect="each push checks itself, more slowly")
    else:
        threading.Thread(target=server.serve_forever, daemon=True, args=(None,)).start()
    try:
        yield
    finally:
        (hub / SOCKET).unlink(missing_ok=True)
