"""Making a ledger entry. The node signs what a draft produces; a verifier compares against it."""

from collections.abc import Callable

from swarmd.consensus.facts import Landing, NewCommit
from swarmd.consensus.machine import Step
from swarmd.consensus.state import State
from swarmd.ledger import history, messages, trees
from swarmd.ledger.commits import commit_payload, identity
from swarmd.ledger.merge import Conflict
from swarmd.ledger.objects import EMPTY_TREE, Objects
from swarmd.ledger.revisions import read_revision
from swarmd.ledger.signatures import SigningKey, raw_key
from swarmd.ledger.trial import BrokenConfig, Trial, trial_merge
from swarmd.schema import events, limits
from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.statements import Signer, Statement, Vote, parse_statement

# Turns a payload and the key that must sign it into the id of the signed commit.
Seal = Callable[[bytes, str], str]

_BAD_PARENT = "only a changed vote has a parent: the vote that it replaces, on the same revision"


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
        self.step = Step(self.state, time, history.Past(objects))
        self._before = state

    def found(self, branch: str, head: str) -> None:
        self.step.found(branch, history.read_history(self.objects, head))

    def propose(self, name: str, tip: str) -> None:
        self.step.propose(name, read_revision(self.objects, self.state, tip))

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

    def trial(self, name: str) -> Trial:
        return trial_merge(self.objects, self.state, self.step.queued(name))

    def land(self, name: str, seal: Seal, trial: Trial | None = None) -> None:
        """`trial` spares merging again, if nothing has changed since it was made."""
        proposal = self.step.ready(name)
        trial = trial or self.trial(name)
        commits = history.read_new_commits(self.objects, self.state, proposal.tip)
        message = messages.merge_message(proposal)
        self.step.land(name, self._landing(trial, [proposal.tip], commits, message, seal))

    def give_up(self, name: str) -> None:
        """Close a proposal that passed but cannot land. Raises `Refused` if it can."""
        try:
            tree = self.trial(name).tree
        except Conflict as conflict:
            self.step.fail_to_land(name, "conflicted", str(conflict))
        except BrokenConfig as error:
            self.step.fail_to_land(name, "failed", str(error))
        else:
            self.step.fail_check(name, tree)
        self.objects.discard()

    def compare(self, winner: str, loser: str) -> None:
        self.step.compare((winner, self.trial(winner).tree), (loser, self.trial(loser).tree))
        self.objects.discard()

    def file(self, tip: str, seal: Seal) -> None:
        """File the outcome of a question that did not pass."""
        question = self.step.unfiled(tip)
        trial, message = (
            trial_merge(self.objects, self.state, question),
            messages.filing_message(question),
        )
        self.step.file(tip, self._landing(trial, [], [], message, seal))

    def _landing(
        self, trial: Trial, tips: list[str], commits: list[NewCommit], message: str, seal: Seal
    ) -> Landing:
        position, (node, key) = self.state.position, self.state.config.node
        head_tree = self.objects.commit(position.head).tree
        differences = list(trees.between(self.objects, head_tree, trial.tree))
        payload = commit_payload(trial.tree, (position.head, *tips), node, position.time, message)
        merge = Signer(seal(payload, key), key, identity(raw_key(key), payload))
        return Landing(merge, trial.tree, differences, commits, trial.config, trial.filed_as)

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
            kept = (events.Said, events.Proposed, events.Merged, events.Filed)
            parents += [event.commit for event in happened if isinstance(event, kept)]
        node, key = self.step.node
        message = messages.entry_message(happened, position.entries)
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
