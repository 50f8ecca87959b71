"""The loss at each step of a training job. It outlasts restarts, and the job itself."""

from contextlib import suppress
from pathlib import Path

import msgspec

from swarmd.daemon import job_folders
from swarmd.models.jobs import Note, Progress, Report


class Loss(msgspec.Struct, frozen=True):
    step: int
    loss: float


def recording(folder: Path, agent_id: str, job: int, report: Report) -> Report:
    def record(news: Progress | Note) -> None:
        if isinstance(news, Progress) and news.loss is not None:
            with suppress(OSError), _path(folder, agent_id, job).open("ab") as file:
                file.write(msgspec.json.encode(Loss(news.done, news.loss)) + b"\n")
        report(news)

    return record


def history(folder: Path, agent_id: str, job: int) -> list[Loss]:
    """Steps that were taken again after a crash stand once."""
    losses: list[Loss] = []
    with suppress(FileNotFoundError), _path(folder, agent_id, job).open("rb") as file:
        for line in file:
            with suppress(msgspec.DecodeError):  # cut short by a crash
                loss = msgspec.json.decode(line, type=Loss)
                while losses and losses[-1].step >= loss.step:
                    losses.pop()
                losses.append(loss)
    return losses


def _path(folder: Path, agent_id: str, job: int) -> Path:
    return job_folders.of(folder, agent_id) / f"loss-{job}.jsonl"
