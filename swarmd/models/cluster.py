"""A `Worker` whose jobs run on a Ray cluster.

Ray's client installs signal handlers, and exits or hangs when its cluster dies, so it runs in a
process of its own: `cluster_driver`, which takes jobs just as `worker_process` does. The driver
hands them to `cluster_machine`, which runs an ordinary `Worker` on one of the cluster's machines.
"""

import os
import re
import signal
import socket

from swarmd.models import extras
from swarmd.models.jobs import (
    EvaluationJob,
    Job,
    LocalModel,
    Outcome,
    PreflightJob,
    Report,
    TrainingJob,
)
from swarmd.models.worker import Process, Worker
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring

WAITING_FOR_ROOM = "waiting for room on the cluster"
JOINING = "reaching the cluster"

_ADDRESS = re.compile(r"(?:ray://)?(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)
_CONNECT_S = 5
# Ray sends a cluster no environment unless told to. The driver is not even given one to send.
_INHERITED = re.compile(
    r"PATH|HOME|TMPDIR|LD_LIBRARY_PATH|PYTHON\w+|RAY_(AUTH_\w+|USE_TLS|TLS_\w+)"
)
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the current directory
    "RAY_CLIENT_RECONNECT_GRACE_PERIOD": "0",  # or a cancelled job runs on for 30 s over ray://
    # On any system, this keeps a client from finding its own address by a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class ClusterWorker(Worker):
    """Jobs that need this machine's keys or folders still run here."""

    def __init__(self, address: str, *, programs: bool = True) -> None:
        super().__init__(programs=programs)
        self._driver = _Driver(address)

    def run(self, job: Job, report: Report) -> Outcome:
        return self._driver.run(job, report) if _travels(job) else super().run(job, report)

    def close(self) -> None:
        super().close()
        self._driver.close()


def scores_anywhere(scoring: Scoring) -> bool:
    """A command is scored in this machine's sandbox, with the tools that its owner chose."""
    return scoring.scorer != "command"


def require_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    found = _ADDRESS.fullmatch(address)
    if not found or int(found[3]) > 65535:
        raise ModelError(
            f"swarmd.ray is {address!r}; set it to HOST:PORT or ray://HOST:PORT with `git config`"
        )
    try:
        socket.create_connection((found[1] or found[2], int(found[3])), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise ModelError(
            f"cannot reach the Ray cluster at {address} ({error}); start it, or run jobs here"
            " with `git config --unset swarmd.ray` in the hub"
        ) from None


def lost_cluster(address: str, how: str) -> str:
    return f"lost the Ray cluster at {address} ({how}); check it with `ray status`"


def _travels(job: Job) -> bool:
    job = job.training if isinstance(job, PreflightJob) else job
    return (
        isinstance(job, EvaluationJob | TrainingJob)
        and isinstance(job.subject.model, LocalModel)
        and scores_anywhere(job.subject.scoring)
    )


class _Driver(Worker):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    def _check(self, job: Job) -> None:
        extras.require("cluster")

    def _spawn(self) -> Process:
        inherited = {name: os.environ[name] for name in os.environ if _INHERITED.fullmatch(name)}
        return Process("swarmd.models.cluster_driver", self._address, env=inherited | _RAY_SETTINGS)

    def _cause_of_death(self, process: Process) -> str:
        require_reachable(self._address)
        how = (
            "it stopped answering" if process.status() == -signal.SIGALRM else process.last_words()
        )
        return lost_cluster(self._address, how)
