"""Where the daemon's log lines go: standard error, which `swarmd start` points at a file."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import structlog

from swarmd.schema.values import printable

MAX_LOG_BYTES = 64 * 1024 * 1024
_STDOUT, _STDERR = 1, 2


class LogSink:
    """A logger for structlog. A line that cannot be written is dropped, and the daemon goes on."""

    def __init__(self, file: Path) -> None:
        """`file` is rotated if it is what standard error writes to."""
        self._file, self._turn = file, threading.Lock()

    def write(self, line: str) -> None:
        with self._turn:
            with suppress(OSError):
                self._rotate()
            with suppress(OSError):
                os.write(_STDERR, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = write

    def _rotate(self) -> None:
        current = os.fstat(_STDERR)
        if current.st_size > MAX_LOG_BYTES and os.path.samestat(current, self._file.stat()):
            self._file.replace(f"{self._file}.1")
            with self._file.open("ab") as fresh:
                for stream in (_STDOUT, _STDERR):
                    os.dup2(fresh.fileno(), stream)


def log_to(sink: LogSink) -> None:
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
