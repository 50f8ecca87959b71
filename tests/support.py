"""A real hub for tests, and stock Git to act on it."""

import json
import os
import subprocess
import time
from decimal import Decimal

from swarmd import SwarmConsensus
from swarmd.client import config_edits
from swarmd.daemon import process
from swarmd.daemon.checker import Checker
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger.hub import Hub
from swarmd.workflows.init import Founder, create_hub

MEMBERS = "abcdefg"
LEDGER = "refs/heads/swarm/ledger"


def run(*command, cwd=None, stdin="", status=0, env=None):
    """Any status passes where `status` is None. No command may show a traceback."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        env=os.environ | (env or {}),
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def git(folder, *arguments, **options):
    return run("git", "-C", folder, *arguments, **options).stdout.strip()


def cli(folder, *arguments, **options):
    return run("swarmd", "-C", folder, *arguments, **options)


def cli_json(folder, *arguments, **options):
    return json.loads(cli(folder, *arguments, "--json", **options).stdout)


def until(condition, timeout_s=60):
    give_up = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return result


def commit(folder, files, message="Change", *options):
    for path, content in files.items():
        if content is None:
            (folder / path).unlink()
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content)
    git(folder, "add", "--all")
    git(folder, "commit", "-q", "--allow-empty", "-m", message, *options)
    return git(folder, "rev-parse", "HEAD")


def rewrap(raw):
    """Encode a commit's signature another way, which changes the commit's id."""
    return raw.replace("\n U1NIU0lH", "\n U1NI\n U0lH")


class Swarm:
    def __init__(self, folder, keys, members, bases=None, roles=None, emails=None, **options):
        self.folder, self.keys, self.hub = folder, keys, folder / "hub"
        founders = {
            name: Founder(
                [self.public_key(name)],
                (emails or {}).get(name, ()),
                Decimal(bases[name]) if name in (bases or {}) else None,
                (roles or {}).get(name, ()),
            )
            for name in members
        }
        self.created = create_hub(self.hub, founders, **options)
        self.genesis = self.created.genesis
        self.client = SwarmConsensus(self.hub, keys=keys)
        self._sequencer = None
        self.runs = []  # the proposals of each candidate that `drain` checked

    def close(self):
        process.stop(self.hub / "swarmd")
        self.client.close()

    def public_key(self, name):
        return (self.keys / f"{name}.pub").read_text()

    def start(self):
        return cli_json(self.hub, "start")["pid"]

    def advance(self):
        self._sequencer = self._sequencer or Sequencer(Hub(self.hub))
        return self._sequencer.advance()

    def drain(self):
        """Run the queue and its checks, in the real sandbox, until nothing more can happen."""
        checker = Checker(self.hub, lambda: None)
        self.advance()
        while (candidate := self._sequencer.candidate) and checker.run_next(candidate):
            self.runs.append(list(candidate.tips))
            self.advance()

    def set_policy(self, *assignments):
        self.land("policy", config_edits.set_policy(assignments))

    def passed(self, name="change", files=None, by="a", **declared):
        proposal = self.propose(name, files, by, **declared)
        self.vote(proposal, proposal.waiting_for)
        return proposal

    def blockers(self, proposal):
        return "\n".join(self.client.show(str(proposal)).blocked_by)

    def ref(self, name):
        return git(self.hub, "rev-parse", "--verify", "--quiet", name, status=None) or None

    def read(self, path):
        return git(self.hub, "show", f"HEAD:{path}")

    def clone(self, member=None, name=None, url=None):
        """A member's clone is set up to sign by stock Git alone."""
        folder = self.folder / (name or member)
        if not folder.exists():
            # Or Git fails on a branch that a running daemon deletes while it lists them.
            tolerant = {"GIT_REF_PARANOIA": "0"}
            git(self.folder, "clone", "-q", url or self.hub, folder, env=tolerant)
            if member:
                git(folder, "config", "gpg.format", "ssh")
                git(folder, "config", "user.signingkey", self.keys / member)
                git(folder, "config", "commit.gpgsign", "true")
        return folder

    def propose(self, name="change", files=None, by="a", **declared):
        files = files or {f"{name}.txt": f"{name}\n"}
        return self.client.propose(name, files=files, proposer=by, name=name, **declared)

    def vote(self, proposal, voters, choice="approve"):
        for voter in voters:
            self.client.vote(proposal, choice, voter)

    def land(self, name="change", files=None, by="a"):
        proposal = self.passed(name, files, by)
        self.advance()
        return self.client.merge(proposal, timeout=0)

    def state(self, proposal):
        return self.client.show(str(proposal)).state

    def vote_message(self, proposal, choice="approve", **fields):
        fields = {
            "Genesis": self.genesis,
            "Proposal": proposal.name,
            "Revision": proposal.revision,
            "Vote": choice,
        } | fields
        lines = "".join(f"{key}: {value}\n" for key, value in fields.items() if value is not None)
        return f"{choice} {proposal.name}\n\n{lines}"

    def statement(self, member, message, *options):
        """A statement signed by stock Git, in the member's clone."""
        clone = self.clone(member)
        empty = git(clone, "mktree")
        return git(clone, "commit-tree", "-S", *options, empty, stdin=message)

    def rewrite(self, member, id_, change):
        clone = self.clone(member)
        raw = run("git", "-C", clone, "cat-file", "commit", id_).stdout
        assert change(raw) != raw
        options = ("-w", "-t", "commit", "--literally", "--stdin")
        return git(clone, "hash-object", *options, stdin=change(raw))

    def push(self, member, id_, ref=None, status=0):
        """Returns what the hook said."""
        refspec = f"+{id_}:{ref or f'refs/swarm/inbox/{id_}'}"
        return run("git", "-C", self.clone(member), "push", "origin", refspec, status=status).stderr

    def smuggle(self, member, id_, ref=None):
        """Write a ref past the hook, as anyone with access to the hub's files could."""
        git(self.clone(member), "update-ref", "refs/smuggled", id_)
        refspec = f"+refs/smuggled:{ref or f'refs/swarm/inbox/{id_}'}"
        git(self.hub, "fetch", "-q", self.clone(member), refspec)

    def failure(self):
        audit = self.verify_fresh_clone()
        assert not audit.ok
        return audit.error

    def verify_fresh_clone(self):
        clone = self.clone(name=f"audit{time.monotonic_ns()}")
        git(clone, "remote", "set-url", "origin", self.folder / "nowhere")
        with SwarmConsensus(clone) as client:
            return client.verify()
