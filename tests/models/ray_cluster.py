"""A real Ray cluster on loopback. Its machines share no model store.

Run as a program, this is the process that starts them, so that Ray stays out of the tests' own.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

AUTHENTICATION = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # short: it holds Unix sockets
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.nodes = {}  # the processes that each began with
        # Even with statistics off, a head without this file asks the clouds' metadata services
        # where it is, and one with a URL to report to says that they are off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        env = AUTHENTICATION | {
            "HOME": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, and no look for a route out
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }
        self._starter = subprocess.Popen(
            [sys.executable, __file__],
            env=os.environ | env,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start_head(self, **options):
        quiet = {"include_dashboard": False, "no_monitor": True, "include_log_monitor": False}
        self._start("head", num_cpus=0, gcs_server_port=self.port, **quiet | options)

    def start_machine(self, name, **env):
        self._start(name, num_cpus=1, env_vars={"SWARMD_MODELS": str(self.folder / name), **env})

    def processes(self, name):
        return [found for process in self.nodes[name] for found in _family(process)]

    def kill(self, name):
        _kill(self.processes(name))
        del self.nodes[name]

    def close(self):
        with self._starter:
            _kill(_family(psutil.Process(self._starter.pid)))
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, name, **options):
        # On a machine with a TPU, Ray would ask Google's metadata service about it.
        options |= {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
        print(json.dumps(options), file=self._starter.stdin, flush=True)
        self.nodes[name] = list(map(psutil.Process, json.loads(self._starter.stdout.readline())))


def _family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    from ray import cluster_utils

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cluster = cluster_utils.Cluster(shutdown_at_exit=False)
    for line in sys.stdin:
        node = cluster.add_node(**json.loads(line))
        pids = [info.process.pid for infos in node.all_processes.values() for info in infos]
        print(json.dumps(pids), file=answers, flush=True)
    cluster.shutdown()
