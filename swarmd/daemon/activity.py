"""What the model jobs are doing, in files that any process of the hub's machine can read."""

from contextlib import suppress
from pathlib import Path

import msgspec

from swarmd.daemon import job_folders
from swarmd.daemon.due import Due
from swarmd.models.jobs import Progress

_TROUBLES = "job-troubles.json"


class Run(msgspec.Struct, frozen=True):
    due: Due
    by_hand: bool
    started_at: int
    progress: Progress | None = None


class Trouble(msgspec.Struct, frozen=True):
    """Why the daemon's last try at a job failed, and when it will try again."""

    due: Due
    reason: str
    retry_at: float


def publish_run(folder: Path, run: Run) -> None:
    _publish(job_folders.of(folder, run.due.owner) / job_folders.RUN_FILE, run)


def withdraw_run(folder: Path, owner: str) -> None:
    (job_folders.of(folder, owner) / job_folders.RUN_FILE).unlink(missing_ok=True)


def read_run(folder: Path, owner: str) -> Run | None:
    with suppress(OSError, msgspec.DecodeError):
        described = (job_folders.of(folder, owner) / job_folders.RUN_FILE).read_bytes()
        if job_folders.is_claimed(folder, owner):
            return msgspec.json.decode(described, type=Run)
    return None


def read_runs(folder: Path) -> list[Run]:
    runs = (read_run(folder, owner) for owner in job_folders.owners(folder, job_folders.RUN_FILE))
    return sorted(filter(None, runs), key=lambda run: run.started_at)


def publish_troubles(folder: Path, troubles: list[Trouble]) -> None:
    _publish(folder / _TROUBLES, troubles)


def read_troubles(folder: Path) -> list[Trouble]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _TROUBLES).read_bytes(), type=list[Trouble])
    return []


def _publish(path: Path, content: object) -> None:
    draft = path.with_suffix(".new")
    with suppress(OSError):  # a full disk must not stop the job that this describes
        draft.write_bytes(msgspec.json.encode(content))
        draft.replace(path)
