"""An agent that is an outside program: a task on its standard input, an answer on its output."""

import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from tempfile import NamedTemporaryFile

from swarmd.models.answers import Answer, conversation
from swarmd.models.jobs import Decision, Program, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

TIMEOUT_S = 600
MAX_OUTPUT_BYTES = 1024**2

_WITHHELD = ("SSH_AUTH_SOCK", "SWARMD_KEYS")
_KEPT_ERROR_BYTES = 200
_TICK_S = 0.05
# A watcher reads a pipe that only the worker holds, so the group dies even if the worker is killed.
_LAUNCHER = """
exec 3<&0
( (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & )
exec <"$2" 3<&-
rm -f "$2"
exec sh -c "$1"
"""


class ProgramAgent:
    engine = "outside program"
    tasks_at_once = 1  # It may keep state, in files or elsewhere.

    def __init__(self, program: Program, subject: Subject) -> None:
        self._command, self._subject = program.command, subject

    def stop(self) -> None:
        """Nothing runs between tasks."""

    def answer(self, task: Task) -> Answer:
        output = self._ask(task)
        if self._subject.scoring.scorer != "choice":
            return Answer(output)
        decision = read_decision(output, self._subject.choices)
        return Answer(decision.choice) if decision else Answer(output, finished=False)

    def decide(self, text: str) -> Decision:
        choices = self._subject.choices
        if set(choices) == {"approve", "reject"}:
            choices = [*choices, "abstain"]
        output = self._ask(Task(text, ""))
        if decision := read_decision(output, choices):
            return decision
        first_line = output.strip().partition("\n")[0]
        raise ModelError(
            f"the agent's program began with {first_line[:80]!r}; make its first line one of "
            f"{', '.join(choices)}"
        )

    def _ask(self, task: Task) -> str:
        turns = conversation(self._subject.prompt, task.history, task.input)
        prompt = turns.pop(0).content.rstrip() if turns[0].role == "system" else ""
        said = task.input
        if len(turns) > 1 or turns[0].content != said:
            said = "\n\n".join(f"{turn.role}: {turn.content}" for turn in turns)
        return _run(self._command, f"{prompt}\n\n{said}".removesuffix("\n") + "\n")


def read_decision(output: str, choices: list[str]) -> Decision | None:
    """The first line that is not blank is a choice, or `choice: reason`. The rest is the reason."""
    line, _, rest = output.strip().partition("\n")
    line = line.strip()
    # The longest first, since a choice may itself hold a colon.
    for choice in sorted(choices, key=lambda choice: (-len(choice), not line.startswith(choice))):
        head, tail = line[: len(choice)], line[len(choice) :]
        if head.casefold() == choice.casefold() and (tail in ("", ".") or tail[0] == ":"):
            return Decision(choice, None, f"{tail[1:]}\n{rest}".replace("\r\n", "\n").strip())
    return None


def _run(command: str, text: str) -> str:
    with NamedTemporaryFile(delete=False) as task:  # The launcher removes it once it is open.
        task.write(text.encode())
    with subprocess.Popen(
        ["sh", "-c", _LAUNCHER, "sh", command, task.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={name: value for name, value in os.environ.items() if name not in _WITHHELD},
        start_new_session=True,
    ) as process:
        try:
            output, errors = _collect(process)
        finally:
            _kill_group(process)
    if status := process.returncode:
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        last_words = errors.decode(errors="replace").strip().splitlines()[-1:]
        raise ModelError(
            f"the agent's program {': '.join([how, *last_words])}; run it by hand to see why"
        )
    return output.decode("utf-8-sig", errors="replace")


def _collect(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    """What it prints until it exits, even if a process that it left behind holds its pipes."""
    assert process.stdout and process.stderr
    output, errors, deadline = b"", b"", time.monotonic() + TIMEOUT_S
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ)
        pipes.register(process.stderr, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            if exited := process.poll() is not None:
                _kill_group(process)
            ready = pipes.select(0 if exited else _TICK_S if pipes.get_map() else _TICK_S / 10)
            if exited and not ready:
                return output, errors
            for pipe, _ in ready:
                if not (chunk := os.read(pipe.fd, 64 * 1024)):
                    pipes.unregister(pipe.fileobj)
                elif pipe.fileobj is process.stderr:
                    errors = (errors + chunk)[-_KEPT_ERROR_BYTES:]
                elif len(output := output + chunk) > MAX_OUTPUT_BYTES:
                    raise ModelError(
                        f"the agent's program printed over {MAX_OUTPUT_BYTES >> 20} MiB; make it "
                        "print its answer alone"
                    )
    raise ModelError(f"the agent's program ran over {TIMEOUT_S} s on one task; make it quicker")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
