"""Finding the rivals of a proposal as it passes: its alternatives, and those it conflicts with."""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from swarmd.consensus.judging import alternatives
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import Change
from swarmd.consensus.state import State
from swarmd.ledger import history
from swarmd.ledger.draft import Draft
from swarmd.ledger.merge import Conflict, merge_trees
from swarmd.ledger.objects import Objects
from swarmd.schema.errors import Refused
from swarmd.schema.limits import MAX_RIVALS
from swarmd.schema.patterns import LINK


class _Footprint(NamedTuple):
    replaced: frozenset[str]
    entered: frozenset[str]  # the folders above those

    @classmethod
    def of(cls, change: Change) -> "_Footprint":
        replaced = frozenset(p.removesuffix(LINK) for p in (*change.paths, *change.removed_folders))
        parents = {path.rpartition("/")[0] for path in replaced}
        above = (f for parent in parents for f in accumulate(parent.split("/"), "{}/{}".format))
        return cls(replaced, frozenset(above))

    def meets(self, other: "_Footprint") -> bool:
        return not (
            self.replaced.isdisjoint(other.replaced)
            and self.replaced.isdisjoint(other.entered)
            and self.entered.isdisjoint(other.replaced)
        )


class RivalFinder:
    """Only proposals whose paths meet are merged, so most cost a few set operations."""

    def __init__(self) -> None:
        self._footprints: dict[str, _Footprint] = {}  # by tip

    def name_rivals(self, draft: Draft, passed: list[Proposal]) -> None:
        state, rows = draft.state, draft.state.undecided.items()
        if len(rows) < 2:
            return
        self._footprints = {
            row.tip: self._footprints.get(row.tip) or _Footprint.of(state.changes[name])
            for name, row in rows
        }
        for proposal in passed:
            own = self._footprints[proposal.tip]
            near = (
                n
                for n, row in rows
                if row.tip != proposal.tip and own.meets(self._footprints[row.tip])
            )
            declared = [other.name for other in alternatives(state, proposal)]
            if rivals := [*declared, *_conflicting(draft, proposal, _likeliest(state, near))]:
                draft.step.name_rivals(proposal.name, list(dict.fromkeys(rivals))[:MAX_RIVALS])


def _likeliest(state: State, names: Iterator[str]) -> list[Proposal]:
    """Those with most support, so that a flood of proposals cannot crowd out a real rival."""
    able = (found for name in names if not (found := state.proposals[name]).undoes)
    ranked = sorted(able, key=lambda p: (p.state != "queued", -p.tally.approvals, p.opened))
    return list(islice(ranked, MAX_RIVALS))


def _conflicting(draft: Draft, proposal: Proposal, others: list[Proposal]) -> Iterator[str]:
    """Those that could land now, but not after this one."""
    if not others:
        return
    objects, state = draft.objects, draft.state
    try:
        after = draft.trial(proposal.name).tree
        before, own = objects.commit(state.position.head).tree, _commits(objects, state, proposal)
        for other in others:
            if _merges(objects, other, after) or not _merges(objects, other, before):
                continue
            # One that builds on the other continues it, and is no rival.
            if other.tip not in own and proposal.tip not in _commits(objects, state, other):
                yield other.name
    except Refused:  # it cannot land itself, which its turn in the queue will show
        return
    finally:
        objects.discard()


def _merges(objects: Objects, proposal: Proposal, onto: str) -> bool:
    base, tip = (objects.commit(id_).tree for id_ in (proposal.base, proposal.tip))
    try:
        merge_trees(objects, base, onto, tip)
    except Conflict:
        return False
    return True


def _commits(objects: Objects, state: State, proposal: Proposal) -> set[str]:
    return {commit.id for commit in history.base_and_commits(objects, state, proposal.tip)[1]}
