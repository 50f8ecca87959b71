"""What crashes and power losses leave behind, and that none of it needs a hand."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest
from support import LEDGER, cli, commit, git, until

from swarmd import SwarmConsensus
from swarmd.ledger import leftovers, refs
from swarmd.ledger.hub import Hub
from swarmd.ledger.index import IndexReset
from swarmd.ledger.objects import BLOB, object_id
from swarmd.schema.errors import BadLedger


def leave(path, age_s=0, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (time.time() - age_s,) * 2)
    return path


def loose(hub, id_):
    return hub / "objects" / id_[:2] / id_[2:]


def test_a_daemon_clears_every_kind_of_leftover_and_lands_what_waits(swarm):
    swarm.vote(swarm.propose(), "bcd")
    git(swarm.hub, "pack-refs", "--all")
    git(swarm.hub, "config", "--unset", "core.fsync")
    waiting = git(swarm.hub, "for-each-ref", "--format=%(refname)").split()
    locked = (*waiting, refs.CANDIDATE, "packed-refs", "config", "gc.pid")
    left = [leave(swarm.hub / f"{name}.lock") for name in locked]
    left.append(leave(swarm.hub / "packed-refs.new"))
    left.append(leave(swarm.hub / "gc.pid", 3600, "1 another-host"))
    quarantine = leave(swarm.hub / "objects/tmp_objdir-incoming-x/half", 3600).parent
    os.utime(quarantine, (0, 0))
    arriving = leave(swarm.hub / "objects/tmp_objdir-incoming-y/half")

    swarm.start()
    swarm.client.merge("change")
    until(lambda: not any(path.exists() for path in (*left, quarantine)))
    until(lambda: Hub(swarm.hub).waiting() == ({}, {}))
    assert arriving.exists()
    git(swarm.hub, "gc", "--quiet")


def test_a_push_breaks_a_stale_lock_on_its_ref_with_no_daemon(swarm):
    for name in ("by-git", "by-python"):
        leave(swarm.hub / f"{refs.PROPOSALS}{name}.lock", leftovers.LOCK_GRACE_S - 0.5)
    assert swarm.propose("by-python").state == "open"
    swarm.push("a", commit(swarm.clone("a"), {"file": "x"}), f"{refs.PROPOSALS}by-git")


def test_a_lock_is_not_stale_while_its_holder_lives(swarm):
    lock = swarm.hub / "refs/heads/held.lock"
    with leave(lock, 3600).open():
        assert leftovers.stale_locks(swarm.hub) == []
    assert leftovers.stale_locks(swarm.hub) == [lock]
    lock.unlink()

    # Git closes a lock's file while it still holds the lock.
    command = ["git", "-C", swarm.hub, "update-ref", "--stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdin.write(f"start\ncreate refs/heads/held {swarm.genesis}\nprepare\n".encode())
        holder.stdin.flush()
        assert [holder.stdout.readline() for _ in range(2)][-1] == b"prepare: ok\n"
        assert not leftovers.is_stale(swarm.hub, lock, grace_s=0)
        holder.kill()
    until(lambda: leftovers.is_stale(swarm.hub, lock, grace_s=0))


@pytest.mark.parametrize("bytes_kept", [0, 12])
def test_an_object_cut_short_is_not_taken_for_a_good_copy(swarm, bytes_kept):
    def cut_short(content):
        id_ = git(swarm.hub, "hash-object", "-w", "--stdin", stdin=content)
        loose(swarm.hub, id_).chmod(0o644)
        os.truncate(loose(swarm.hub, id_), bytes_kept)

    cut_short("by python")
    swarm.land(files={"file": "by python"})
    assert swarm.read("file") == "by python"

    tip = commit(swarm.clone("a"), {"other": "by git"})
    cut_short("by git")
    swarm.start()
    until((swarm.hub / "swarmd/damaged" / object_id(BLOB, b"by git")).exists)
    swarm.push("a", tip, f"{refs.PROPOSALS}other")
    git(swarm.hub, "fsck")


def test_a_vote_that_cannot_be_read_for_a_moment_is_not_dropped(swarm):
    swarm.vote(swarm.propose(), "bc")
    vote = loose(swarm.hub, swarm.client.vote("change", "approve", "d").commit)
    away = vote.rename(swarm.folder / "away")
    swarm.advance()
    away.rename(vote)
    swarm.advance()
    assert swarm.state("change") == "merged"


def overwrite(index, start, size):
    with index.open("r+b") as file:
        file.seek(start)
        file.write(b"\xaa" * size)


def garble_rows(index):
    with closing(sqlite3.connect(index)) as database, database:
        database.execute("UPDATE rows SET row = x'c1'")


DAMAGES = {
    "emptied": lambda index: os.truncate(index, 0),
    "cut short": lambda index: os.truncate(index, 5000),
    "header": lambda index: overwrite(index, 0, 100),
    "pin's page": lambda index: overwrite(index, 4096, 4096),
    "rows' page": lambda index: overwrite(index, 8192, 4096),
    "rows": garble_rows,
}


@pytest.fixture
def landed(swarm):
    """A copy of a hub, so that no connection to its index is open."""
    swarm.land()
    copy = shutil.copytree(swarm.hub, swarm.folder / "copy")
    with closing(sqlite3.connect(copy / "swarmd/index.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return copy


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_is_rebuilt_and_keeps_its_pin(swarm, landed, damage):
    DAMAGES[damage](landed / "swarmd/index.sqlite")
    tip = swarm.ref(LEDGER)
    git(landed, "update-ref", LEDGER, swarm.genesis)
    with SwarmConsensus(landed) as client:
        with pytest.raises(BadLedger, match=f"does not extend {tip}"):
            with suppress(IndexReset):
                client.show("change")
            client.show("change")
        git(landed, "update-ref", LEDGER, tip)
        assert client.show("change").state == "merged"


def test_a_push_and_a_start_get_past_a_damaged_index(swarm, landed):
    index = landed / "swarmd/index.sqlite"
    garble_rows(index)
    clone = swarm.clone("a", url=landed)
    swarm.push("a", commit(clone, {"file": "x"}), f"{refs.PROPOSALS}next")
    garble_rows(index)
    cli(landed, "start")
    try:
        until(lambda: "next" in git(landed, "log", "-1", "--format=%s", LEDGER))
    finally:
        cli(landed, "stop")
