"""Running a hub's daemon in this process."""

import os
import signal
import threading
from contextlib import ExitStack, suppress

import structlog
from msgspec.structs import replace

from swarmd.daemon import http_port, process
from swarmd.daemon.log_sink import LogSink, log_to
from swarmd.daemon.node import Node
from swarmd.daemon.process import Http
from swarmd.ledger.hub import Hub
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()


def serve(hub: Hub, http: Http | None, ready_fd: int | None) -> None:
    """Until a signal stops it. `ready_fd` is told once it serves, or why it cannot."""
    sink = LogSink(hub.folder / process.LOG)
    log_to(sink)

    def tell(message: bytes) -> None:
        nonlocal ready_fd
        if ready_fd is not None:
            with suppress(BrokenPipeError), os.fdopen(ready_fd, "wb") as pipe:
                pipe.write(message)
            ready_fd = None

    def on_ready() -> None:
        log.info("serving", hub=str(hub.path), pid=os.getpid(), url=http and http.url)
        tell(process.READY)

    node = Node(hub)
    for request in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # From a thread, since a handler may interrupt the very wait that it must end.
        signal.signal(request, lambda *_: threading.Thread(target=node.stop).start())
    try:
        with process.sole_daemon(hub.folder) as describe, ExitStack() as serving:
            if http is not None:
                listener = serving.enter_context(http_port.listen(http))
                http = replace(http, port=listener.getsockname()[1])
                serving.enter_context(http_port.answering(listener, hub.path, http, sink.write))
            describe(http)
            node.serve(on_ready)
    except (SwarmError, OSError) as error:
        tell(str(error).encode())
        raise
    log.info("stopped")
