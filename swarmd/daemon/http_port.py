"""The daemon's HTTP port. A process of its own answers it, so that no client can delay a merge.

That process starts with the first connection, and again after a crash. Connections wait in the
socket meanwhile.
"""

import errno
import ipaddress
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import structlog

from swarmd.daemon.process import DEFAULT_PORT, Http
from swarmd.schema.errors import SwarmError

log = structlog.get_logger()

_BACKLOG = 1024
_RESTART_PAUSE_S = 1.0


def listen(http: Http) -> socket.socket:
    """With no port named, another hub may have the usual one, and then any will do."""
    family = socket.AF_INET6 if ipaddress.ip_address(http.host).version == 6 else socket.AF_INET
    port = DEFAULT_PORT if http.port is None else http.port
    try:
        return socket.create_server((http.host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if http.port is None and error.errno == errno.EADDRINUSE:
            return listen(msgspec.structs.replace(http, port=0))
        raise SwarmError(
            f"cannot listen on port {port} of {http.host}: {os.strerror(error.errno or 0)};"
            " choose another with --port or --host, or pass --no-http"
        ) from None


@contextmanager
def answering(
    listener: socket.socket, hub: Path, http: Http, write_log: Callable[[str], None]
) -> Iterator[None]:
    # The server exits when this pipe closes, as it does however the daemon ends.
    lifeline, held = os.pipe()
    ending = threading.Event()
    command = [sys.executable, "-P", "-m", "swarmd.web", str(listener.fileno())]

    def supervise() -> None:
        waiting = select.poll()
        for source in (listener.fileno(), lifeline):
            waiting.register(source, select.POLLIN)
        while waiting.poll() and not ending.is_set():
            try:
                run_server()
            except OSError as error:
                log.error("http_failed", reason=str(error))
            ending.wait(_RESTART_PAUSE_S)

    def run_server() -> None:
        with subprocess.Popen(
            [*command, msgspec.json.encode(http).decode()],
            cwd=hub,
            stdin=lifeline,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            errors="replace",
        ) as server:
            for line in server.stderr or ():
                write_log(line.rstrip("\n"))
        if not ending.is_set():
            log.error("http_failed", status=server.returncode)

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        ending.set()
        os.close(held)
        supervisor.join(_RESTART_PAUSE_S)
