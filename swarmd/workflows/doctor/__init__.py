"""Diagnosing this machine, the hub or clone at a path, and the model set-up."""

from collections.abc import Iterator
from pathlib import Path

from swarmd.client.clone import Clone
from swarmd.consensus.state import State
from swarmd.schema.config import Config
from swarmd.schema.errors import SwarmError
from swarmd.workflows.doctor.clone import examine_clone
from swarmd.workflows.doctor.findings import Finding, guarded, warning
from swarmd.workflows.doctor.hub import examine_hub, was_hub
from swarmd.workflows.doctor.machine import check_git
from swarmd.workflows.doctor.models import check_models
from swarmd.workflows.doctor.policy import check_policy, check_sandbox


def diagnose(path: Path) -> Iterator[Finding]:
    yield from guarded("git", check_git())
    state, clone = State(), None
    try:
        clone = None if was_hub(path) else Clone(path)
    except SwarmError as error:
        cause, _, step = str(error).partition("; ")
        yield warning("place", cause, step or "go to a hub or a clone of one")
        yield from _check_needs(None, in_hub=False)
        return
    if clone is None or was_hub(clone.git_dir):
        yield from examine_hub(clone.git_dir if clone else path.resolve(), state)
        clone = None
    else:
        yield from examine_clone(clone, state)
    if state.founded:
        yield from guarded("policy", check_policy(state))
        yield from guarded("sandbox", check_sandbox(path, state.config, in_hub=clone is None))
    yield from _check_needs(state.config if state.founded else None, in_hub=clone is None)


def _check_needs(config: Config | None, in_hub: bool) -> Iterator[Finding]:
    """Whether this machine has what the swarm's configuration calls for, if that is known."""
    yield from guarded("model", check_models(config.agents if config else {}, in_hub))
