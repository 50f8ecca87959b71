"""Time one decision through each of swarmd's interfaces, and verification, beside gittuf.

    .venv/bin/python benchmarks/decisions.py [--decisions 100] [--files 100]

A decision is a signed commit, three approvals and the merge. Every contender works in one clone
that holds all keys. swarmd also pushes to a hub and syncs to disk; gittuf does neither.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from swarmd import SwarmConsensus
from swarmd.ledger.signatures import SigningKey

VOTERS = ("v1", "v2", "v3", "v4")
FIRST = 5  # the decisions that count as "a new repository"


class Contender:
    def __init__(self, folder, files):
        self.folder, self.work = folder, folder / "work"
        self.work.mkdir(parents=True)
        for name in ("author", *VOTERS):
            self.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name)
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "author")
        self.git("config", "user.email", "author@example.com")
        self.git("config", "gpg.format", "ssh")
        self.git("config", "user.signingkey", folder / "author")
        for number in range(files):
            path = self.work / f"{number % 50}/{number % 47}/{number}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n")
        self.git("add", ".")
        self.git("commit", "-qS", "--allow-empty", "-m", "Start")

    def run(self, *command, stdin=""):
        done = subprocess.run(command, cwd=self.work, input=stdin, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command}: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def git(self, *arguments, stdin=""):
        return self.run("git", *arguments, stdin=stdin)

    def timed_decision(self, name):
        self.git("checkout", "-q", "-b", name, self.start_point())
        (self.work / name).write_text(f"{name}\n")
        self.git("add", name)
        return timed(lambda: self.decide(name))

    def close(self):
        pass


class Gittuf(Contender):
    def __init__(self, folder, files):
        super().__init__(folder, files)
        signed = ("-k", folder / "v4")
        approvers = [folder / f"{name}.pub" for name in ("author", *VOTERS)]
        rule = ["--rule-name", "main", "--rule-pattern", "git:refs/heads/main"]
        rule += [word for key in approvers for word in ("--authorize-key", key)]
        self.run("gittuf", "trust", "init", *signed)
        self.run("gittuf", "trust", "add-policy-key", *signed, "--policy-key", folder / "v4.pub")
        self.run("gittuf", "policy", "init", *signed)
        for key in approvers:
            self.run("gittuf", "policy", "add-key", *signed, "--public-key", key)
        # The branch's first state has nobody's approval, so it is recorded under a threshold of 1.
        self.run("gittuf", "policy", "add-rule", *signed, *rule, "--threshold=1")
        self.run("gittuf", "policy", "apply")
        self.run("gittuf", "rsl", "record", "main")
        self.run("gittuf", "policy", "update-rule", *signed, *rule, "--threshold=3")
        self.run("gittuf", "policy", "apply")

    def start_point(self):
        return "main"

    def decide(self, name):
        self.git("commit", "-qS", "-m", name)
        self.run("gittuf", "rsl", "record", name)
        for voter in VOTERS[:2]:  # signing the log entry is the third approval
            self.run("gittuf", "attest", "authorize", "-k", self.folder / voter, "-f", name, "main")
        self.git("update-ref", "refs/heads/main", name)
        self.run("gittuf", "rsl", "record", "main")

    def timed_verify(self):
        return timed(lambda: self.run("gittuf", "verify-ref", "main"))


class Swarmd(Contender):
    def __init__(self, folder, files):
        super().__init__(folder, files)
        self.hub = folder / "hub"
        members = [f"--member={name}={folder / name}.pub" for name in ("author", *VOTERS)]
        self.run("swarmd", "init", self.hub, "--from", ".", *members)
        self.git("remote", "add", "origin", self.hub)
        self.url = json.loads(self.run("swarmd", "-C", self.hub, "start", "--json"))["url"]
        self.client = SwarmConsensus(self.work, keys=folder)

    def close(self):
        self.run("swarmd", "-C", self.hub, "stop")

    def start_point(self):
        self.git("fetch", "-q")
        self.base = self.git("rev-parse", "origin/main")
        return self.base

    def timed_verify(self):
        self.git("clone", "-qn", self.hub, self.folder / "audit")
        self.git("-C", self.folder / "audit", "remote", "set-url", "origin", "offline")
        return timed(lambda: self.run("swarmd", "-C", self.folder / "audit", "verify", "--full"))


class StockGit(Swarmd):
    def __init__(self, folder, files):
        super().__init__(folder, files)
        self.genesis, self.empty = self.client.verify().genesis, self.git("mktree")

    def decide(self, name):
        self.git("commit", "-qS", "-m", name)
        self.git("push", "-q", "origin", f"HEAD:refs/heads/proposals/{name}")
        vote = (
            f"approve {name}\n\nGenesis: {self.genesis}\nProposal: {name}\n"
            f"Revision: {self.base}..{self.git('rev-parse', 'HEAD')}\nVote: approve\n"
        )
        for voter in VOTERS[:3]:
            id_ = self.git("commit-tree", f"-S{self.folder / voter}", self.empty, stdin=vote)
            self.git("push", "-q", "origin", f"{id_}:refs/swarm/inbox/{id_}")
        while self.git("-C", self.hub, "rev-parse", "main") == self.base:
            pass


class Cli(Swarmd):
    def decide(self, name):
        self.git("commit", "-qS", "-m", name)
        self.run("swarmd", "propose", name)
        for voter in VOTERS[:3]:
            self.run("swarmd", "vote", name, "approve", "--key", self.folder / voter)
        self.run("swarmd", "wait", name)


class Python(Swarmd):
    def decide(self, name):
        diff = f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+{name}\n"
        proposal = self.client.propose(change=name, code_diff=diff, proposer="author")
        for voter in VOTERS[:3]:
            self.client.vote(proposal, vote="approve", voter=voter)
        self.client.merge(proposal)


class Http(Swarmd):
    def __init__(self, folder, files):
        super().__init__(folder, files)
        self.api = httpx.Client(base_url=f"{self.url}/api", trust_env=False)
        self.api.get("/queue")  # The first connection starts the server.

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def signature(self, member, draft):
        return SigningKey(self.folder / member).sign(draft["payload"].encode()).armored()

    def decide(self, name):
        files = {name: f"{name}\n"}
        draft = self.post("/drafts/proposal", change=name, proposer="author", files=files)
        signature = self.signature("author", draft)
        revision = self.post("/proposals", **draft, files=files, signature=signature)["revision"]
        for voter in VOTERS[:3]:
            vote = {"proposal": name, "revision": revision, "vote": "approve", "voter": voter}
            draft = self.post("/drafts/vote", **vote)
            self.post("/votes", **vote, signature=self.signature(voter, draft))
        assert self.api.get(f"/proposals/{name}/outcome").json()["state"] == "merged"


class GitHttp(StockGit):
    def __init__(self, folder, files):
        super().__init__(folder, files)
        self.git("remote", "set-url", "origin", self.url)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(kind, folder, options):
    contender = kind(folder / kind.__name__, options.files)
    try:
        seconds = [contender.timed_decision(f"c{number}") for number in range(options.decisions)]
        return (
            statistics.median(seconds[:FIRST]),
            statistics.median(seconds),
            contender.timed_verify(),
        )
    finally:
        contender.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--decisions", type=int, default=100)
    parser.add_argument("--files", type=int, default=100, help="files in the repository")
    options = parser.parse_args()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GITTUF_DEV": "1"}
    if not shutil.which("gittuf"):
        sys.exit("gittuf is not on PATH; Debian 13 packages it")

    print(f"{'':10}{f'first {FIRST}':>20}{f'all {options.decisions}':>20}{'verify':>20}")
    with tempfile.TemporaryDirectory() as scratch:
        peer = None
        for kind in (Gittuf, StockGit, GitHttp, Cli, Python, Http):
            result = measure(kind, Path(scratch), options)
            peer = peer or result
            cells = (f"{s * 1000:.0f} ms {p / s:5.1f}x" for s, p in zip(result, peer, strict=True))
            print(f"{kind.__name__:10}{''.join(f'{cell:>20}' for cell in cells)}", flush=True)


if __name__ == "__main__":
    main()
