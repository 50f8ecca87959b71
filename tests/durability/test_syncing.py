"""What a power loss would keep, judged from system calls: POSIX promises only what is synced."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import commit, git, run

pytestmark = pytest.mark.needs("strace")

CALLS = "/^(write|f(data)?sync|(rename|link|mkdir|unlink)(at2?)?)$"
OBJECT = re.compile(r"objects/(\w\w(/\w{38})?|pack/pack-\w+\.(pack|idx))")


def traced(hub, *command):
    """Each call that succeeded, with its paths from the hub, which is where Git works."""
    trace = hub.parent / "trace"
    run("strace", "-fqzy", "-s0", "-o", trace, "-e", f"trace={CALLS}", *command)
    for call, arguments in re.findall(r"^\d+ +(\w+)\((.*)\) += ", trace.read_text(), re.M):
        on_descriptor = call in ("write", "fsync", "fdatasync")
        paths = re.findall(r"^\d+<(.*?)>" if on_descriptor else r'"(.*?)"', arguments)
        yield re.sub("at2?$", "", call), [os.path.relpath(hub / path, hub) for path in paths]


def durable_refs(hub, *command):
    """The refs written, once sure that none changed before all that came before it was on disk."""
    unsynced_data, unsynced_names, refs = set(), set(), []
    for call, (*source, path) in traced(hub, *command):
        is_ref = path.startswith("refs/") and not path.endswith(".lock")
        if call == "write":
            unsynced_data.add(path)
        elif call.endswith("sync"):
            unsynced_data.discard(path)
            unsynced_names = {name for name in unsynced_names if str(Path(name).parent) != path}
        elif is_ref or OBJECT.fullmatch(path):
            assert unsynced_data.isdisjoint(source), f"{path} was named before it was synced"
            if is_ref and call != "mkdir":
                assert {name for name in unsynced_names if not path.startswith(name)} == set()
                refs += [path] if source else []
            if call != "unlink":
                unsynced_names.add(path)
        elif unsynced_data.intersection(source):
            unsynced_data.add(path)
    assert unsynced_names == set()
    return refs


@pytest.mark.parametrize("files", [1, 120], ids=["loose", "packed"])
def test_a_stock_push_is_on_disk_before_it_is_acknowledged(swarm, files):
    clone, ref = swarm.clone("a"), "refs/heads/proposals/change"
    commit(clone, {f"file{number}": str(number) for number in range(files)})
    assert durable_refs(swarm.hub, "git", "-C", clone, "push", "origin", f"HEAD:{ref}") == [ref]
    assert any(swarm.hub.glob("objects/pack/*.pack")) == (files > 100)
    git(swarm.hub, "fsck")
    assert not any(swarm.hub.glob("objects/pack/*.keep"))


def test_a_vote_in_process_is_on_disk_before_it_is_acknowledged(swarm):
    swarm.propose()
    vote = ("vote", "change", "approve", "--key", swarm.keys / "b")
    [ref] = durable_refs(swarm.hub, "swarmd", "-C", swarm.hub, *vote)
    assert ref.startswith("refs/swarm/inbox/")


def test_a_vote_sent_again_is_synced_again_as_its_first_sender_may_have_died(swarm):
    swarm.propose()
    id_ = swarm.client.vote("change", "approve", "b").commit
    vote = ("vote", "change", "approve", "--key", swarm.keys / "b")
    calls = [*traced(swarm.hub, "swarmd", "-C", swarm.hub, *vote)]
    assert ("fsync", [f"objects/{id_[:2]}"]) in calls and ("fsync", ["refs/swarm/inbox"]) in calls


def test_an_entry_is_on_disk_before_the_branch_moves_or_a_vote_is_deleted(swarm):
    swarm.vote(swarm.propose(), "bcd")
    script = (
        "import pathlib, sys; from swarmd.daemon.sequencer import Hub, Sequencer;"
        " Sequencer(Hub(pathlib.Path(sys.argv[1]))).advance()"
    )
    refs = durable_refs(swarm.hub, sys.executable, "-c", script, swarm.hub)
    assert refs == ["refs/heads/swarm/ledger", "refs/heads/main"]


def test_every_file_of_a_new_hub_is_synced_before_it_appears(tmp_path, keys):
    hub = tmp_path / "made"
    calls = [*traced(hub, "swarmd", "init", hub, f"--member=a={keys}/a.pub")]
    at = next(n for n, (call, paths) in enumerate(calls) if call == "rename" and paths[1] == ".")
    building = calls[at][1][0]
    synced = {os.path.relpath(paths[0], building) for call, paths in calls[:at] if call == "fsync"}
    assert {str(path.relative_to(hub)) for path in hub.rglob("*")} <= synced
    assert ("fsync", [".."]) in calls[at:]
