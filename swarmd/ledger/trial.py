"""What a proposal would make of the protected branch if it landed now."""

from typing import NamedTuple

from swarmd.consensus.proposal import Proposal
from swarmd.consensus.state import State
from swarmd.ledger import history, trees
from swarmd.ledger.config_tree import read_config
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.messages import decision_file
from swarmd.ledger.objects import MissingObject, Objects
from swarmd.schema.config import DECISIONS_PATH, Config
from swarmd.schema.errors import Refused


class BrokenConfig(Refused):
    """The merge is clean, but the swarm could not be governed by its result."""


class Trial(NamedTuple):
    tree: str  # staged, and not yet written
    config: Config | None = None  # where that would change
    filed_as: str | None = None


def trial_merge(objects: Objects, state: State, proposal: Proposal) -> Trial:
    commits = (proposal.base, state.position.head, proposal.tip)
    base, ours, theirs = (objects.commit(id_).tree for id_ in commits)
    if proposal.is_question:
        return _with_decision(objects, ours, proposal)
    tree = merge_trees(objects, base, ours, theirs)
    # BASE..TIP cannot show that the tip undoes a change that has landed since BASE.
    for landed in history.landed_since_base(objects, state, proposal.tip):
        meant = merge_trees(objects, objects.commit(landed).tree, ours, theirs)
        if meant != tree:
            raise Conflict([path for path, _, _ in trees.between(objects, tree, meant)])
    if not proposal.scope.changes_config:
        return Trial(tree)
    try:
        return Trial(tree, read_config(objects, tree, evicting=proposal.scope.may_evict))
    except MissingObject:
        raise
    except Refused as error:
        raise BrokenConfig(f"its configuration is not valid: {error}") from None


def _with_decision(objects: Objects, tree: str, question: Proposal) -> Trial:
    """A name can be used again, and no decision replaces another."""
    path = f"{DECISIONS_PATH}/{question.name}.toml"
    if trees.find(objects, tree, path) is not None:
        path = f"{DECISIONS_PATH}/{question.name}+{question.tip[:12]}.toml"
    return Trial(trees.edit(objects, tree, {path: decision_file(question)}), None, path)
