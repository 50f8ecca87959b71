"""A hub on a small disk that fills up. It runs in namespaces of its own, to mount that disk."""

import errno
import os
import sys
from itertools import count
from pathlib import Path

from scenario import assert_took_effect_once, is_settled, new_swarm
from support import cli, cli_json, git, run, until

from swarmd import SwarmConsensus
from swarmd.daemon import process
from swarmd.ledger.disk import CannotWrite
from swarmd.schema.errors import SwarmError

PAGE_BYTES = os.sysconf("SC_PAGESIZE")
NO_ROOM = os.strerror(errno.ENOSPC)


def leave_room(ballast, pages):
    with ballast.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(PAGE_BYTES))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(ballast.stat().st_size - pages * PAGE_BYTES)


def main(folder, policy):
    disk, ballast = folder / "disk", folder / "disk/ballast"
    disk.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk)
    swarm = new_swarm(disk, policy)
    swarm.folder = folder  # clones have a disk of their own
    names, votes, refused = [], [], []

    def by_python(proposal):
        try:
            return swarm.client.vote(proposal, "approve", "c").commit
        except SwarmError as error:
            assert NO_ROOM in str(error), error
            return None

    def by_git(proposal):
        vote = swarm.statement("c", swarm.vote_message(proposal))
        done = run(
            "git", "-C", swarm.clone("c"), "push", "origin", f"{vote}:refs/swarm/inbox/{vote}",
            status=None,
        )  # fmt: skip
        assert done.returncode == 0 or NO_ROOM in done.stderr, done.stderr
        return None if done.returncode else vote

    try:
        swarm.clone("c")
        pid = swarm.start()
        # One more page each time, so that each write of the last vote fails in turn.
        for pages in range(4):
            for send in (by_python, by_git):
                names.append(f"{send.__name__}{pages}")
                proposal = swarm.propose(names[-1])
                swarm.vote(proposal, "b")
                until(lambda: not git(swarm.hub, "for-each-ref", "refs/swarm/inbox"))
                leave_room(ballast, pages)
                vote = send(proposal)
                refused += [] if vote else [send]
                assert vote is None or swarm.state(proposal) in ("queued", "merged")
                ballast.unlink()
                votes.append(vote or send(proposal))
                swarm.client.merge(proposal)
        assert {*refused} == {by_python, by_git} and len(refused) < len(names)
        assert process.running(swarm.hub / "swarmd").pid == pid

        # A daemon also starts on a full disk, with work waiting, and reads hold meanwhile.
        swarm.close()
        names.append("waiting")
        clone = swarm.clone("a")
        (clone / "waiting").write_text("x")
        git(clone, "add", "waiting")
        git(clone, "commit", "-m", "Wait")
        cli(clone, "propose", "waiting")
        for voter in "bc":
            cli(swarm.hub, "vote", "waiting", "approve", "--key", swarm.keys / voter)
        leave_room(ballast, 0)
        assert cli_json(swarm.hub, "show", "waiting")["state"] == "queued"
        swarm.start()
        assert "problem  disk" in cli(swarm.hub, "doctor", status=1).stdout
        assert not is_settled(swarm.hub)
        ballast.unlink()
        until(lambda: is_settled(swarm.hub))

        # Each write of a landing fails in turn too.
        swarm.close()
        names.append("cramped")
        with SwarmConsensus(swarm.hub, keys=swarm.keys) as swarm.client:
            swarm.vote(swarm.propose("cramped"), "bc")
        for pages in count():
            leave_room(ballast, pages)
            try:
                swarm.advance()
                break
            except CannotWrite as error:
                assert NO_ROOM in str(error), error
        assert pages > 1
        ballast.unlink()
        swarm.start()
        until(lambda: is_settled(swarm.hub))
    finally:
        swarm.close()
    assert_took_effect_once(swarm.hub, names, votes)
    assert "Traceback" not in (log := (swarm.hub / "swarmd/daemon.log").read_text()), log


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
