"""The process behind a `ClusterWorker`: it sees one job at a time through a Ray cluster.

No file system is shared. Models and adapters go out by hash, the checkpoint comes back whenever it
is written, and so a job whose machine is lost goes on from there on another. Only this process
answers the job, so there is one result however many machines began it.
"""

import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from swarmd.models import store
from swarmd.models.cluster import JOINING, WAITING_FOR_ROOM, lost_cluster, require_reachable
from swarmd.models.cluster_files import CHUNK_BYTES, Arrival, chunks
from swarmd.models.jobs import (
    EvaluationJob,
    Failure,
    Job,
    LocalModel,
    Note,
    Outcome,
    PreflightJob,
    Progress,
    Reply,
    Report,
    Subject,
    TrainingJob,
)
from swarmd.models.worker_process import serve
from swarmd.schema.errors import ModelError

if TYPE_CHECKING:
    from swarmd.models.cluster_link import Link

# A job that takes its machine down must not take down every machine.
MAX_MACHINES_LOST = 3
_OUTPUT, _CHECKPOINT = "adapter.gguf", "checkpoint"
_NEWS: msgspec.json.Decoder[list[Reply]] = msgspec.json.Decoder(list[Reply])


class Driver:
    def __init__(self, address: str) -> None:
        self._address = address
        self._visit: _Visit | None = None

    def run(self, job: Job, report: Report) -> Outcome:
        require_reachable(self._address)
        if self._visit is None:
            report(Progress(JOINING, 0, 0))
        from swarmd.models import cluster_link  # Slow, and not needed to find the cluster down.

        try:
            cluster_link.expect_to_return()
            cluster_link.join(self._address)
            for _ in range(MAX_MACHINES_LOST):
                try:
                    return self._visit_for(job, report).run(job, report)
                except cluster_link.MachineLost as lost:
                    cause = str(lost)
                    report(Note("cluster_machine_lost", {"reason": cause}))
                    self._leave()
            raise ModelError(
                f"the job lost its machine {MAX_MACHINES_LOST} times ({cause}); check the"
                " cluster's memory and `ray status`"
            )
        except ConnectionError as error:  # over ray://
            require_reachable(self._address)
            raise ModelError(lost_cluster(self._address, type(error).__name__)) from None
        except BaseException:
            self._leave()
            raise
        finally:
            signal.alarm(0)

    def _visit_for(self, job: Job, report: Report) -> "_Visit":
        """A machine is kept from job to job, and with it the loaded model."""
        from swarmd.models.cluster_link import Link, room_for

        trains = not isinstance(job, EvaluationJob)
        room = room_for(trains)
        if self._visit and self._visit.link.room != room:
            self._leave()
        if self._visit is None:
            report(Progress(WAITING_FOR_ROOM, 0, 0))
            self._visit = _Visit(Link(self._address, room, lambda: room_for(trains) == room))
        report(Progress(f"starting on {self._visit.link.host}", 0, 0))
        report(Note("cluster_job", {"machine": self._visit.link.host, "cpus": room.cpus}))
        return self._visit

    def _leave(self) -> None:
        if self._visit:
            self._visit.link.close()
        self._visit = None


class _Visit:
    """The jobs run on one machine."""

    def __init__(self, link: "Link") -> None:
        self.link = link
        self._paths: dict[str, str] = {}  # there, by hash
        self._fetched: dict[str, str] = {}  # the stamp that each file last came back with

    def run(self, job: Job, report: Report) -> Outcome:
        self.link.call("start", msgspec.json.encode(self._moved(job, report)))
        while True:
            for reply in _NEWS.decode(self.link.call("news")):
                if isinstance(reply, Failure):
                    raise ModelError(f"on {self.link.host}: {reply.message}")
                if not isinstance(reply, Progress | Note):
                    if isinstance(job, TrainingJob):
                        self._fetch(_OUTPUT, Path(job.output_path))
                    return reply
                report(reply)
            if isinstance(job, TrainingJob) and job.checkpoint_path:
                self._fetch(_CHECKPOINT, Path(job.checkpoint_path))

    def _moved(self, job: Job, report: Report) -> Job:
        if isinstance(job, PreflightJob):
            return PreflightJob(self._moved_training(job.training, report))
        if isinstance(job, EvaluationJob):
            return replace(job, subject=self._moved_subject(job.subject, report))
        assert isinstance(job, TrainingJob)
        moved = self._moved_training(job, report)
        if job.checkpoint_path and (checkpoint := Path(job.checkpoint_path)).is_file():
            self._send(checkpoint, store.file_sha256(checkpoint), _CHECKPOINT, report)
        return moved

    def _moved_training(self, job: TrainingJob, report: Report) -> TrainingJob:
        return replace(
            job,
            subject=self._moved_subject(job.subject, report),
            base=self._moved_model(job.base, report),
            output_path=self.link.call("clear", _OUTPUT),
            checkpoint_path=job.checkpoint_path and self.link.call("clear", _CHECKPOINT),
        )

    def _moved_subject(self, subject: Subject, report: Report) -> Subject:
        assert isinstance(subject.model, LocalModel)
        adapter = subject.adapter_path
        return replace(
            subject,
            model=self._moved_model(subject.model, report),
            adapter_path=adapter
            and self._provide(Path(adapter), store.file_sha256(Path(adapter)), report),
            sandbox_tools=[],
            sandbox_hidden=[],
        )

    def _moved_model(self, model: LocalModel, report: Report) -> LocalModel:
        return replace(model, path=self._provide(Path(model.path), model.sha256, report))

    def _provide(self, path: Path, sha256: str, report: Report) -> str:
        if sha256 not in self._paths:
            while not self.link.call("reserve", sha256):
                time.sleep(0.2)
            found = self.link.call("find", sha256)
            self._paths[sha256] = found or self._send(path, sha256, None, report)
            self.link.call("release")
        return self._paths[sha256]

    def _send(self, path: Path, sha256: str, own_name: str | None, report: Report) -> str:
        """A file with `own_name` is for this job alone. Any other stays on the machine."""
        size, host = path.stat().st_size, self.link.host
        self.link.call("expect", own_name or f"{sha256}.gguf", own_name is None)
        with path.open("rb") as file:
            for number, chunk in enumerate(chunks(file)):
                report(Progress(f"sending MiB to {host}", number * CHUNK_BYTES >> 20, size >> 20))
                self.link.call("receive", chunk)
        arrived: str | None = self.link.call("keep_if", sha256)
        if arrived is None:
            raise ModelError(
                f"{path} reached {host} without its SHA-256 {sha256[:12]}, so it is corrupt; pull"
                " it again with `swarmd model pull`"
            )
        report(Note("cluster_file_sent", {"machine": host, "sha256": sha256, "bytes": size}))
        return arrived

    def _fetch(self, name: str, path: Path) -> None:
        offered = self.link.call("offer", name, self._fetched.get(name))
        if offered is None:
            return
        stamp, sha256 = offered
        arrival = Arrival(path)
        while chunk := self.link.call("send"):
            arrival.write(chunk)
        if not arrival.keep_if(sha256):
            raise ModelError(f"{name} came back from {self.link.host} damaged; check its disk")
        self._fetched[name] = stamp


if __name__ == "__main__":
    serve(Driver(sys.argv[1]).run)
