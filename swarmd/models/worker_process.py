"""The process behind a `Worker`. It imports each library when a job first needs it."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from swarmd.models.answers import Overlong
from swarmd.models.jobs import (
    AdapterJob,
    Decision,
    DecisionJob,
    Evaluation,
    EvaluationJob,
    Failure,
    Job,
    LocalModel,
    Outcome,
    PreflightJob,
    PreparationJob,
    Prepared,
    Progress,
    Reply,
    Report,
)
from swarmd.models.store import file_sha256
from swarmd.schema.errors import ModelError

if TYPE_CHECKING:
    from swarmd.models.engine import Model

_NICENESS = 10
_JOBS: msgspec.json.Decoder[Job] = msgspec.json.Decoder(Job)


class Runner:
    """Runs jobs, keeping the last model loaded."""

    def __init__(self) -> None:
        self._loaded: tuple[tuple[object, ...], Model] | None = None

    def run(self, job: Job, report: Report) -> Outcome:
        if isinstance(job, PreparationJob):
            return _prepare(job, report)
        if isinstance(job, EvaluationJob | DecisionJob):
            return self._ask(job, report)
        if isinstance(job, AdapterJob):
            from swarmd.models.adapter_import import import_adapter

            return import_adapter(self._model(job.model, report), job, report)
        training = job.training if isinstance(job, PreflightJob) else job
        if not isinstance(training.subject.model, LocalModel):
            raise ModelError("only an agent on a local GGUF can be trained; give it a model file")
        model = self._model(training.subject.model, report)
        if isinstance(job, PreflightJob):
            from swarmd.models.training import preflight

            return preflight(model, training, report)
        from swarmd.models.training import train

        return train(model, training, report)

    def _ask(self, job: EvaluationJob | DecisionJob, report: Report) -> Evaluation | Decision:
        if not isinstance(job.subject.model, LocalModel):
            from swarmd.models import outside

            if isinstance(job, DecisionJob):
                return outside.decide(job)
            return outside.evaluate(job, report)
        from swarmd.models import evaluation

        model = self._model(job.subject.model, report)
        if isinstance(job, DecisionJob):
            return evaluation.decide(model, job, report)
        return evaluation.evaluate(model, job, report)

    def _model(self, wanted: LocalModel, report: Report) -> "Model":
        from swarmd.models import widening

        path = Path(wanted.path)
        mend = "pull it again with `swarmd model pull`"
        try:
            # The file is mapped into memory, so a change to it reaches even a loaded model.
            stat = path.stat()
            identity = (wanted.sha256, stat.st_ino, stat.st_size, stat.st_ctime_ns)
            if self._loaded and self._loaded[0] == identity:
                return self._loaded[1]
            report(Progress("loading the model", 0, 1))
            found = file_sha256(path)
        except OSError as error:
            raise ModelError(f"cannot read the model {path} ({error.strerror}); {mend}") from None
        if found != wanted.sha256:
            raise ModelError(
                f"the model {path} is corrupt: its SHA-256 starts {found[:12]}, "
                f"not {wanted.sha256[:12]}; {mend}"
            )
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None
        self._loaded = (identity, widening.load(wanted, report))
        return self._loaded[1]


def _prepare(job: PreparationJob, report: Report) -> Prepared:
    from swarmd.models import conversion, engine

    if job.weights:
        unquantised = Path(job.path).with_suffix(".unquantised")
        conversion.convert(Path(job.weights), unquantised, report)
        report(Progress("quantising", 0, 1))
        engine.quantise(unquantised, Path(job.path), job.quant)
    report(Progress("checking", 0, 1))
    model = engine.Model(job.path, check_tensors=True)
    try:
        model.next_logits([0])
    finally:
        model.close()
    report(Progress("checking", 1, 1))
    return Prepared()


def serve(run: Callable[[Job, Report], Outcome]) -> None:
    # Libraries print, so replies get a descriptor of their own.
    send = partial(_send, os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    os.nice(_NICENESS)
    # By default OpenMP threads spin for milliseconds, which is ruinous when a core is busy.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_until_orphaned, args=(jobs,), daemon=True).start()
    while True:
        try:
            send(run(_JOBS.decode(jobs.get()), send))
        except ModelError as error:
            send(Failure(str(error), isinstance(error, Overlong)))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            send(Failure(f"the model job failed ({cause}); check the model, memory and disk space"))


def _send(replies: BinaryIO, reply: Reply) -> None:
    replies.write(msgspec.json.encode(reply) + b"\n")
    replies.flush()


def _read_until_orphaned(jobs: queue.SimpleQueue[bytes]) -> None:
    """Standard input ends however the parent dies, and so does this process, even in mid-job."""
    for line in sys.stdin.buffer:
        jobs.put(line)
    os._exit(0)


if __name__ == "__main__":
    serve(Runner().run)
