"""A real Ray cluster on loopback. Its machines share no model store."""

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
from support import until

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
        self.nodes = {}
        # Even with statistics off, a head without this file asks the clouds' metadata services
        # where it is, and one with a URL to report to says that they are off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self._env = AUTHENTICATION | {
            "HOME": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, and no look for a route out
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }

    def start_head(self):
        self.client_port = free_port()
        options = ["--head", f"--port={self.port}", f"--temp-dir={self.folder}", "--no-monitor"]
        options += ["--include-dashboard=false", f"--ray-client-server-port={self.client_port}"]
        self._start("head", 0, options)

    def start_machine(self, name, **env):
        self._start(name, 1, [f"--address={self.address}"], env)

    def wait_until_up(self):
        for name, node in self.nodes.items():
            log = self.folder / f"{name}.log"
            until(lambda: node.poll() is not None or "--block" in log.read_text())  # noqa: B023
            assert node.poll() is None, log.read_text()

    def processes(self, name):
        node = psutil.Process(self.nodes[name].pid)
        return [node, *node.children(recursive=True)]

    def kill(self, name):
        for process in self.processes(name) if self.nodes[name].poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.nodes.pop(name).wait()

    def close(self):
        for name in list(self.nodes):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, name, cpus, options, env=None):
        command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *options]
        command += [f"--num-cpus={cpus}", "--num-gpus=0", '--resources={"TPU": 0}']
        command += ["--node-ip-address=127.0.0.1", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--object-store-memory=100000000", "--dashboard-agent-listen-port=0"]
        command += ["--include-log-monitor=false", "--disable-usage-stats"]
        store = {"SWARMD_MODELS": str(self.folder / name)}
        with (self.folder / f"{name}.log").open("w") as log:
            self.nodes[name] = subprocess.Popen(
                command,
                env=os.environ | self._env | store | (env or {}),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
