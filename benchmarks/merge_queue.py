"""Time the merge queue beside a plain Git loop, and votes while a check runs.

    .venv/bin/python benchmarks/merge_queue.py [--proposals 32] [--check-seconds 1]

The peer is the simplest safe queue: `git merge`, run the check, and keep or undo the merge. It has
no votes, signatures or sandbox. One proposal fails the check.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from decisions import VOTERS, Contender, Python, timed

from swarmd.client.config_edits import set_policy

LONG_CHECKS = {"waiting": "sleep 600", "computing": "yes >/dev/null & yes >/dev/null"}


def contents(options):
    bad = options.proposals * 2 // 5
    return {f"p{n:03}": "BAD" if n == bad else "good" for n in range(options.proposals)}


def one_by_one(folder, check, options):
    peer = Contender(folder, options.files)
    for name, content in contents(options).items():
        peer.git("checkout", "-q", "-b", name, "main")
        (peer.work / name).write_text(content)
        peer.git("add", name)
        peer.git("commit", "-qm", name)
    peer.git("checkout", "-q", "main")

    def work():
        for name in contents(options):
            peer.git("merge", "-q", "--no-ff", "--no-edit", name)
            if subprocess.run(check, shell=True, cwd=peer.work, capture_output=True).returncode:
                peer.git("reset", "-q", "--hard", "HEAD^")

    return timed(work)


def passed(client, name, files):
    proposal = client.propose(name, files=files, proposer="author", name=name)
    for voter in VOTERS[:3]:
        client.vote(proposal, "approve", voter)
    return proposal


def use_check(client, command):
    client.merge(passed(client, "policy", set_policy([f"checks.tests.command={command}"])))


def batched(swarm, check, options):
    client = swarm.client
    use_check(client, check)
    client.pause(key=swarm.hub / "swarmd/node.key")
    queued = [passed(client, name, {name: text}) for name, text in contents(options).items()]

    def work():
        client.resume(key=swarm.hub / "swarmd/node.key")
        return [client.wait(proposal).state for proposal in queued]

    seconds = timed(work)
    runs = sum(event["event"] == "checked" for entry in client.log() for event in entry.events)
    return seconds, runs, sum(client.show(proposal).state == "merged" for proposal in queued)


def rejection_seconds(client, prefix):
    """From a proposal to its recorded outcome, which needs no check."""

    def reject(name):
        proposal = client.propose(name, files={name: "x"}, proposer="author", name=name)
        for voter in VOTERS[:2]:
            client.vote(proposal, "reject", voter)
        client.wait(proposal)

    return statistics.median(timed(lambda n=n: reject(f"{prefix}{n}")) for n in range(40))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--proposals", type=int, default=32)
    parser.add_argument("--check-seconds", type=float, default=1)
    parser.add_argument("--files", type=int, default=100, help="files in the repository")
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["GIT_CONFIG_GLOBAL"] = os.devnull
    check = f"sleep {options.check_seconds}; ! grep BAD p*"

    with tempfile.TemporaryDirectory() as scratch:
        peer_s = one_by_one(Path(scratch, "peer"), check, options)
        print(f"one by one: {peer_s:.1f} s, {options.proposals} runs")
        swarm = Python(Path(scratch, "swarmd"), options.files)
        try:
            seconds, runs, landed = batched(swarm, check, options)
            print(f"swarmd: {seconds:.1f} s, {runs} runs, {landed} landed, {peer_s / seconds:.1f}x")
            print(f"a rejection, queue empty: {rejection_seconds(swarm.client, 'a') * 1000:.0f} ms")
            for kind, command in LONG_CHECKS.items():
                use_check(swarm.client, command)
                for number in range(0 if swarm.client.queue().queued else options.proposals):
                    passed(swarm.client, f"q{number}", {f"q{number}": "x"})
                seconds = rejection_seconds(swarm.client, kind)
                assert swarm.client.queue().checking
                print(f"a rejection, queue full and a check {kind}: {seconds * 1000:.0f} ms")
        finally:
            swarm.close()


if __name__ == "__main__":
    main()
