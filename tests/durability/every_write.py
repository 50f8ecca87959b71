"""Kill the daemon, or a client, before each of its writes in a decision, and then carry on.

It runs with die_at_write.c preloaded, and forks its victims, which spares each the imports.
"""

import ctypes
import json
import os
import shutil
import signal
import sys
import time
import traceback
from functools import partial
from itertools import count
from pathlib import Path

from scenario import assert_took_effect_once, is_settled, new_swarm, voters_on

from swarmd import SwarmConsensus
from swarmd.ledger.hub import Hub
from swarmd.workflows.serve import serve

NEVER = -1
TIMEOUT_S = 60


def fork(work, die_at):
    if pid := os.fork():
        return pid
    try:
        ctypes.CDLL(None).die_at_write(ctypes.c_long(die_at))
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def survived(status):
    code = os.waitstatus_to_exitcode(status)
    assert code in (0, -signal.SIGKILL), code
    return code == 0


def run_daemon(hub, die_at=NEVER):
    """Until it is killed, or has served and left nothing waiting."""
    ready, tell = os.pipe()
    pid = fork(partial(serve, Hub(hub), None, tell), die_at)
    os.close(tell)
    with os.fdopen(ready) as pipe:
        pipe.read()
    give_up = time.monotonic() + TIMEOUT_S
    while not is_settled(hub) and time.monotonic() < give_up:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return survived(status)
        time.sleep(0.002)
    os.kill(pid, signal.SIGTERM)
    status = os.waitpid(pid, 0)[1]
    assert time.monotonic() < give_up, f"{hub} never settled"
    return survived(status)


def acknowledged(hub):
    lines = (hub / "acknowledged").read_text().splitlines()
    return dict(line.split() for line in lines)


def push(hub, keys):
    """Does what has not been acknowledged yet, as a client that comes back would."""
    done = acknowledged(hub)
    with SwarmConsensus(hub, keys=keys) as client, (hub / "acknowledged").open("a") as journal:
        if "proposal" not in done:
            made = client.propose("Change", files={"file": "x"}, proposer="a", name="change")
            print("proposal", made.revision, file=journal, flush=True)
        for voter in voters_on("a"):
            if voter not in done:
                vote = client.vote("change", "approve", voter)
                print(voter, vote.commit, file=journal, flush=True)


def run_client(hub, keys, die_at=NEVER):
    return survived(os.waitpid(fork(partial(push, hub, keys), die_at), 0)[1])


def main(folder, victim, policy):
    swarm = new_swarm(folder, policy)
    swarm.close()
    (swarm.hub / "acknowledged").touch()
    client = partial(run_client, keys=swarm.keys)
    if victim == "daemon":
        assert client(swarm.hub)

    crashed = []
    for number in count():
        hub = shutil.copytree(swarm.hub, folder / f"crash{number}")
        if (run_daemon if victim == "daemon" else client)(hub, die_at=number):
            break
        crashed.append(hub)
    left = {
        "crashes": len(crashed),
        "ref_locks": sum(any(hub.glob("refs/**/*.lock")) for hub in crashed),
        "half_written_objects": sum(any(hub.glob("objects/tmp_*")) for hub in crashed),
    }

    # Only now, so that the locks have aged side by side.
    for hub in crashed:
        assert client(hub) and run_daemon(hub), hub
        votes = [id_ for step, id_ in acknowledged(hub).items() if step != "proposal"]
        assert_took_effect_once(hub, ["change"], votes)
        with SwarmConsensus(hub) as reader:
            assert reader.show("change").state == "merged"
    print(json.dumps(left))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
