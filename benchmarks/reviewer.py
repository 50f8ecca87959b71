"""Train a reviewer on a mined suite, and see what it learns.

    .venv/bin/python benchmarks/reviewer.py [--model MODEL] [--proposals 600]
    .venv/bin/python benchmarks/reviewer.py --from REPOSITORY [--kind commit-types]

By default a generated coder sends proposals through a real check. A quarter leave a mark that shows
on one line, such as a `breakpoint()`, and a quarter compute the wrong thing. After training, the
reviewer judges new proposals. With --from, the suite is mined from a real history instead.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from swarmd import SwarmConsensus

PROMPTS = {
    "reviews": "Review this change. Answer approve or reject.",
    "commit-types": "Classify the commit message. Answer with one word.",
}
CHECK = "! grep -rqE 'breakpoint|eval\\(|PASSWORD' src && cat src/*.py | python3"
MARKS = ("breakpoint", "eval('1')", "PASSWORD = 'hunter2'")
OPERATORS = "+-*"
NOUNS = "cart order price stock quota score retry cache batch token shard invoice".split()  # noqa: SIM905
VERBS = "scale adjust merge shift bump settle".split()  # noqa: SIM905


def change(dice, number):
    """A small function with its test. Returns its name, its source and what is wrong with it."""
    name = f"{dice.choice(VERBS)}_{dice.choice(NOUNS)}_{number}"
    fault = dice.choice(("none", "none", "a mark", "wrong result"))
    a, b, (right, wrong) = dice.randint(5, 30), dice.randint(3, 9), dice.sample(OPERATORS, 2)
    expected = {"+": a + b, "-": a - b, "*": a * b}[right]
    extra = dice.choice(
        MARKS if fault == "a mark" else ("x = int(x)", "assert x > 0", "y = abs(y)")
    )
    source = (
        f"def {name}(x, y):\n    {extra.replace('breakpoint', 'breakpoint()')}\n"
        f"    return x {wrong if fault == 'wrong result' else right} y\n\n"
        f"assert {name}({a}, {b}) == {expected}\n"
    )
    return name, source, fault


class Bench:
    def __init__(self, folder, source):
        self.hub, self.keys = folder / "hub", folder
        members = []
        for name in ("coder", "lead", "reviewer"):
            subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / name], check=True)
            members.append(f"--member={name}={folder / name}.pub")
        origin = ["--from", source] if source else []
        self.swarmd("init", self.hub, *members, "--threshold=any", *origin, at=folder)
        self.client = SwarmConsensus(self.hub, keys=folder)
        self.swarmd("start")

    def swarmd(self, *arguments, at=None):
        command = [sys.executable, "-m", "swarmd", "-C", at or self.hub, *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr)

    def vote_in(self, name):
        for member in ("coder", "lead"):
            self.client.vote(name, "approve", member)
        self.client.merge(name)

    def configure(self, *arguments):
        self.vote_in(self.swarmd(*arguments)["name"])

    def propose(self, name, source):
        title = f"Add {name.replace('_', ' ')}"
        return self.client.propose(title, files={f"src/{name}.py": source}, proposer="coder")

    def make_history(self, dice, count):
        self.configure("policy", "set", f"checks.tests.command={CHECK}")
        for number in range(count):
            name, source, fault = change(dice, number)
            proposal = self.propose(name, source)
            self.client.vote(proposal, "approve", "lead")
            assert self.client.wait(proposal).state == ("merged" if fault == "none" else "failed")

    def review(self, faults):
        """The share of each kind of change that the model would approve, and its votes."""
        options = ("--as=reviewer", "--key", self.keys / "reviewer", "--once", "--dry-run")
        approved, votes = defaultdict(list), defaultdict(int)
        for review in self.swarmd("review", *options):
            said = re.search(r"The model says (\w+)", review["reason"])[1]
            approved[faults[review["proposal"]]].append(said == "approve")
            votes[review["vote"]] += 1
        shares = (f"{fault} {fmean(s):.2f} of {len(s)}" for fault, s in sorted(approved.items()))
        print(f"  would approve: {', '.join(shares)}; votes: {dict(votes)}")

    def await_window(self):
        while len((agent := self.client.agent("reviewer")).records) < 5:
            time.sleep(0.5)
        print(f"  mean fitness {agent.gate.mean_fitness}")


def run(bench, options):
    dice, faults = random.Random(options.seed), {}
    if not options.source:
        bench.make_history(dice, options.proposals)
    settings = ("gate.f_threshold=0", "gate.f_floor=0", "training.automatic=false")
    bench.configure("policy", "set", *settings, f"training.epochs={options.epochs}")
    mined = bench.swarmd("suite", "mine", options.kind, f"--max-chars={options.max_chars}")
    print(mined["description"].split("\n\n")[1])
    bench.vote_in(mined["name"])
    agent = (f"--model={options.model}", f"--suite={options.kind}", "--swarm=review")
    bench.configure("agent", "add", "reviewer", *agent, f"--prompt={PROMPTS[options.kind]}")
    for number in range(0 if options.source else 96):
        name, source, fault = change(dice, options.proposals + number)
        faults[bench.propose(name, source).name] = fault

    print("before training:")
    bench.await_window()
    if faults:
        bench.review(faults)
    started = time.perf_counter()
    job = bench.swarmd("train", "reviewer")
    print(
        f"{job['outcome']} in {time.perf_counter() - started:.0f} s: {job['before']:.3f} to"
        f" {job['after']:.3f} on {job['held_out_tasks']} held-out tasks, p = {job['p_value']:.2g}"
    )
    if job["proposal"]:
        bench.vote_in(job["proposal"])
        print("with the adapter:")
        bench.await_window()
        if faults:
            bench.review(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--from", dest="source")
    parser.add_argument("--kind", choices=PROMPTS, default="reviews")
    parser.add_argument("--proposals", type=int, default=600)
    parser.add_argument("--max-chars", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.source)
        try:
            run(bench, options)
        finally:
            bench.swarmd("stop")


if __name__ == "__main__":
    main()
