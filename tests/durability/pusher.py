"""A member's agent that proposes and gathers votes without end, and may be killed at any time.

It notes each acknowledgement in a journal, and never sends that step again.
"""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

from scenario import voters_on
from support import until

from swarmd import SwarmConsensus
from swarmd.ledger.hub import Hub
from swarmd.schema.errors import SwarmError

TRIES = 5


def read_journal(path):
    return dict(map(json.loads, path.read_text().splitlines()))


class InProcess:
    def __init__(self, folder, _name):
        self.client = SwarmConsensus(folder / "hub", keys=folder / "keys")

    def propose(self, name, proposer):
        return self.client.propose(name, files={name: name}, proposer=proposer, name=name).revision

    def vote(self, name, revision, voter):
        return self.client.vote(name, "approve", voter, revision=revision).commit


class StockGit:
    """Its commits are dated alike, so that a step tried again sends the same one."""

    def __init__(self, folder, name):
        self.hub, self.keys, self.clone = folder / "hub", folder / "keys", folder / f"{name}.git"
        self.base = self.git("rev-parse", "main")
        self.genesis = self.git("rev-list", "--first-parent", "swarm/ledger").split()[-1]

    def git(self, *arguments, stdin=""):
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1700000000 +0000")
        settings = ("-c", "gpg.format=ssh", "-c", "user.name=a", "-c", "user.email=a@example.com")
        command = ["git", "-C", self.clone, *settings, *arguments]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=os.environ | dates
        )
        if done.returncode:
            raise SwarmError(done.stderr)
        return done.stdout.strip()

    def propose(self, name, proposer):
        blob = self.git("hash-object", "-w", "--stdin", stdin=name)
        listing = f"{self.git('ls-tree', self.base)}\n100644 blob {blob}\t{name}\n"
        tree = self.git("mktree", stdin=listing)
        tip = self.git(
            "commit-tree", f"-S{self.keys / proposer}", "-p", self.base, tree, "-m", name
        )
        self.git("push", self.hub, f"{tip}:refs/heads/proposals/{name}")
        return f"{self.base}..{tip}"

    def vote(self, name, revision, voter):
        fields = f"Genesis: {self.genesis}\nProposal: {name}\nRevision: {revision}\nVote: approve\n"
        signed = (f"-S{self.keys / voter}", self.git("mktree"))
        vote = self.git("commit-tree", *signed, stdin=f"approve {name}\n\n{fields}")
        self.git("push", self.hub, f"{vote}:refs/swarm/inbox/{vote}")
        return vote


def main(folder, own_name, proposer):
    path, hub = folder / f"{own_name}.journal", Hub(folder / "hub")
    done = read_journal(path)
    way = (StockGit if own_name.startswith("git") else InProcess)(folder, own_name)

    def note(key, value):
        done[key] = value
        with path.open("a") as journal:
            journal.write(json.dumps([key, value]) + "\n")

    def step(key, send, *arguments):
        for tries_left in reversed(range(TRIES)):
            try:
                if key not in done:
                    note(key, send(*arguments))
                return done[key]
            except SwarmError as error:
                note(f"failed {own_name} {len(done)}", str(error))
                assert tries_left, error
        return None

    for number in count():
        name = f"{own_name}-{number}"
        if f"begun {name}" not in done:
            if (folder / "finish").exists():
                return
            note(f"begun {name}", name)
        revision = step(f"proposal {name}", way.propose, name, proposer)
        for voter in voters_on(proposer):
            step(f"vote {name} {voter}", way.vote, name, revision, voter)
        # A few ahead of the daemon, but not so many as to meet the cap on open proposals.
        earlier = f"refs/heads/proposals/{own_name}-{number - 5}"
        until(lambda ref=earlier: hub.ref(ref) is None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
