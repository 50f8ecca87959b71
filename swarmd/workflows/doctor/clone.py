"""Checks of a member's clone."""

from collections.abc import Iterator

from swarmd.client import SwarmConsensus
from swarmd.client.clone import Clone
from swarmd.client.keys import load_key
from swarmd.client.transports import Direct
from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.objects import Objects
from swarmd.schema.errors import SwarmError
from swarmd.workflows.doctor.findings import Finding, guarded, ok, problem, warning
from swarmd.workflows.doctor.hub import check_daemon
from swarmd.workflows.doctor.machine import check_clock, check_disk

_JOIN = "run `swarmd join --as NAME --key KEY`"
_REACH_TIMEOUT_S = 20


def examine_clone(clone: Clone, state: State) -> Iterator[Finding]:
    """Leaves the position and configuration in `state`, if the ledger verifies."""
    yield from guarded("disk", check_disk(clone.git_dir))
    yield from guarded("clone", _check_shape(clone))
    yield from guarded("hub", _check_hub(clone))
    yield from guarded("ledger", _check_ledger(clone, state))
    yield from guarded("key", _check_key(clone, state))


def _check_shape(clone: Clone) -> Iterator[Finding]:
    remote = f"remote.{clone.remote}"
    refspecs = clone.git("config", "--default=*", "--get", f"{remote}.fetch")
    every_branch = f"`git remote set-branches {clone.remote} '*' && git fetch`"
    if clone.git("rev-parse", "--is-shallow-repository") == "true":
        step = f"run `git fetch --unshallow`, then {every_branch}"
        yield problem("clone", "it is shallow, and verifying needs all history", step)
    elif f"{remote}.partialclonefilter" in clone.settings:
        yield problem("clone", "it is partial, and lacks objects", "clone again without --filter")
    elif "*" not in refspecs and refs.LEDGER_BRANCH not in refspecs:
        yield warning("clone", "`git fetch` does not bring it the ledger", f"run {every_branch}")
    else:
        yield ok("clone", "it has full history, and fetches every branch")


def _check_hub(clone: Clone) -> Iterator[Finding]:
    step = "check `git remote -v` and your access; `swarmd init` makes a hub of a repository"
    command, quiet = ("ls-remote", "--", clone.remote, refs.LEDGER), {"GIT_TERMINAL_PROMPT": "0"}
    try:
        listed = git(clone.path, *command, env=quiet, timeout_s=_REACH_TIMEOUT_S)
    except GitFailed as error:
        cause = error.stderr.partition("\n")[0]
        yield problem("hub", f"cannot reach the remote {clone.remote}: {cause}", step)
        return
    if listed:
        yield ok("hub", f"the remote {clone.remote} answers")
    else:
        yield problem("hub", f"the remote {clone.remote} has no ledger, so is not a hub", step)


def _check_ledger(clone: Clone, state: State) -> Iterator[Finding]:
    with SwarmConsensus(clone.path) as client:
        transport = client.connection.transport
        if isinstance(transport, Direct):
            yield from check_daemon(transport.hub.path)
            objects, tips = transport.objects, [transport.ledger()]
        else:
            objects = Objects(clone.git_dir / "objects")
            tips = [*clone.refs(clone.tracking(refs.LEDGER), refs.LEDGER).values()]
        if tips:
            yield from check_clock(objects.commit(tips[-1]).time)
        audit = client.verify()
        if audit.entry is None:
            yield problem("ledger", str(audit.error), "see docs/hub.md#recovery")
            return
        with client.connection.index.state() as saved:
            state.position, state.config = saved.position, saved.config
        yield ok(
            "ledger", f"verifies up to entry {audit.entries - 1}, from the genesis {audit.genesis}"
        )


def _check_key(clone: Clone, state: State) -> Iterator[Finding]:
    path = clone.settings.get("user.signingkey")
    if path is None or clone.settings.get("gpg.format") != "ssh":
        yield problem("key", "this clone has not joined, so it cannot propose or vote", _JOIN)
        return
    try:
        key = load_key(path)
        key.sign(b"")
    except SwarmError as error:
        yield problem("key", str(error), f"mend that, or {_JOIN}")
        return
    if not state.founded:
        yield warning(
            "key", f"{path} signs, but whose it is cannot be told", "mend the ledger first"
        )
    elif owner := state.config.owners.get(key.public):
        yield ok("key", f"signs as {owner}")
    else:
        step = f"have a member run `swarmd member add`, or {_JOIN} with another key"
        yield problem("key", f"{path} is no member's key", step)
