"""Checks of a hub. None needs its daemon, and none repairs it."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from swarmd.consensus.state import State
from swarmd.daemon import process
from swarmd.hooks import install
from swarmd.ledger import leftovers, refs
from swarmd.ledger.hub import DAEMON_LOCK, FOLDER, NODE_KEY, Hub, is_hub
from swarmd.ledger.index import Index
from swarmd.ledger.replay import catch_up
from swarmd.ledger.signatures import SigningKey
from swarmd.schema.errors import SwarmError
from swarmd.workflows.doctor.findings import Finding, guarded, ok, problem, warning
from swarmd.workflows.doctor.machine import check_clock, check_disk

_RESTART = "run `swarmd restart`, which puts this right"
_FIND_KEY = "put it back from a backup, or see docs/keys.md#replacing-the-node"
_HOOK_TIMEOUT_S = 60


def was_hub(path: Path) -> bool:
    """Even if it has lost the file by which other commands know one."""
    marks = (f"{FOLDER}/{NODE_KEY}", f"{FOLDER}/{DAEMON_LOCK}")
    return is_hub(path) or any((path / mark).exists() for mark in marks)


def examine_hub(path: Path, state: State) -> Iterator[Finding]:
    """Leaves the verified ledger in `state`, if it verifies."""
    yield from guarded("daemon", check_daemon(path))
    yield from guarded("hooks", _check_hooks(path))
    yield from guarded("settings", _check_settings(path))
    yield from guarded("disk", check_disk(path))
    yield from guarded("locks", _check_locks(path))
    yield from guarded("objects", _check_objects(path))
    if is_hub(path):
        yield from guarded("ledger", _check_ledger(path, state))
    yield from guarded("node key", _check_key(path / FOLDER / NODE_KEY, state))


def check_daemon(path: Path) -> Iterator[Finding]:
    if daemon := process.running(path / FOLDER):
        yield ok("daemon", f"running (pid {daemon.pid})")
    else:
        start = f"run `swarmd -C {shlex.quote(str(path))} start`"
        yield problem("daemon", "not running, so nothing lands", start)


def _check_hooks(path: Path) -> Iterator[Finding]:
    judge, changed = path / "hooks/pre-receive", install.changed_hooks(path)
    if not os.access(judge, os.X_OK) or b"pre_receive.py" not in judge.read_bytes():
        yield problem(
            "hooks", f"{judge} is missing, disabled or replaced: any push passes", _RESTART
        )
    elif failure := _why_hook_fails(path, judge):
        yield problem("hooks", f"{judge} cannot run, so every push fails: {failure}", _RESTART)
    elif changed:
        names = ", ".join(hook.name for hook in changed)
        yield warning("hooks", f"not as this swarmd writes them: {names}", _RESTART)
    else:
        yield ok("hooks", "installed, and they run")


def _why_hook_fails(hub: Path, hook: Path) -> str | None:
    """Tries it on a push of nothing. A refusal is an answer too; other checks find its cause."""
    try:
        done = subprocess.run(
            [hook], cwd=hub, input=b"", capture_output=True, timeout=_HOOK_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        return "it does not answer"
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode == 0 or said.startswith("refused: "):
        return None
    return said.rpartition("\n")[2] or f"it exits with {done.returncode}"


def _check_settings(path: Path) -> Iterator[Finding]:
    if changed := install.changed_settings(path):
        due = ", ".join(f"{key}={install.SETTINGS[key]}" for key in changed)
        yield problem("settings", f"the hub's Git settings lack {due}", _RESTART)
    else:
        yield ok("settings", "as swarmd needs them")


def _check_locks(path: Path) -> Iterator[Finding]:
    if stale := [*leftovers.stale_locks(path), *leftovers.scraps(path)]:
        names = ", ".join(str(lock.relative_to(path)) for lock in stale[:10])
        yield warning("locks", f"left by a crash: {names}", "a running daemon removes them")
    else:
        yield ok("locks", "none is stale")


def _check_objects(path: Path) -> Iterator[Finding]:
    if damaged := [*leftovers.damaged_objects(path)]:
        names = ", ".join(file.parent.name + file.name for file in damaged[:10])
        step = (
            "run `swarmd restart`, which sets them aside, then `git fsck` to see if any is needed"
        )
        yield warning("objects", f"empty or cut short: {names}", step)
    else:
        yield ok("objects", "no loose object is damaged")


def _check_ledger(path: Path, state: State) -> Iterator[Finding]:
    hub = Hub(path)
    with closing(Index(hub.folder)) as index, index.state():
        pinned = index.pinned
    branches = hub.branches()  # before the ledger, which the daemon moves first
    try:
        tip = hub.ledger()
        yield from check_clock(hub.objects.commit(tip).time)
        catch_up(hub.objects, state, tip, pinned)
    except SwarmError as error:
        yield problem("ledger", str(error), "see docs/hub.md#recovery")
        return
    at = state.position
    yield ok("ledger", f"verifies up to entry {at.entries - 1}, from the genesis {at.genesis}")
    head = branches.get(at.branch)
    if head is None or not state.on_chain(head):
        detail = f"{at.branch} is at {head or 'nothing'}, where the ledger has {at.head}"
        yield problem("branch", detail, f"a running daemon puts it back; see {refs.STRAYS} then")
    elif hub.protected_ref() != refs.HEADS + at.branch:
        step = f"run `git symbolic-ref HEAD {refs.HEADS}{at.branch}` in the hub"
        yield problem("branch", f"HEAD does not name {at.branch}", step)
    elif strays := hub.ref_files.under(refs.STRAYS):
        step = "look at each with `git show`, then delete it with `git update-ref -d`"
        yield warning("branch", f"written past the hook and put aside: {', '.join(strays)}", step)
    else:
        yield ok("branch", f"{at.branch} holds only what the ledger landed")


def _check_key(path: Path, state: State) -> Iterator[Finding]:
    try:
        key = SigningKey(path)
        key.sign(b"")
    except SwarmError as error:
        yield problem("node key", str(error), _FIND_KEY)
        return
    quoted = shlex.quote(str(path))
    if not Path(f"{path}.pub").is_file():
        step = f"run `ssh-keygen -y -f {quoted} > {quoted}.pub`"
        yield problem("node key", f"{path}.pub is missing, so this is not taken for a hub", step)
    elif state.founded and key.public not in state.config.policy.nodes.values():
        step = (
            "put the key that it names there, or have each member run"
            f" `swarmd node replace '{key.public}'`"
        )
        yield problem("node key", f"{path} is not the key that the policy names", step)
    elif path.stat().st_mode & 0o077:
        yield problem("node key", f"other users can reach {path}", f"run `chmod 600 {quoted}`")
    else:
        yield ok("node key", key.public)
