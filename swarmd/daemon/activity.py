"""What the model jobs are doing, in a file that `status` and `train` read."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from swarmd.models.jobs import Progress

_FILE = "activity.json"
_WRITE_INTERVAL_S = 0.2


class Activity(msgspec.Struct):
    agent_id: str | None = None
    job: str | None = None
    progress: Progress | None = None
    stuck: dict[str, str] = {}  # why an agent's next job cannot run


def read_activity(folder: Path) -> Activity:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Activity)
    return Activity()


class Publisher:
    def __init__(self, folder: Path) -> None:
        self.activity, self._path, self._written_at = Activity(), folder / _FILE, 0.0
        self.publish()

    def doing(self, agent_id: str | None, job: str | None) -> None:
        self.activity = Activity(agent_id, job, None, self.activity.stuck)
        self.publish()

    def report(self, progress: Progress) -> None:
        self.activity.progress = progress
        if time.monotonic() - self._written_at > _WRITE_INTERVAL_S:
            self.publish()

    def publish(self) -> None:
        draft = self._path.with_suffix(".new")
        with suppress(OSError):  # a full disk must not stop the job that this describes
            draft.write_bytes(msgspec.json.encode(self.activity))
            draft.replace(self._path)
        self._written_at = time.monotonic()
