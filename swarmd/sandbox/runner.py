"""One run: set the sandbox up, start the command, hold it to its limits and leave nothing."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from swarmd.sandbox import bubblewrap
from swarmd.sandbox.errors import Cancelled, NoSandbox
from swarmd.sandbox.usage import Usage

KEPT_OUTPUT_BYTES = 256 * 1024
_MIB = 1024**2
_TICK_S = 0.05
_SET_UP_TIMEOUT_S = 600
_EXIT_TIMEOUT_S = 30


class Limits(NamedTuple):
    seconds: int
    memory_bytes: int
    output_bytes: int


class Run(NamedTuple):
    failure: str | None  # None if it exited with status 0 within its limits
    output: str  # the end of its standard output and error
    seconds: float


def why_unavailable(*, tools: Sequence[Path] = (), hidden: Sequence[Path] = ()) -> str | None:
    """Tries a sandbox. Returns the cause and the next step if there is none."""
    try:
        with TemporaryDirectory() as empty:
            limits = Limits(60, 256 * _MIB, _MIB)
            failure = run("true", Path(empty), limits, tools=tools, hidden=hidden).failure
    except NoSandbox as error:
        return str(error)
    return failure and str(bubblewrap.explain(f"`true` {failure}"))


def run(
    command: str,
    folder: Path,
    limits: Limits,
    *,
    tools: Sequence[Path] = (),
    hidden: Sequence[Path] = (),
    env: Mapping[str, str] = {},
    cancel: threading.Event | None = None,
) -> Run:
    """Run `command` by `sh -c` in a copy of `folder`, which is held in memory."""
    if sys.platform != "linux":
        raise NoSandbox("the sandbox needs Linux; run the daemon there")
    with ExitStack() as stack:
        try:
            sandbox = _Sandbox(limits, cancel or threading.Event(), stack)
            sandbox.start(command, tools, hidden, env)
            if not sandbox.fill(folder):
                return Run(_over_memory(limits), "The files alone exceed the memory limit.\n", 0.0)
        except (OSError, ValueError) as error:
            raise NoSandbox(f"the sandbox cannot start ({error}); correct that and retry") from None
        return sandbox.supervise()


class _Sandbox:
    """For one thread, which must outlive it: the kernel ends bwrap along with its parent thread."""

    def __init__(self, limits: Limits, cancel: threading.Event, stack: ExitStack) -> None:
        self._limits, self._cancel, self._stack = limits, cancel, stack
        self._said = b""
        self._set_up_deadline = time.monotonic() + _SET_UP_TIMEOUT_S

    def start(
        self, command: str, tools: Sequence[Path], hidden: Sequence[Path], env: Mapping[str, str]
    ) -> None:
        with ExitStack() as theirs:
            info, their_info = _pipe(self._stack, theirs)
            self._output, their_output = _pipe(self._stack, theirs)
            their_archive, self._archive = _pipe(theirs, self._stack)
            self._control, their_control = socket.socketpair()
            self._stack.enter_context(self._control)
            theirs.enter_context(their_control)
            os.fchmod(their_output.fileno(), 0o622)  # or another user cannot open /dev/stdout
            passed = [their_info.fileno()]

            def fd_holding(content: bytes) -> int:
                with ExitStack() as filling:
                    read_end, write_end = _pipe(theirs, filling)
                    write_end.write(content)
                passed.append(read_end.fileno())
                return read_end.fileno()

            line = bubblewrap.command_line(
                command,
                # With room to spare, so that a full folder is plainly over the limit.
                folder_bytes=self._limits.memory_bytes + _MIB,
                tools=tools,
                hidden=hidden,
                env=env,
                info_fd=their_info.fileno(),
                fd_holding=fd_holding,
            )
            self._bwrap = self._spawn(line, their_archive, their_output, their_control, passed)
        if not self._hears(bubblewrap.MOUNTED):
            raise self._failure()
        init_pid = json.load(info)["child-pid"]
        self._usage = Usage(init_pid, bubblewrap.WRITABLE, self._stack)
        self._stack.callback(self._end)
        # Where the kernel shares the CPU out by session, `nice` counts only within one.
        with suppress(OSError):
            Path(f"/proc/{init_pid}/autogroup").write_text("19")

    def fill(self, folder: Path) -> bool:
        """Copy the work in. Returns whether it fits, since its size is no fault of the sandbox."""
        line = [*bubblewrap.LOW_PRIORITY, "tar", "-C", str(folder), "-cf", "-", "."]
        with self._archive:
            tar = self._spawn(line, subprocess.DEVNULL, self._archive, subprocess.DEVNULL)
        unpacked = self._hears(bubblewrap.UNPACKED)
        if self._usage.exceeds(self._limits.memory_bytes):
            return False
        if tar.wait() not in (0, -signal.SIGPIPE):
            raise NoSandbox(f"cannot copy {folder} into the sandbox; make all of it readable")
        if not unpacked:
            raise self._failure()
        self._control.sendall(b"\n")
        return True

    def supervise(self) -> Run:
        limits, started = self._limits, time.monotonic()
        kept, printed_bytes, measure_at = bytearray(), 0, started + _TICK_S
        failure = None
        # bwrap holds the pipe too, so it ends only when the command does.
        while failure is None and (chunk := self._read(self._output.fileno())) != b"":
            if chunk:
                printed_bytes += len(chunk)
                kept += chunk
                del kept[:-KEPT_OUTPUT_BYTES]
            now = time.monotonic()
            if printed_bytes > limits.output_bytes:
                failure = f"printed over {_size(limits.output_bytes)}"
            elif now - started > limits.seconds:
                failure = f"ran over {limits.seconds} s"
            elif now >= measure_at:
                if self._usage.exceeds(limits.memory_bytes):
                    failure = _over_memory(limits)
                # Measuring many processes must not take the daemon's time from votes.
                measure_at = now + min(max(_TICK_S, 10 * (time.monotonic() - now)), 1)
        seconds = time.monotonic() - started
        return Run(failure or self._verdict(), kept.decode(errors="replace"), seconds)

    def _verdict(self) -> str | None:
        status = self._bwrap.wait()
        if self._usage.exceeds(self._limits.memory_bytes):
            return _over_memory(self._limits)
        if status < 0:
            return f"was killed by signal {-status}"
        return f"exited with status {status}" if status else None

    def _spawn(
        self,
        line: list[str],
        stdin: IO[bytes] | int,
        stdout: IO[bytes],
        stderr: socket.socket | int,
        passed: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            line,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr if isinstance(stderr, int) else stderr.fileno(),
            pass_fds=passed,
            env=bubblewrap.SET_UP_ENV,
            umask=0o022,
            start_new_session=True,
        )
        self._stack.callback(_kill, process)
        return process

    def _read(self, fd: int) -> bytes | None:
        """None if a tick passes in silence."""
        if self._cancel.is_set():
            raise Cancelled
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        return os.read(fd, 64 * 1024) if poll.poll(_TICK_S * 1000) else None

    def _hears(self, word: bytes) -> bool:
        """Wait for the set-up to reach a step. Returns False if it ends first."""
        while not self._said.endswith(word):
            if time.monotonic() > self._set_up_deadline:
                raise NoSandbox(
                    f"the sandbox was not ready in {_SET_UP_TIMEOUT_S} s; check the machine's load"
                )
            chunk = self._read(self._control.fileno())
            if chunk == b"":
                return False
            self._said = (self._said + (chunk or b""))[-4096:]
        self._said = b""
        return True

    def _failure(self) -> NoSandbox:
        return bubblewrap.explain(self._said.decode(errors="replace"))

    def _end(self) -> None:
        """Process 1 dies with bwrap, and the kernel then kills the rest."""
        _kill(self._bwrap)
        give_up = time.monotonic() + _EXIT_TIMEOUT_S
        while self._usage.processes() and time.monotonic() < give_up:
            time.sleep(0.002)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """Each end closes with its stack."""
    read_end, write_end = os.pipe()
    return (
        reader.enter_context(os.fdopen(read_end, "rb")),
        writer.enter_context(os.fdopen(write_end, "wb")),
    )


def _over_memory(limits: Limits) -> str:
    return f"used over {_size(limits.memory_bytes)} of memory"


def _size(count: int) -> str:
    return f"{count} bytes" if count % _MIB else f"{count // _MIB} MiB"
