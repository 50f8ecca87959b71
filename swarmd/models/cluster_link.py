"""All that swarmd asks of Ray: joining a cluster, taking room on a machine, and calling it.

Only `cluster_driver` imports this.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from swarmd.models.cluster import require_reachable
from swarmd.models.cluster_machine import code_digest
from swarmd.models.cores import MAX_THREADS
from swarmd.schema.errors import ModelError

PATIENCE_S = 30
_LOOK_AROUND_S = 2


class MachineLost(Exception):
    pass


class Room(NamedTuple):
    cpus: int
    gpus: int


def expect_to_return() -> None:
    """An alarm that nothing handles ends this process, wherever in Ray it hangs."""
    signal.alarm(PATIENCE_S)


def join(address: str) -> None:
    require_reachable(address)
    if ray.is_initialized():
        return
    if not address.startswith("ray://") and not _runs_ray_here():
        raise ModelError(
            f"this machine is no part of the Ray cluster at {address}; join it with `ray start"
            f" --address={address} --num-cpus=0`, or set swarmd.ray to ray://HOST:10001"
        )
    os.chdir("/")  # Ray puts the current directory on every machine's module path.
    try:
        ray.init(address, log_to_driver=False)
    except Exception as error:
        raise ModelError(
            f"cannot join the Ray cluster at {address} ({_gist(error)}); it needs the versions of"
            " Ray and Python that swarmd runs on, and the same RAY_AUTH_MODE and token"
        ) from None


def room_for(trains: bool) -> Room:
    """The cores of the smallest machine, so that a job fits any and two never crowd one core."""
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    offers = [offer for offer in offers if offer.get("CPU", 0) >= 1]
    if not offers:
        raise ModelError("no machine of the Ray cluster offers a CPU; add one with `ray start`")
    with_gpu = [offer for offer in offers if trains and offer.get("GPU", 0) >= 1]
    cpus = min(MAX_THREADS, *(int(offer["CPU"]) for offer in with_gpu or offers))
    return Room(cpus, int(bool(with_gpu)))


class Link:
    """A `cluster_machine.Machine` somewhere. Ray ends it when this process ends."""

    def __init__(self, address: str, room: Room, waiting: Callable[[], bool]) -> None:
        """`waiting` is asked now and then, until there is room, whether to go on waiting."""
        self.room, self.host, self._address = room, "a machine of the cluster", address
        self._actor = _actor_class().options(num_cpus=room.cpus, num_gpus=room.gpus).remote()
        try:
            self.host = self._get(self._actor.host.remote(), waiting)
            self._open()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: object) -> Any:
        return self._get(self._actor.call.remote(method, *arguments))

    def close(self) -> None:
        with suppress(Exception):
            ray.kill(self._actor)

    def _open(self) -> None:
        advice = "install the same swarmd as the hub's in the Python that runs Ray there"
        if problem := self._get(self._actor.open.remote(self.room.cpus)):
            raise ModelError(f"{self.host} cannot import swarmd ({problem}); {advice}")
        if (theirs := self.call("code")) != (ours := code_digest()):
            raise ModelError(
                f"{self.host} has another version of swarmd (its model code is {theirs}, not"
                f" {ours}); {advice}"
            )

    def _get(self, answer: Any, go_on: Callable[[], bool] = lambda: True) -> Any:
        while True:
            expect_to_return()
            try:
                return ray.get(answer, timeout=_LOOK_AROUND_S)
            except GetTimeoutError:
                require_reachable(self._address)
                if not go_on():
                    raise MachineLost("the machines that could take the job have left") from None
            except RayTaskError as error:
                raise ModelError(
                    f"{self.host} cannot take the job ({_gist(error)}); check its disk and memory"
                ) from None
            except RayError as error:
                raise MachineLost(f"{self.host}: {_gist(error)}") from None


def _actor_class() -> Any:
    # Ray sends a local class whole, so this runs even where swarmd is missing, and can say so.
    class SwarmdJob:
        def host(self) -> str:
            import socket

            return socket.gethostname()

        def open(self, threads: int) -> str | None:
            try:
                from swarmd.models.cluster_machine import Machine
            except ImportError as error:
                return str(error)
            self._machine = Machine(threads)
            return None

        def call(self, method: str, *arguments: object) -> object:
            return getattr(self._machine, method)(*arguments)

    return ray.remote(SwarmdJob)


def _runs_ray_here() -> bool:
    """Without a node on its own machine, `ray.init` waits a minute and then blames the head."""
    from ray._private.services import find_node_ids

    return bool(find_node_ids())


def _gist(error: Exception) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error.__cause__ or error
    return " ".join(str(cause).split())[:300]
