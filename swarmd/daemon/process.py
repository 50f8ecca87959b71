"""One daemon per hub: its lock, and starting, finding and stopping it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from swarmd.ledger.hub import DAEMON_LOCK
from swarmd.ledger.locks import is_held, try_lock
from swarmd.schema.errors import SwarmError

T = TypeVar("T")

DEFAULT_PORT = 5023
LOG = "daemon.log"
READY = b"ready"
_LOCK_WAIT_S = 0.5  # `status` holds the lock for an instant while it probes
_STOP_WAIT_S = 30


class Http(msgspec.Struct, frozen=True):
    """Where the daemon listens, and the member who signs what is done there."""

    host: str = "127.0.0.1"
    port: int | None = None
    member: str | None = None
    key: str | None = None

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    def options(self) -> list[str]:
        given = {"host": self.host, "port": self.port, "as": self.member, "key": self.key}
        return [f"--{name}={value}" for name, value in given.items() if value is not None]


class Daemon(msgspec.Struct, frozen=True):
    pid: int
    http: Http | None = None

    @property
    def port(self) -> int | None:
        return self.http.port if self.http else None

    @property
    def url(self) -> str | None:
        return self.http.url if self.http else None


def running(folder: Path) -> Daemon | None:
    lock = folder / DAEMON_LOCK
    # A daemon describes itself just after it takes the lock.
    _until(lambda: not is_held(lock) or bool(lock.read_bytes()), _LOCK_WAIT_S)
    described = is_held(lock) and lock.read_bytes()
    return msgspec.json.decode(described, type=Daemon) if described else None


@contextmanager
def sole_daemon(folder: Path) -> Iterator[Callable[[Http | None], None]]:
    """Yields a function by which the daemon describes itself, once it has its port."""
    lock = _until(lambda: try_lock(folder / DAEMON_LOCK), _LOCK_WAIT_S)
    if lock is None:
        raise SwarmError("a daemon already serves this hub; see `swarmd status`")
    with lock:
        lock.truncate(0)

        def describe(http: Http | None) -> None:
            print(msgspec.json.encode(Daemon(os.getpid(), http)).decode(), file=lock, flush=True)

        yield describe


def start(hub: Path, folder: Path, http: Http | None) -> Daemon:
    """Start a daemon in the background, and return once it serves."""
    log = folder / LOG
    reader, writer = os.pipe()
    command = [sys.executable, "-P", "-m", "swarmd", "-C", str(hub), "run", f"--ready-fd={writer}"]
    with log.open("ab") as output, os.fdopen(reader, "rb") as pipe:
        child = subprocess.Popen(
            [*command, *(http.options() if http else ["--no-http"])],
            cwd=hub,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[writer],
            start_new_session=True,
        )
        os.close(writer)
        said = pipe.read()
    daemon = running(folder) if said == READY else None
    if daemon is None:
        child.wait()
        raise SwarmError(f"the daemon did not start: {said.decode() or f'see {log}'}")
    return daemon


def stop(folder: Path) -> Daemon | None:
    """Returns the daemon that was stopped. Killing one loses nothing either."""
    daemon = running(folder)
    if daemon is not None:
        for request in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError):
                os.kill(daemon.pid, request)
            if _until(lambda: running(folder) != daemon, _STOP_WAIT_S):
                break
    return daemon


def _until(attempt: Callable[[], T], timeout_s: float) -> T:
    """The first result that is true, or the last once the time is up."""
    give_up = time.monotonic() + timeout_s
    while not (result := attempt()) and time.monotonic() <= give_up:
        time.sleep(0.005)
    return result
