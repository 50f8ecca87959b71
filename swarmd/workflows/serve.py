"""Running a hub's daemon in this process."""

import os
import signal
import threading
from contextlib import suppress
from functools import partial

import structlog

from swarmd.daemon import process
from swarmd.daemon.log_sink import LogSink
from swarmd.daemon.node import Node
from swarmd.ledger.hub import Hub
from swarmd.schema.errors import SwarmError
from swarmd.schema.values import printable

log = structlog.get_logger()


def serve(hub: Hub, port: int | None, ready_fd: int | None) -> None:
    """Until a signal stops it. `ready_fd` is told once it serves, or why it cannot."""
    _log_to(LogSink(hub.folder / process.LOG))

    def tell(message: bytes) -> None:
        nonlocal ready_fd
        if ready_fd is not None:
            with suppress(BrokenPipeError), os.fdopen(ready_fd, "wb") as pipe:
                pipe.write(message)
            ready_fd = None

    def on_ready() -> None:
        log.info("serving", hub=str(hub.path), pid=daemon.pid, port=daemon.port)
        tell(process.READY)

    node = Node(hub)
    for request in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # From a thread, since a handler may interrupt the very wait that it must end.
        signal.signal(request, lambda *_: threading.Thread(target=node.stop).start())
    try:
        with process.sole_daemon(hub.folder, partial(_listen, port)) as daemon:
            node.serve(on_ready)
    except (SwarmError, OSError) as error:
        tell(str(error).encode())
        raise
    log.info("stopped")


def _listen(port: int | None) -> int | None:
    if port is None:
        return None
    from swarmd.web.liveness import serve_liveness

    return serve_liveness(port)


def _log_to(sink: LogSink) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(key_order=["time", "level", "event"]),
            lambda _logger, _level, line: printable(str(line)),
        ],
        logger_factory=lambda: sink,
        cache_logger_on_first_use=True,
    )
