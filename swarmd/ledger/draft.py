"""Making a ledger entry. The node signs what a draft produces; a verifier compares against it."""

from collections.abc import Callable

from swarmd.consensus.facts import Landing
from swarmd.consensus.machine import Step
from swarmd.consensus.state import Proposal, State
from swarmd.ledger import history, trees
from swarmd.ledger.commits import commit_payload, identity
from swarmd.ledger.config_tree import read_config
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import EMPTY_TREE, MissingObject, Objects
from swarmd.ledger.signatures import SigningKey, raw_key
from swarmd.schema import events, limits
from swarmd.schema.config import Config
from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.statements import Signer, Statement, Vote, parse_statement
from swarmd.schema.values import format_weight

# Turns a payload and the key that must sign it into the id of the signed commit.
Seal = Callable[[bytes, str], str]

_BAD_PARENT = "only a changed vote has a parent: the vote that it replaces, on the same revision"


class BrokenConfig(Refused):
    """The merge is clean, but the swarm could not be governed by its result."""


def seal_with(objects: Objects, key: SigningKey) -> Seal:
    def seal(payload: bytes, node_key: str) -> str:
        if node_key != key.public:
            raise SwarmError(f"the policy's node key is {node_key}, not the one in {key.path}")
        id_ = objects.stage_signed(payload, key)
        objects.flush()
        return id_

    return seal


class Draft:
    def __init__(self, objects: Objects, state: State, time: int) -> None:
        self.objects = objects
        self.state = state.fork()
        self.step = Step(self.state, time)
        self._before = state

    def found(self, branch: str, head: str) -> None:
        self.step.found(branch, history.read_history(self.objects, head))

    def propose(self, name: str, tip: str) -> None:
        self.step.propose(name, history.read_revision(self.objects, self.state, tip))

    def hear(self, commit: str) -> None:
        said, signer, parent = read_statement(self.objects, commit)
        replaced: list[Signer] = []
        while parent is not None:
            if len(replaced) >= limits.MAX_VOTES_PER_REVISION:
                raise Refused(f"a member may vote {len(replaced)} times on one revision")
            try:
                earlier, earlier_signer, parent = read_statement(self.objects, parent)
            except Refused:
                raise Refused(_BAD_PARENT) from None
            if not (isinstance(said, Vote) and said.may_replace(earlier)):
                raise Refused(_BAD_PARENT)
            replaced.append(earlier_signer)
        self.step.hear(said, signer, replaced)

    def land(self, name: str, seal: Seal) -> None:
        proposal, position = self.step.queued(name), self.state.position
        try:
            tree, config = trial_merge(self.objects, self.state, proposal)
        except Conflict as conflict:
            self.step.fail_to_land(name, "conflicted", str(conflict))
        except BrokenConfig as error:
            self.step.fail_to_land(name, "failed", str(error))
        else:
            commits = history.read_new_commits(self.objects, self.state, proposal.tip)
            node, key = _node(self.state)
            parents, message = (position.head, proposal.tip), _merge_message(proposal)
            payload = commit_payload(tree, parents, node, position.time, message)
            merge = Signer(seal(payload, key), key, identity(raw_key(key), payload))
            self.step.land(name, Landing(merge, commits, config))
        self.objects.discard()

    def commit(self, seal: Seal) -> str | None:
        """Seal the entry, unless nothing happened."""
        happened, position = self.step.finish(), self.state.position
        if not happened:
            return None
        parents = []
        if self._before.founded:
            parents.append(position.entry)
            # The genesis has no parent, so that the ledger's first-parent chain ends with it.
            if position.entries == 1:
                parents.append(self._before.position.head)
            kept = (events.Said, events.Proposed, events.Merged)
            parents += [event.commit for event in happened if isinstance(event, kept)]
        node, key = _node(self._before if self._before.founded else self.state)
        message = _entry_message(happened, position.entries)
        entry = seal(commit_payload(EMPTY_TREE, parents, node, position.time, message), key)
        self.step.seal(entry)
        return entry


def read_statement(objects: Objects, id_: str) -> tuple[Statement, Signer, str | None]:
    """What a commit says, who signed it, and the vote that it replaces."""
    commit = history.bounded_commit(objects, id_, limits.MAX_STATEMENT_BYTES)
    signer = commit.signer()
    if commit.tree != EMPTY_TREE or len(commit.parents) > 1:
        raise Refused("a statement is a commit of the empty tree, with one parent at most")
    return parse_statement(commit.message), signer, next(iter(commit.parents), None)


def trial_merge(objects: Objects, state: State, proposal: Proposal) -> tuple[str, Config | None]:
    """The tree that would land now, and its configuration if that differs."""
    commits = (proposal.base, state.position.head, proposal.tip)
    base, ours, theirs = (objects.commit(id_).tree for id_ in commits)
    tree = merge_trees(objects, base, ours, theirs)
    # BASE..TIP cannot show that the tip undoes a change that has landed since BASE.
    for landed in history.landed_since_base(objects, state, proposal.tip):
        meant = merge_trees(objects, objects.commit(landed).tree, ours, theirs)
        if meant != tree:
            differences = trees.changes(objects, trees.folder(tree), trees.folder(meant))
            raise Conflict([path for path, _, _ in differences])
    if not proposal.changes_config:
        return tree, None
    try:
        return tree, read_config(objects, tree)
    except MissingObject:
        raise
    except Refused as error:
        raise BrokenConfig(f"its configuration is not valid: {error}") from None


def _node(state: State) -> tuple[str, str]:
    return next(iter(state.config.policy.nodes.items()))


def _merge_message(proposal: Proposal) -> str:
    approvers = (
        f"Approved-by: {voter} {format_weight(proposal.weights[voter])} {ballot.vote.commit}\n"
        for voter, ballot in sorted(proposal.ballots.items())
        if ballot.choice == "approve"
    )
    return (
        f"Merge {proposal.name}: {proposal.title}\n\n"
        f"Proposal: {proposal.name}\nProposer: {proposal.proposer}\n"
        f"Revision: {proposal.revision}\nTally: {proposal.tally}\n{''.join(approvers)}"
    )


def _entry_message(happened: list[events.Event], number: int) -> str:
    subject = min(happened, key=lambda event: events.KINDS.index(type(event))).headline()
    if len(happened) > 1:
        subject += f" (and {len(happened) - 1} more)"
    lines = "\n".join(map(str, happened))
    return f"{subject}\n\n{lines}\n\nFormat: {events.FORMAT_VERSION}\nEntry: {number}\n"
