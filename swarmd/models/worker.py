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
_STOPPED = "the model worker was stopped before the job finished; run it again"


class Worker:
    """Runs one job at a time. The process starts with the first job, and again after a crash."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._closed = False
        self._one_job = threading.Lock()
        self._lifecycle = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def evaluate(self, job: EvaluationJob, report: Report) -> Evaluation:
        if isinstance(job.subject.model, LocalModel):
            extras.require("inference")
        return self._run(job, Evaluation, report)

    def decide(self, job: DecisionJob, report: Report) -> Decision:
        if isinstance(job.subject.model, LocalModel):
            extras.require("inference")
        return self._run(job, Decision, report)

    def import_adapter(self, job: AdapterJob, report: Report) -> AdapterFacts:
        extras.require("inference")
        return self._run(job, AdapterFacts, report)

    def preflight(self, job: TrainingJob, report: Report) -> None:
        extras.require("training")
        self._run(PreflightJob(job), Prepared, report)

    def train(self, job: TrainingJob, report: Report) -> Training:
        extras.require("training")
        return self._run(job, Training, report)

    def prepare(self, job: PreparationJob, report: Report) -> None:
        extras.require("inference")
        self._run(job, Prepared, report)

    def close(self) -> None:
        """End the process for good. A job running in another thread raises `ModelError`."""
        with self._lifecycle:
            self._closed = True
            if self._process:
                self._process.kill()
        # A running job sees its process die and cleans up for itself.
        if self._one_job.acquire(blocking=False):
            self._discard()
            self._one_job.release()

    def _run(self, job: Job, expected: type[_Outcome], report: Report) -> _Outcome:
        with self._one_job:
            process = self._started()
            try:
                reply = process.ask(job, report)
                if reply is None:
                    raise ModelError(_STOPPED if self._closed else process.cause_of_death())
            except BaseException:
                # Left running, it would give this job's answer to the next.
                self._discard()
                raise
        if isinstance(reply, Failure):
            raise (Overlong if reply.overlong else ModelError)(reply.message)
        assert isinstance(reply, expected)
        return reply

    def _started(self) -> "_Process":
        if self._process and not self._process.alive():
            self._discard()
        with self._lifecycle:
            if self._closed:
                raise ModelError(_STOPPED)
            self._process = self._process or _Process()
            return self._process

    def _discard(self) -> None:
        with self._lifecycle:
            if self._process:
                self._process.kill()
                self._process.release()
                self._process = None


class _Process:
    def __init__(self) -> None:
        try:
            self._noise = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `release`)
            self._child = subprocess.Popen(
                # -P: the current directory may be a repository that others write to.
                [sys.executable, "-P", "-m", "swarmd.models.worker_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._noise,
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

    def cause_of_death(self) -> str:
        status = self._child.wait()
        if status == -signal.SIGKILL:
            return (
                "the model worker was killed, most likely for lack of memory; "
                "free some or use a smaller model"
            )
        self._noise.seek(max(0, self._noise.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        last_words = self._noise.read().decode(errors="replace").strip().splitlines()[-1:]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return (
            f"the model worker crashed ({': '.join([str(how), *last_words])}); "
            "the model or adapter may be corrupt, so pull the model again with `swarmd model pull`"
        )

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._jobs.close()
        self._replies.close()
        self._noise.close()
