"""The merge queue: which proposals land next, and which tree must be checked first.

It keeps nothing between rounds but the published candidate. What is known of each tree is in the
ledger, so a restart goes on where the last round stopped.

1. Evictions and changes of policy or members go first, since they may be what mends the queue.
2. While the candidate waits for a result, nothing else moves the head.
3. Rivals are each checked alone on one head, and the best score lands.
4. Other proposals are merged one after another, and the last tree is checked. If it fails, the
   first half is tried, and so on, until what passes has landed and one proposal fails alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

from swarmd.consensus import judging
from swarmd.consensus.proposal import Proposal
from swarmd.daemon.rivals import RivalFinder
from swarmd.ledger.candidate import Candidate
from swarmd.ledger.draft import Draft, Seal
from swarmd.ledger.merge import Conflict
from swarmd.ledger.objects import COMMIT
from swarmd.ledger.trees import store_tree
from swarmd.ledger.trial import BrokenConfig, Trial
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_RIVALS_CHECKED


class MergeQueue:
    """For one draft."""

    def __init__(self, draft: Draft, seal: Seal, finder: RivalFinder, set_aside: Set[str]) -> None:
        self._draft, self._state, self._seal, self._finder = draft, draft.state, seal, finder
        self._set_aside = set_aside
        self._seen: set[str] = set()  # the tips whose rivals were looked for
        self.busy_with: Proposal | None = None  # to blame, should the rules refuse a move

    def work(self, candidate: Candidate | None) -> Candidate | None:
        """Land all that may land. Returns what must be checked before more can."""
        state, step = self._state, self._draft.step
        while state.config.node == step.node:  # a landing can retire this node
            ready = self._ready()
            if candidate is not None and not self._stands(candidate, ready):
                candidate = None
            happened = len(step.events)
            wanted = self._move(ready, candidate) if ready or state.unfiled.items() else None
            if wanted is not None or len(step.events) == happened:
                return wanted
        return None

    def _ready(self) -> list[Proposal]:
        state = self._state
        self._draft.step.count()
        queue = [name for name in state.queue() if self._may_land(name, held_too=True)]
        just_passed = (n for n in queue if state.undecided[n].queued_in == state.position.entries)
        if passed := [
            p for name in just_passed if (p := state.proposals[name]).tip not in self._seen
        ]:
            self._seen.update(proposal.tip for proposal in passed)
            self._finder.name_rivals(self._draft, passed)
        landable = (state.proposals[name] for name in queue if self._may_land(name))
        return [proposal for proposal in landable if not judging.rival_wait(state, proposal)]

    def _may_land(self, name: str, held_too: bool = False) -> bool:
        self._draft.step.count()
        proposal = self._state.proposals[name]
        able = proposal.state == "queued" and proposal.tip not in self._set_aside
        return able and (held_too or not any(judging.holds(self._state, proposal)))

    def _stands(self, candidate: Candidate, ready: list[Proposal]) -> bool:
        tips, attempt = {proposal.tip for proposal in ready}, self._state.checks.attempt
        return (
            candidate.head == self._state.position.head
            and tips.issuperset(candidate.tips.values())
            and all(attempt(candidate.tree, c).number == n for c, n in candidate.checks.items())
        )

    def _move(self, ready: list[Proposal], candidate: Candidate | None) -> Candidate | None:
        """Land or close something, or say what to check."""
        state, rivals = self._state, self._rivalries()
        urgent = sorted((p for p in ready if p.is_urgent), key=lambda p: not p.standing.evicts)
        if field := next(self._fields(urgent, rivals), None):
            return self._decide(field)
        if candidate is not None:
            if state.checks.findings(candidate.tree, candidate.checks).pending:
                return candidate
            if len(candidate.tips) > 1:  # whatever rivals they have found since, these go on
                begun = [state.proposals[name] for name in candidate.tips]
                return self._batch(
                    [*begun, *(p for p in ready if p.name not in candidate.tips)],
                    rivals,
                    len(begun),
                )
        elif self._file_decisions(ready, rivals):
            return None

        changes = [proposal for proposal in ready if not proposal.is_question]
        for field in self._fields(changes, rivals):
            first = field[0]
            if len(field) > 1:
                return self._decide(field)
            if first.checks:
                return self._batch(changes[changes.index(first) :], rivals, 1)
            self._decide(field)
            if first.scope.changes_config or first.name in rivals:
                break  # what else is ready, and against whom, may have changed
        return None

    def _file_decisions(self, ready: list[Proposal], rivals: dict[str, set[str]]) -> bool:
        """Between batches only, since a decision's file changes with every vote."""
        draft, before = self._draft, len(self._draft.step.events)
        for field in self._fields([p for p in ready if p.is_question], rivals):
            self._decide(field)
        if self._state.position.pause is None:
            for tip, name in self._state.unfiled.items():
                if tip not in self._set_aside:
                    self.busy_with = self._state.revision(name, tip)
                    draft.file(tip, self._seal)
        return len(draft.step.events) > before

    def _rivalries(self) -> dict[str, set[str]]:
        """Among the proposals that have passed, whichever of a pair named the other.

        What is urgent does not wait on another's checks, and an eviction competes with nothing.
        """
        state, rivals = self._state, defaultdict(set)
        for proposal in (state.proposals[name] for name in state.queue()):
            for rival in judging.rivals_of(state, proposal):
                evicts = proposal.standing.evicts or rival.standing.evicts
                if rival.state == "queued" and rival.is_urgent == proposal.is_urgent and not evicts:
                    rivals[proposal.name].add(rival.name)
                    rivals[rival.name].add(proposal.name)
        return dict(rivals)

    def _fields(
        self, ready: Iterable[Proposal], rivals: dict[str, set[str]]
    ) -> Iterator[list[Proposal]]:
        """Each proposal, followed by its competitors in the order in which they passed."""
        state = self._state
        for first in ready:
            if not self._may_land(first.name):
                continue
            field, seen, until = [first], {first.name}, judging.rivals_until(state, first)
            for member in field:
                for name in rivals.get(member.name, set()) - seen:
                    seen.add(name)
                    if self._may_land(name) and state.proposals[name].opened <= until:
                        field.append(state.proposals[name])
            # A rival's own wait is respected, but never past this one's.
            if state.position.time >= until or not any(judging.rival_wait(state, p) for p in field):
                field[1:] = sorted(
                    field[1:], key=lambda p: (state.undecided[p.name].queued_in, p.name)
                )
                yield field[:MAX_RIVALS_CHECKED] if any(p.checks for p in field) else field

    def _decide(self, field: Sequence[Proposal]) -> Candidate | None:
        """Check each alone, and land the best. A tie goes to the first."""
        draft, trials = self._draft, {}
        for proposal in field:
            trial = self._alone(proposal)
            if trial is None:
                return None
            findings = self._state.checks.findings(trial.tree, proposal.checks)
            if findings.failures and not proposal.is_urgent:
                draft.give_up(proposal.name)
                return None
            if findings.pending:
                return self._candidate([proposal], trial.tree, set(proposal.checks))
            trials[proposal.name] = trial
        if len(field) == 1:
            draft.land(field[0].name, self._seal, trials[field[0].name])
            return None
        winner = max(trials, key=lambda name: draft.step.score(name, trials[name].tree).total)
        for loser in trials:
            if loser != winner:
                draft.step.compare((winner, trials[winner].tree), (loser, trials[loser].tree))
        draft.objects.discard()
        self.busy_with = self._state.proposals[winner]
        draft.land(winner, self._seal)
        return None

    def _alone(self, proposal: Proposal) -> Trial | None:
        """None where it cannot land, and so is closed."""
        self.busy_with = proposal
        try:
            return self._draft.trial(proposal.name)
        except (Conflict, BrokenConfig):
            self._draft.give_up(proposal.name)
        return None

    def _batch(
        self, order: list[Proposal], rivals: dict[str, set[str]], begun: int
    ) -> Candidate | None:
        """The first `begun` are in it whatever their rivals. The others with rivals wait."""
        if self._alone(order[0]) is None:
            return None
        rest = (p for p in order[begun:] if p.name not in rivals and not p.is_question)
        members, trees = self._merged_in_turn([*order[:begun], *rest])
        owed: list[set[str]] = []
        for member in members:
            owed.append(set(member.checks).union(*owed[-1:]))
        findings = list(map(self._state.checks.findings, trees, owed))
        sizes = range(1, len(members) + 1)

        if passing := max((size for size in sizes if findings[size - 1].passed), default=0):
            self._draft.objects.discard()  # the rehearsal's
            for member in members[:passing]:
                self._draft.land(member.name, self._seal)
            return None
        failing = next((size for size in sizes if findings[size - 1].failures), None)
        if failing == 1:
            self._draft.give_up(members[0].name)
            return None
        size = failing // 2 if failing else len(members)
        return self._candidate(members[:size], trees[size - 1], owed[size - 1])

    def _merged_in_turn(self, order: list[Proposal]) -> tuple[list[Proposal], list[str]]:
        """Those that merge, each with the tree that it leaves, by a rehearsal of their landing."""
        objects, members, trees = self._draft.objects, [], []
        rehearsal = Draft(objects, self._state, self._state.position.time)

        def unsigned(payload: bytes, _node_key: str) -> str:
            return objects.stage(COMMIT, payload)

        for proposal in order[: self._state.config.policy.queue.max_batch]:
            try:
                trial = rehearsal.trial(proposal.name)
            except Refused:  # its own turn will tell whether it conflicts with what really lands
                continue
            members.append(proposal)
            trees.append(trial.tree)
            if trial.config is not None:  # the rest must be judged under that
                break
            rehearsal.land(proposal.name, unsigned, trial)
        return members, trees

    def _candidate(self, members: Sequence[Proposal], tree: str, checks: set[str]) -> Candidate:
        state = self._state
        store_tree(self._draft.objects, tree)
        self._draft.objects.discard()
        attempts = {check: state.checks.attempt(tree, check).number for check in sorted(checks)}
        return Candidate(state.position.head, tree, {p.name: p.tip for p in members}, attempts)
