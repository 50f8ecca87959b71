"""`kill -9` the daemon at random under load, and sometimes a pusher, then check the ledger.

PYTHONPATH=tests .venv/bin/python tests/durability/kill_storm.py [--kills 200] [--gc]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from pusher import read_journal
from scenario import POLICIES, assert_took_effect_once, is_settled, new_swarm
from support import git, until

from swarmd.daemon import packing

PUSHERS = {"git1": "a", "git2": "b", "python1": "c", "python2": "a"}
GC = (("gc", "--prune=now"), ("pack-refs", "--all"), ("repack", "-ad"), ("prune",))
LONGEST_LIFE_S = 0.4


class Storm:
    def __init__(self, folder, policy):
        self.folder, self.log = folder, folder / "log"
        self.swarm = new_swarm(folder, policy)
        self.swarm.close()
        self.hub, self.running = self.swarm.hub, {}
        for name in PUSHERS:
            (folder / f"{name}.journal").touch()
            git(folder, "clone", "-q", "--bare", "--no-local", self.hub, f"{name}.git")

    def spawn(self, name, *command, **options):
        with self.log.open("a") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, *command], stderr=log, start_new_session=True, **options
            )

    def start_pusher(self, name):
        self.spawn(name, Path(__file__).with_name("pusher.py"), self.folder, name, PUSHERS[name])

    def start_daemon(self):
        ready, tell = os.pipe()
        command = ("-m", "swarmd", "-C", self.hub, "run", f"--ready-fd={tell}")
        self.spawn("daemon", *command, pass_fds=[tell])
        os.close(tell)
        with os.fdopen(ready) as pipe:
            assert (said := pipe.read()) == "ready", said

    def kill(self, name):
        """With its children, so that a pusher's `git receive-pack` dies in mid-write too."""
        victim = self.running.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(victim.pid, signal.SIGKILL)
        return victim.wait() == -signal.SIGKILL

    def collect_garbage(self):
        """As an operator might. Git may refuse or find a lock taken, but must do no harm."""
        for command in GC:
            git(self.hub, *command, status=None)

    def keep_collecting(self):
        for chore in cycle((self.collect_garbage, lambda: packing.pack(self.hub))):
            if (self.folder / "finish").exists():
                return
            chore()

    def journal(self, kind):
        journals = (read_journal(self.folder / f"{name}.journal") for name in PUSHERS)
        return [v for journal in journals for k, v in journal.items() if k.startswith(f"{kind} ")]


def storm(folder, kills, seed=1, policy="default", gc=False):
    rng, it, pusher_kills = random.Random(seed), Storm(folder, policy), 0
    collector = threading.Thread(target=it.keep_collecting if gc else None)
    try:
        for name in PUSHERS:
            it.start_pusher(name)
        collector.start()
        until(lambda: len(it.journal("begun")) >= len(PUSHERS))
        for _ in range(kills):
            it.start_daemon()
            time.sleep(rng.uniform(0, LONGEST_LIFE_S))
            assert it.kill("daemon"), it.log.read_text()[-3000:]
            if rng.random() < 0.4:
                name = rng.choice([*PUSHERS])
                assert it.kill(name), it.log.read_text()[-3000:]
                it.start_pusher(name)
                pusher_kills += 1
            if gc:
                it.collect_garbage()
        it.start_daemon()
        (folder / "finish").touch()
        collector.join()
        for name in PUSHERS:
            assert it.running[name].wait(120) == 0, it.log.read_text()[-3000:]
        until(lambda: is_settled(it.hub))
    finally:
        (folder / "finish").touch()
        for name in [*it.running]:
            it.kill(name)

    proposals, votes, log = it.journal("begun"), it.journal("vote"), it.log.read_text()
    assert_took_effect_once(it.hub, proposals, votes)
    assert "Traceback" not in log, log
    return {
        "daemon_kills": kills,
        "pusher_kills": pusher_kills,
        "landed_once": len(proposals),
        "acknowledged_votes_recorded_once": len(votes),
        "pushes_tried_again": it.journal("failed"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--policy", choices=POLICIES, default="default")
    parser.add_argument("--gc", action="store_true", help="also collect garbage all the while")
    scratch = Path(tempfile.mkdtemp())
    print(f"Working in {scratch}", file=sys.stderr)
    print(json.dumps(storm(scratch, **vars(parser.parse_args())), indent=2))
