"""Time what users wait on in a busy hub, as a ratio to a new hub in the same run.

.venv/bin/python benchmarks/scale.py [--decisions 1000] [--members 50] [--open 200]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import httpx

from swarmd import SwarmConsensus
from swarmd.client.config_edits import set_policy
from swarmd.ledger.signatures import SigningKey
from swarmd.workflows.init import Founder, create_hub

REPEATS = 7
PAGES = ("/", "/?decided=true", "/proposals/pushed", "/members", "/ledger", "/api/proposals")


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class Swarm:
    def __init__(self, folder, members):
        folder.mkdir()
        self.hub, self.clone, self.numbers = folder / "hub", folder / "clone", count()
        self.names = [f"m{number}" for number in range(members)]
        keys = {name: SigningKey.generate(folder / name, name) for name in self.names}
        create_hub(self.hub, {name: Founder([key.public]) for name, key in keys.items()})
        self.url = json.loads(run("swarmd", "-C", self.hub, "start", "--json"))["url"]
        self.client = SwarmConsensus(self.hub, keys=folder)
        rule = ["consensus.threshold=0.001%", "consensus.min_approvals=3"]
        self.approve(self.client.propose("Any three", files=set_policy(rule)), self.names)
        run("git", "clone", "-q", self.hub, self.clone)
        run("swarmd", "-C", self.clone, "join", "--as=m0", f"--key={keys['m0'].path}")

    def propose(self):
        number = next(self.numbers)
        proposer, files = self.names[number % len(self.names)], {f"{number % 30}/{number}": "x"}
        return self.client.propose(f"p{number}", proposer=proposer, files=files)

    def approve(self, proposal, voters):
        for voter in voters:
            self.client.vote(proposal, "approve", voter)
        self.client.merge(proposal)

    def decide(self):
        proposal = self.propose()
        self.approve(proposal, proposal.waiting_for[:3])

    def push(self):
        run("git", "-C", self.clone, "commit", "-q", "--allow-empty", "-m", "Revise")
        run("git", "-C", self.clone, "push", "origin", "HEAD:refs/heads/proposals/pushed")

    def timings(self):
        def command(*words):
            return lambda: run("swarmd", "-C", self.clone, *words)

        def page(path):
            site.get(path)  # The first request compiles its template.
            return lambda: site.get(path).raise_for_status()

        self.push()
        site = httpx.Client(base_url=self.url, trust_env=False, timeout=600)
        for path in ("/api/verify", "/api/predictions"):
            site.get(path)
        paths = {
            "decision (Python)": self.decide,
            "commit and push": self.push,
            "show": command("show", "pushed"),
            "list": command("list"),
            **{f"GET {path}": page(path) for path in PAGES},
            "restart": command("restart"),
            "verify": command("verify"),
            "verify --full": command("verify", "--full"),
        }
        return {
            name: statistics.median(timed(work) for _ in range(REPEATS))
            for name, work in paths.items()
        }


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(folder, members, decisions, undecided):
    swarm = Swarm(folder, members)
    try:
        for _ in range(decisions):
            swarm.decide()
        for _ in range(undecided):
            swarm.propose()
        return swarm.timings()
    finally:
        run("swarmd", "-C", swarm.hub, "stop")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--decisions", type=int, default=1000)
    parser.add_argument("--members", type=int, default=50)
    parser.add_argument("--open", type=int, default=200)
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["GIT_CONFIG_GLOBAL"] = os.devnull
    with tempfile.TemporaryDirectory() as scratch:
        new = measure(Path(scratch, "new"), 5, 0, 0)
        busy = measure(Path(scratch, "busy"), options.members, options.decisions, options.open)
    print(f"{'':24}{'new':>10}{'busy':>10}")
    for name, seconds in busy.items():
        times = f"{new[name] * 1000:7.0f} ms{seconds * 1000:7.0f} ms"
        print(f"{name:24}{times}{seconds / new[name]:6.1f}x")


if __name__ == "__main__":
    main()
