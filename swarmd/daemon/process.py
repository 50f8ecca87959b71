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

LOG = "daemon.log"
READY = b"ready"
_LOCK_WAIT_S = 0.5  # `status` holds the lock for an instant while it probes
_STOP_WAIT_S = 30


class Daemon(msgspec.Struct, frozen=True):
    pid: int
    port: int | None


def running(folder: Path) -> Daemon | None:
    lock = folder / DAEMON_LOCK
    # A daemon describes itself just after it takes the lock.
    _until(lambda: not is_held(lock) or bool(lock.read_bytes()), _LOCK_WAIT_S)
    described = is_held(lock) and lock.read_bytes()
    return msgspec.json.decode(described, type=Daemon) if described else None


@contextmanager
def sole_daemon(folder: Path, listen: Callable[[], int | None]) -> Iterator[Daemon]:
    """`listen` opens the port, if any, once no other daemon can be holding it."""
    lock = _until(lambda: try_lock(folder / DAEMON_LOCK), _LOCK_WAIT_S)
    if lock is None:
        raise SwarmError("a daemon already serves this hub; see `swarmd status`")
    with lock:
        lock.truncate(0)
        daemon = Daemon(os.getpid(), listen())
        print(msgspec.json.encode(daemon).decode(), file=lock, flush=True)
        yield daemon


def start(hub: Path, folder: Path, port: int | None) -> Daemon:
    """Start a daemon in the background, and return once it serves."""
    log = folder / LOG
    reader, writer = os.pipe()
    command = [sys.executable, "-P", "-m", "swarmd", "-C", str(hub), "run", f"--ready-fd={writer}"]
    with log.open("ab") as output, os.fdopen(reader, "rb") as pipe:
        child = subprocess.Popen(
            command if port is None else [*command, f"--port={port}"],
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
