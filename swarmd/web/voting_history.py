"""The ledger as cases to learn from: what was known at each moment of a vote, and its outcome.

Events are taken in the ledger's order, so no moment holds anything that was learned after it.
"""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.consensus.proposal import Proposal
from swarmd.schema.values import UNIT, Weight

Moment = list[float]

_ENTRIES_READ, _DECISIONS_KEPT = 10_000, 2_000
_PASSED = {"merged": True, "failed": True, "conflicted": True, "rejected": False, "expired": False}


class Decision(NamedTuple):
    moments: list[Moment]
    passed: bool


@dataclass
class _Case:
    # Only its bars and scope may be read. Its weights are cut down to those who voted once it ends.
    proposal: Proposal
    votes: dict[str, str] = field(default_factory=dict)
    moments: list[Moment] = field(default_factory=list)


class _Rates:
    def __init__(self) -> None:
        self._yes: Counter[Hashable] = Counter()
        self._all: Counter[Hashable] = Counter()

    def add(self, key: Hashable, yes: bool) -> None:
        self._yes[key] += yes
        self._all[key] += 1

    def of(self, key: Hashable) -> float:
        return (self._yes[key] + 1) / (self._all[key] + 2)


class VotingHistory:
    def __init__(self, client: SwarmConsensus) -> None:
        self._client = client
        self._seen: int | None = None
        self._open: dict[str, _Case] = {}
        self._weights: dict[str, Weight] = {}  # of all who have voted so far, as they last did
        self._passes, self._approvals = _Rates(), _Rates()
        self.decisions: deque[Decision] = deque(maxlen=_DECISIONS_KEPT)
        self.decided = 0

    def catch_up(self) -> bool:
        """Returns whether there was anything new."""
        if self._seen is None:
            self._seen = max(-1, self._client.last_entry() - _ENTRIES_READ)
        entries = list(self._client.entries(self._seen))
        with self._client.connection.view() as view:
            for entry in entries:
                for event in entry.events:
                    if event["event"] != "proposed":
                        self._take(event)
                    elif found := view.recorded.revision(event["proposal"], event["commit"]):
                        case = self._open[found.name] = _Case(found)
                        self._note_moment(case)
                self._seen = entry.number
        return bool(entries)

    def open_moments(self) -> dict[str, Moment]:
        moments = {name: self._moment(case) for name, case in self._open.items()}
        return {name: moment for name, moment in moments.items() if moment}

    def _take(self, event: dict[str, Any]) -> None:
        case, kind = self._open.get(event.get("proposal", "")), event["event"]
        if case and kind in ("voted", "equivocated"):
            case.votes[event["voter"]] = event.get("vote", "reject")
            if "weight" in event:
                self._weights[event["voter"]] = round(float(event["weight"]) * UNIT)
            self._note_moment(case)
        elif case and (kind == "merged" or event.get("revision") == case.proposal.revision):
            del self._open[case.proposal.name]
            if (passed := _PASSED.get(event.get("state", kind))) is not None:
                self._learn(case, passed)

    def _learn(self, case: _Case, passed: bool) -> None:
        proposer = case.proposal.proposer
        self._passes.add(proposer, passed)
        for voter in self._weights.keys() - {proposer}:
            approved = case.votes.get(voter) == "approve"
            self._approvals.add(voter, approved)
            self._approvals.add((voter, proposer), approved)
        if case.moments:
            self.decisions.append(Decision(case.moments, passed))
            self.decided += 1

    def _note_moment(self, case: _Case) -> None:
        if moment := self._moment(case):
            case.moments.append(moment)

    def _moment(self, case: _Case) -> Moment | None:
        """None once the votes settle it: to foresee that would be no skill."""
        proposal, bars = case.proposal, case.proposal.standing.tallies
        proposer, scope = proposal.proposer, proposal.scope
        yes, no = (
            [self._weights.get(name, 0) for name, vote in case.votes.items() if vote == choice]
            for choice in ("approve", "reject")
        )
        approve, reject = sum(yes), sum(no)
        tallies = [
            replace(bar, approve=approve, reject=reject, approvals=len(yes), rejections=len(no))
            for bar in bars
        ]
        if all(tally.passes for tally in tallies) or not all(tally.can_pass for tally in tallies):
            return None
        bar, total = bars[0], bars[0].total or 1
        silent = [(n, w) for n, w in self._weights.items() if n != proposer and n not in case.votes]
        return [
            approve / total,
            reject / total,
            bar.needed / total,
            self._passes.of(proposer),
            sum(weight * self._approvals.of(name) for name, weight in silent) / total,
            sum(weight * self._approvals.of((name, proposer)) for name, weight in silent) / total,
            scope.changes_config,
            proposal.is_question,
            bool(scope.rules),
        ]
