"""The hub beside other writers, readers and collectors, and with its file events lost."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support import commit, git, run, until

from swarmd.daemon import packing
from swarmd.daemon.log_sink import MAX_LOG_BYTES
from swarmd.daemon.ref_keeper import RefKeeper
from swarmd.ledger import refs
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.objects import BLOB
from swarmd.ledger.refs import Update


def test_of_those_who_create_a_ref_at_once_only_one_is_told_yes(swarm):
    ids, together = (swarm.genesis, swarm.ref("main")), threading.Barrier(2)

    def create(id_):
        hub, won = Hub(swarm.hub), set()
        for name in (f"refs/heads/race{number}" for number in range(200)):
            together.wait()
            with suppress(RefBusy):
                hub.move(Update(name, None, id_))
                won.add((name, id_))
        return won

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(create, ids)
    listed = git(swarm.hub, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/race*")
    assert first | second == {tuple(line.split()) for line in listed.splitlines()}
    assert len(first | second) == 200


def test_deleting_a_packed_ref_leaves_the_others_as_git_packed_them(swarm):
    git(swarm.hub, "tag", "-am", "Annotated", "v1", "main")
    git(swarm.hub, "pack-refs", "--all")
    before = (swarm.hub / "packed-refs").read_text()
    git(swarm.hub, "branch", "spent", "main")
    git(swarm.hub, "pack-refs", "--all")
    hub = Hub(swarm.hub)
    with pytest.raises(RefBusy):
        hub.move(Update("refs/heads/spent", swarm.genesis, None))
    hub.move(Update("refs/heads/spent", swarm.ref("main"), None))
    assert (swarm.hub / "packed-refs").read_text() == before and "\n^" in before


@pytest.mark.needs("strace")
def test_a_ref_deleted_while_git_lists_it_is_not_sent_as_a_null_id(swarm):
    ref, head, trace = f"{refs.PROPOSALS}spent", swarm.ref("main"), swarm.folder / "trace"
    hub = Hub(swarm.hub)
    hub.move(Update(ref, None, head))
    # Git has seen the file, and is held just before it opens it.
    hold = ("-P", f"./{ref}", "-P", swarm.hub / ref, "-P", swarm.hub / f"./{ref}")
    hold += ("-P", f"{swarm.hub}/./{ref}", "-e", "trace=openat")
    hold += ("-e", "inject=openat:delay_enter=1s:when=1")
    command = ["strace", "-fo", trace, *hold, "git", "ls-remote", swarm.hub, ref]
    keeper = RefKeeper(hub)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as lister:
        until(lambda: trace.exists() and "openat(" in trace.read_text())
        keeper.tidy([Update(ref, head, None)])
        assert lister.stdout.read().split() == [head, ref]
    keeper.tidy([Update(ref, head, None)])
    assert swarm.ref(ref) is None


def test_neither_gc_nor_packing_drops_an_object_whose_ref_is_yet_to_come(swarm):
    swarm.land("first")
    objects = Hub(swarm.hub).objects
    id_ = objects.stage(BLOB, b"on its way")
    objects.flush()
    git(swarm.hub, "gc", "--prune=now")
    for name in ("second", "third"):
        packing.pack(swarm.hub)
        assert [*swarm.hub.glob("objects/??/*")] == []
        swarm.land(name)
    assert "precious" in run("git", "-C", swarm.hub, "repack", "-ad", status=128).stderr
    assert git(swarm.hub, "cat-file", "blob", id_) == "on its way"
    assert swarm.verify_fresh_clone().decisions == 3


@pytest.mark.needs("unshare")
def test_a_daemon_that_cannot_watch_finds_pushes_on_its_timer(swarm):
    # The limit is that of the new user namespace alone.
    script = 'echo 0 > /proc/sys/user/max_inotify_instances && exec swarmd -C "$0" start'
    run("unshare", "--user", "--map-root-user", "sh", "-c", script, swarm.hub)
    assert "event=watching_failed" in (swarm.hub / "swarmd/daemon.log").read_text()
    swarm.vote(swarm.propose(), "bcd")
    swarm.client.merge("change")


def test_pushes_whose_events_overflow_the_queue_still_land(swarm):
    pid, noise = swarm.start(), [swarm.hub / f"refs/noise{side}.lock" for side in "01"]
    os.kill(pid, signal.SIGSTOP)
    try:
        noise[0].touch()
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2):
            noise[number % 2].rename(noise[1 - number % 2])
        swarm.vote(swarm.propose(), "bcd")
    finally:
        os.kill(pid, signal.SIGCONT)
    swarm.client.merge("change")
    # Its folders were made while events were lost, so the watcher may not know of them.
    swarm.push(
        "a",
        commit(swarm.clone("a", url=f"file://{swarm.hub}"), {"f": "x"}),
        f"{refs.PROPOSALS}next",
    )
    swarm.vote("next", "bcd")
    swarm.client.merge("next")
    assert "Traceback" not in (swarm.hub / "swarmd/daemon.log").read_text()


def test_the_log_is_rotated_while_the_daemon_runs(swarm):
    log = swarm.hub / "swarmd/daemon.log"
    swarm.start()
    os.truncate(log, MAX_LOG_BYTES + 1)
    swarm.propose()
    until(lambda: log.with_suffix(".log.1").exists() and log.exists() and log.stat().st_size)
    assert "event=proposed" in log.read_text()[:200]
