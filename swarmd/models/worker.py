"""Run model jobs in a process of their own, so that no crash or leak in them reaches the caller.

Jobs go down the process's standard input and replies come up its standard output, one JSON
object a line. The other end is `worker_process`.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from swarmd.models import extras
from swarmd.models.answers import Overlong
from swarmd.models.jobs import (
    AdapterFacts,
    AdapterJob,
    Decision,
    DecisionJob,
    Evaluation,
    EvaluationJob,
    Failure,
    Job,
    LocalModel,
    Note,
    Outcome,
    PreflightJob,
    PreparationJob,
    Prepared,
    Program,
    Progress,
    Reply,
    Report,
    Training,
    TrainingJob,
)
from swarmd.schema.errors import ModelError

_Outcome = TypeVar("_Outcome", bound=Outcome)
_REPLIES: msgspec.json.Decoder[Reply] = msgspec.json.Decoder(Reply)
_LAST_WORDS_BYTES = 300
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_STOP_GRACE_S = 3


class Stopped(ModelError):
    """The worker was closed. Nothing is wrong with the job."""

    def __init__(self) -> None:
        super().__init__("the model worker was stopped before the job finished; run it again")


class Worker:
    """Runs one job at a time. The process starts with the first job, and again after a crash."""

    def __init__(self, *, programs: bool = True) -> None:
        """Without `programs`, it refuses an agent that is a shell command."""
        self._programs = programs
        self._process: Process | None = None
        self._closed = threading.Event()
        self._one_job = threading.Lock()
        self._lifecycle = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def evaluate(self, job: EvaluationJob, report: Report) -> Evaluation:
        return self._expect(Evaluation, job, report)

    def decide(self, job: DecisionJob, report: Report) -> Decision:
        return self._expect(Decision, job, report)

    def import_adapter(self, job: AdapterJob, report: Report) -> AdapterFacts:
        return self._expect(AdapterFacts, job, report)

    def preflight(self, job: TrainingJob, report: Report) -> None:
        self._expect(Prepared, PreflightJob(job), report)

    def train(self, job: TrainingJob, report: Report) -> Training:
        return self._expect(Training, job, report)

    def prepare(self, job: PreparationJob, report: Report) -> None:
        self._expect(Prepared, job, report)

    def run(self, job: Job, report: Report) -> Outcome:
        self._check(job)
        with self._one_job:
            process = self._started()
            try:
                reply = process.ask(job, report)
                if reply is None:
                    # A signal to the whole process group may get there before it gets here.
                    stopped = self._closed.wait(_STOP_GRACE_S if process.was_told_to_stop() else 0)
                    raise Stopped if stopped else ModelError(self._cause_of_death(process))
            except BaseException:
                # Left running, it would give this job's answer to the next.
                self._discard()
                raise
        if isinstance(reply, Failure):
            raise (Overlong if reply.overlong else ModelError)(reply.message)
        return reply

    def close(self) -> None:
        """End the process for good. A job running in another thread raises `Stopped`."""
        with self._lifecycle:
            self._closed.set()
            if self._process:
                self._process.kill()
        # A running job sees its process die and cleans up for itself.
        if self._one_job.acquire(blocking=False):
            self._discard()
            self._one_job.release()

    def _expect(self, expected: type[_Outcome], job: Job, report: Report) -> _Outcome:
        outcome = self.run(job, report)
        assert isinstance(outcome, expected)
        return outcome

    def _check(self, job: Job) -> None:
        if isinstance(job, TrainingJob | PreflightJob):
            extras.require("training")
        elif isinstance(job, PreparationJob | AdapterJob) or isinstance(
            job.subject.model, LocalModel
        ):
            extras.require("inference")
        elif isinstance(job.subject.model, Program) and not self._programs:
            raise ModelError("the daemon runs no agent that is a command; use `swarmd eval`")

    def _spawn(self) -> "Process":
        return Process("swarmd.models.worker_process")

    def _cause_of_death(self, process: "Process") -> str:
        if process.status() == -signal.SIGKILL:
            return (
                "the model worker was killed, most likely for lack of memory; "
                "free some or use a smaller model"
            )
        return (
            f"the model worker crashed ({process.last_words()}); "
            "the model or adapter may be corrupt, so pull the model again with `swarmd model pull`"
        )

    def _started(self) -> "Process":
        if self._process and not self._process.alive():
            self._discard()
        with self._lifecycle:
            if self.closed:
                raise Stopped
            self._process = self._process or self._spawn()
            return self._process

    def _discard(self) -> None:
        with self._lifecycle:
            if self._process:
                self._process.kill()
                self._process.release()
                self._process = None


class Process:
    def __init__(self, module: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        try:
            self._noise = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `release`)
            self._child = subprocess.Popen(
                # -P: the current directory may be a repository that others write to.
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._noise,
                env=env,
            )
        except OSError as error:
            raise ModelError(f"cannot start a model worker: {error}") from None
        assert self._child.stdin and self._child.stdout
        self._jobs, self._replies = self._child.stdin, self._child.stdout

    def ask(self, job: Job, report: Report) -> Outcome | Failure | None:
        """The job's last reply, or None if the process died first."""
        with suppress(BrokenPipeError):
            self._jobs.write(msgspec.json.encode(job) + b"\n")
            self._jobs.flush()
        while (line := self._replies.readline()).endswith(b"\n"):
            reply = _REPLIES.decode(line)
            if not isinstance(reply, Progress | Note):
                return reply
            report(reply)
        return None

    def alive(self) -> bool:
        return self._child.poll() is None

    def status(self) -> int:
        return self._child.wait()

    def was_told_to_stop(self) -> bool:
        return -self.status() in _STOP_SIGNALS

    def last_words(self) -> str:
        status = self.status()
        self._noise.seek(max(0, self._noise.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        last_line = self._noise.read().decode(errors="replace").strip().splitlines()[-1:]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ": ".join([str(how), *last_line])

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._jobs.close()
        self._replies.close()
        self._noise.close()
