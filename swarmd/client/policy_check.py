"""Trying a configuration: whether it is valid, what to beware of, and what it would do now."""

import os
from pathlib import Path

from msgspec import Struct

from swarmd.client.blockers import by_the_rules
from swarmd.client.clone import Clone
from swarmd.client.proposing import Files
from swarmd.consensus.advice import warnings
from swarmd.consensus.proposal import ProposalState
from swarmd.consensus.state import State
from swarmd.ledger.config_tree import read_config
from swarmd.ledger.draft import Draft
from swarmd.ledger.view import View
from swarmd.schema.config import FOLDER
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_SUITE_BYTES


class Effect(Struct, frozen=True):
    name: str
    state_now: ProposalState
    state: ProposalState
    blocked_by: list[str]
    checks: tuple[str, ...]


class PolicyCheck(Struct, frozen=True):
    valid: bool
    error: str | None
    warnings: list[str]
    effects: list[Effect]  # on each undecided proposal for which anything would change


def check_tree(view: View, tree: str, landed: str | None = None) -> PolicyCheck:
    """`landed` is the proposal that would bring this tree, and so be decided by then."""
    now = view.state
    try:
        evicting = landed is not None and now.proposals[landed].scope.may_evict
        in_force = tree == view.objects.commit(now.position.head).tree
        config = (
            now.config
            if in_force
            else read_config(view.objects, tree, evicting=evicting).after(now.config)
        )
    except Refused as error:
        return PolicyCheck(False, str(error), [], [])
    effects = []
    if config != now.config:
        draft = Draft(view.objects, now, now.position.time)
        draft.step.adopt(config)
        draft.step.count()
        for name, _ in now.undecided.items():
            effect = _effect(now, draft.state, name)
            if name != landed and effect != _effect(now, now, name):
                effects.append(effect)
    return PolicyCheck(True, None, warnings(config), effects)


def edited_files(clone: Clone, state: State) -> Files:
    """What the work tree has changed under `.swarm/` since it left the protected branch."""
    if clone.settings.get("core.bare") == "true":
        return {}
    top = Path(clone.git("rev-parse", "--show-toplevel"))
    chain = clone.git("rev-list", "--topo-order", "--max-count=10000", "HEAD").split()
    base = next((id_ for id_ in chain if id_ in state.places), "HEAD")
    folder = f":/{FOLDER}"
    changed = clone.git(
        "diff", "--name-only", "--no-renames", "--no-relative", "-z", base, "--", folder
    )
    new = clone.git("ls-files", "--others", "--exclude-standard", "--full-name", "-z", folder)
    paths = filter(None, f"{changed}\0{new}".split("\0"))
    return {path: read_file(top / path) if os.path.lexists(top / path) else None for path in paths}


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_SUITE_BYTES + 1)  # enough for the limit to be seen


def _effect(now: State, then: State, name: str) -> Effect:
    proposal = then.proposals[name]
    blockers = list(by_the_rules(then, proposal)) if proposal.undecided else [proposal.cause or ""]
    return Effect(name, now.proposals[name].state, proposal.state, blockers, proposal.checks)
