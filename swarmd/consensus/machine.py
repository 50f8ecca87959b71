"""The rules. The hook, the daemon, `show` and `verify` all run this one state machine.

A `Step` makes one ledger entry. Its inputs are the entry's time, proposals, signed statements and
the node's moves in the queue; its outputs are the next state and the events that the entry holds.

    proposed -> open <-> queued -> merged | conflicted | failed
                  |        |                               |
                  |        |<------------- retry ----------+
                  +--------+-----> rejected | expired | withdrawn | superseded

1. Whatever has reached its deadline expires.
2. Proposals and statements are taken in turn. One that breaks a rule raises `Refused` and
   changes nothing.
3. Votes are counted after all of them, so a vote and its change in one entry count as the change.
4. Queued proposals that nothing holds land one by one. Those that need checks form a batch, which
   is open until the head's tree has passed all their checks. No entry ends with a batch open.
5. A change of configuration has every undecided proposal weighed and counted again.
6. The gate's new decisions are recorded.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from swarmd.consensus import control, credit, judging, opening
from swarmd.consensus.ballots import cast
from swarmd.consensus.facts import History, Landing, Past, Revision
from swarmd.consensus.proposal import Ending, Proposal
from swarmd.consensus.scores import Score, score
from swarmd.consensus.state import Contest, Edit, Place, Position, State, Undecided
from swarmd.registry import lineage
from swarmd.schema import events, statements
from swarmd.schema.config import Config
from swarmd.schema.errors import Early, Moot, Refused
from swarmd.schema.limits import MAX_EDITS_PER_PATH, MAX_RIVALS
from swarmd.schema.statements import Retry, Signer, Statement, Vote, Withdrawal
from swarmd.schema.values import format_weight


class Step:
    def __init__(self, state: State, time: int, past: Past) -> None:
        self.state, self.time, self._past = state, time, past
        self.events: list[events.Event] = []
        # Who has named each new node key. Only the entry that such a key signs records them.
        self.endorsers: dict[str, dict[str, Signer]] = {}
        self._uncounted: set[str] = set()
        self._ungated: set[str] = set()
        self._batch: list[Proposal] = []
        if state.founded:
            if time < state.position.time:
                raise Refused(f"its time {time} is before the last entry's, {state.position.time}")
            state.position = replace(state.position, time=time)
            self.node = state.config.node  # who signs this entry
            self._expire()

    def found(self, branch: str, history: History) -> None:
        state, head = self.state, history.chain[-1]
        if state.founded:
            raise Refused("the swarm is already founded")
        state.position = Position("", "", 0, self.time, branch, head, len(history.chain) - 1, head)
        state.chain.changes.update((str(height), id_) for height, id_ in enumerate(history.chain))
        state.places.changes.update(history.places)
        state.authors.changes.update(history.authors)
        self.adopt(history.config)
        self.node = state.config.node
        self.events.append(events.Founded(branch, head))

    def signer_name(self, signer: Signer) -> str:
        config = self.state.config
        if (name := config.owners.get(signer.key)) is not None:
            return name
        if signer.key in config.revoked:
            raise Refused(f"the key {signer.key} was revoked; sign with another")
        raise Refused(
            f"the key {signer.key} belongs to no member; a member can propose it with"
            " `swarmd member add`"
        )

    def propose(self, name: str, revision: Revision) -> None:
        state, proposer = self.state, self.signer_name(revision.tip)
        proposal, change = opening.opened(state, name, proposer, revision)
        if name in state.undecided:
            self._close(state.proposals[name], "superseded", "a new revision replaced it")
        if (replaced := state.proposals.get(name)) is not None:
            state.earlier[replaced.tip] = replaced
        state.changes[name], state.tips[revision.tip.identity] = change, name
        self._open(proposal)
        self.events.append(events.Proposed(proposer, name, revision.base, proposal.tip))
        if winner := self._enter_contest(proposal):
            self._close(state.proposals[name], "superseded", f"its alternative {winner} landed")

    def hear(self, said: Statement, signer: Signer, replaced: Sequence[Signer] = ()) -> None:
        """Take a statement. `replaced` holds the votes that a changed vote descends from."""
        state = self.state
        if said.genesis != state.position.genesis:
            raise Refused(f"it is for another hub; this one's genesis is {state.position.genesis}")
        if signer.identity in state.heard:
            raise Moot("this statement is already recorded")
        name = self.signer_name(signer)
        match said:
            case Vote():
                self._vote(name, said, signer, replaced)
                return
            case statements.Succession():
                control.require_endorsement(state, name, said)
                self.endorsers.setdefault(said.node_key, {})[name] = signer
                return
            case Withdrawal():
                self._withdraw(name, said, signer)
            case Retry():
                self._retry(name, said, signer)
            case statements.CheckResult():
                self.events.append(state.checks.report(name, said, signer))
            case statements.Pause():
                self.events.append(control.pause(state, name, said, signer))
            case statements.Resumption():
                self.events.append(control.resume(state, name, said, signer))
            case statements.Revocation():
                config = control.without_key(state.config, name, signer.key)
                self.events.append(events.Revoked(signer.commit, name))
                self.adopt(config)
            case statements.Fitness():
                self._about_agents(state.registry.score(name, said, signer.commit))
                self._ungated.add(said.agent)
            case statements.TrainingReport():
                trained = state.registry.train(name, said, signer.commit)
                # A pass stands in the ledger before the job that it starts.
                self._about_agents(state.registry.record_gate(said.agent), trained)
        state.heard[signer.identity] = True

    def replace_node(self, key: str) -> None:
        state = self.state
        named = sorted(self.endorsers.get(key, {}).items())
        endorsers = {name: by for name, by in named if state.config.owners.get(by.key) == name}
        state.config = control.with_node_key(state.config, key, endorsers)
        self.endorsers.clear()
        self.node = state.config.node
        self.events += [events.Endorsed(by.commit, name) for name, by in endorsers.items()]
        self.events.append(events.Replaced(self.node[0], key.split()[1]))

    def count(self) -> None:
        """Judge every proposal whose votes or weights have changed."""
        state = self.state
        for name in sorted(self._uncounted):
            proposal = state.proposals[name]
            if not proposal.undecided:
                continue
            standing, waiting = judging.standing(state, proposal), state.undecided[name]
            if not standing.can_pass:
                self._close(proposal, "rejected", judging.why_rejected(standing))
            elif standing.passes:
                passed = proposal.passed or self.time
                state.keep(replace(proposal, standing=standing, state="queued", passed=passed))
                since = waiting.queued_in or state.position.entries
                state.undecided[name] = replace(waiting, queued_in=since)
            else:
                state.keep(
                    replace(proposal, standing=standing, state="open", passed=None, rivals={})
                )
                state.undecided[name] = replace(waiting, queued_in=None)
        self._uncounted.clear()

    def queued(self, name: str) -> Proposal:
        """The proposal, if it passes at this very point."""
        self.count()
        proposal = self.state.proposals.get(name)
        if proposal is None:
            raise Refused(f"{name} was never proposed")
        if proposal.state != "queued":
            why = "; ".join((proposal.tally.in_full(), *proposal.standing.unmet))
            raise Refused(f"{name} cannot land: it is {proposal.state} with {why}")
        return proposal

    def ready(self, name: str) -> Proposal:
        """The proposal, if it passes and nothing holds it."""
        proposal = self.queued(name)
        if hold := next(judging.holds(self.state, proposal), None):
            raise Refused(f"{name} cannot land: {hold}")
        return proposal

    def name_rivals(self, name: str, rivals: Sequence[str]) -> None:
        """Only as it passes, so that the queue waits for nothing that opens later."""
        state, proposal = self.state, self.queued(name)
        if proposal.rivals or state.undecided[name].queued_in != state.position.entries:
            raise Refused(f"the rivals of {name} may be named only once, as it passes")
        others = sorted(set(rivals) - {name})
        if not 0 < len(others) <= MAX_RIVALS or any(n not in state.undecided for n in others):
            raise Refused(f"the rivals of {name} must be 1 to {MAX_RIVALS} undecided proposals")
        state.keep(replace(proposal, rivals={n: state.undecided[n].tip for n in others}))
        self.events.append(events.Rivalled(name, ",".join(others)))

    def score(self, name: str, tree: str) -> Score:
        """`tree` is what the proposal gives by itself on the present head."""
        proposal = self.queued(name)
        findings = self.state.checks.findings(tree, proposal.checks)
        if proposal.checks and not findings.passed:
            raise Refused(f"{name} has no score, since its tree {tree} has not passed its checks")
        return score(self.state, proposal, findings.reports)

    def compare(self, winner: tuple[str, str], loser: tuple[str, str]) -> None:
        """Each is a name with its tree, as `score` takes them."""
        best, other = self.score(*winner), self.score(*loser)
        if best.total < other.total or winner[0] == loser[0]:
            raise Refused(f"{winner[0]} does not score above {loser[0]}")
        compared = events.Compared(winner[0], loser[0], *best.texts(), *other.texts())
        self.state.keep(replace(self.state.proposals[loser[0]], lost=compared))
        self.events.append(compared)

    def fail_to_land(self, name: str, ending: Ending, cause: str) -> None:
        self._require_no_batch()
        self._close(self.queued(name), ending, cause)

    def fail_check(self, name: str, tree: str) -> None:
        """`tree` is what the proposal gives by itself, so nothing else can be to blame."""
        proposal, findings = self.queued(name), self.state.checks.findings(tree, ())
        if not findings.failures:
            raise Refused(f"{name} merges cleanly, and no check has failed on its tree {tree}")
        self.state.checks.spend(findings.failures)
        self.state.keep(replace(proposal, reports=findings.reports))
        checks = ", ".join(dict.fromkeys(report.check for report in findings.failures))
        self.fail_to_land(name, "failed", f"it failed the check {checks}")

    def land(self, name: str, landing: Landing) -> None:
        state, proposal, merge = self.state, self.ready(name), landing.merge.commit
        filed = (landing.filed_as, merge) if landing.filed_as else None
        self._end(replace(proposal, merge=merge, filed=filed), "merged", None)
        weights = map(format_weight, (proposal.tally.approve, proposal.tally.total))
        self.events.append(events.Merged(name, *[*weights, merge]))
        self._move_head(name, landing)
        self._close_outrun(proposal, landing)
        credit.credit_landing(
            state, None if proposal.is_question else proposal.proposer, landing, self._past
        )
        if self._batch or proposal.checks:
            self._join_batch(proposal, landing.tree)
        if landing.config is not None:
            self._about_agents(*lineage.changes(state.config, landing.config, name, proposal.tip))
            self.adopt(landing.config.after(state.config))

    def unfiled(self, tip: str) -> Proposal:
        """The question that did not pass, if its outcome may be filed now."""
        self.count()
        self._require_no_batch()
        state = self.state
        question = (
            state.revision(state.unfiled.get(tip) or "", tip) if tip in state.unfiled else None
        )
        if question is None or state.position.pause is not None:
            raise Refused(f"no question {tip} waits to be filed, or landing is paused")
        return question

    def file(self, tip: str, landing: Landing) -> None:
        question, commit = self.unfiled(tip), landing.merge.commit
        del self.state.unfiled[tip]
        self.state.keep(replace(question, filed=(landing.filed_as or "", commit)))
        self.events.append(events.Filed(question.name, question.state, tip, commit))
        self._move_head(question.name, landing)

    def adopt(self, config: Config) -> None:
        self._require_no_batch()
        state = self.state
        state.config = config
        credit.credit_members(state, self._past)
        self._ungated.update(state.registry.ids())
        paused = tuple(p for p in state.position.paused if control.may_pause(config, p.by))
        state.position = replace(state.position, paused=paused)
        for name, _ in state.undecided.items():
            proposal = judging.weighed(state, state.proposals[name])
            state.keep(proposal)
            self._uncounted.add(name)
            if not config.may_propose(proposal.proposer):
                self._close(proposal, "rejected", "its proposer was removed")

    def finish(self) -> list[events.Event]:
        self.count()
        self._require_no_batch()
        registry = self.state.registry
        self._about_agents(*map(registry.record_gate, sorted(self._ungated)))
        self._ungated.clear()
        return self.events

    def seal(self, entry: str) -> None:
        """Note the id that the finished entry was given."""
        old = self.state.position
        self.state.entry_numbers[entry] = old.entries
        self.state.position = replace(
            old, genesis=old.genesis or entry, entry=entry, entries=old.entries + 1
        )

    def _about_agents(self, *happened: lineage.Happening | None) -> None:
        state = self.state
        for what in filter(None, happened):
            state.registry.lineage.add(lineage.Milestone(self.time, state.position.head, what))
            if isinstance(what, events.Event):
                self.events.append(what)

    def _open(self, proposal: Proposal) -> None:
        state, name, deadline = self.state, proposal.name, proposal.deadline
        proposal = judging.weighed(state, proposal)
        state.proposals[name] = proposal
        state.undecided[name] = Undecided(proposal.tip, deadline, None)
        state.undecided_tips[proposal.tip] = name
        state.open_counts[proposal.proposer] = (state.open_counts.get(proposal.proposer) or 0) + 1
        soonest = min(deadline, state.position.next_deadline or deadline)
        state.position = replace(state.position, next_deadline=soonest)
        self._uncounted.add(name)

    def _enter_contest(self, proposal: Proposal) -> str | None:
        """Returns the alternative that has already landed, if one has."""
        state = self.state
        rival = state.proposals.get(proposal.alternative_to or "")
        if proposal.contest is None:
            return rival.name if rival and rival.merge else None
        contest = state.contests.get(proposal.contest) or Contest()
        if rival and not contest.names and not contest.winner:
            state.keep(replace(rival, contest=proposal.contest))
            contest = Contest((rival.name,))
        state.contests[proposal.contest] = replace(
            contest, names=tuple(sorted({*contest.names, proposal.name}))
        )
        return contest.winner

    def _named_by(self, said: Vote | Withdrawal | Retry) -> Proposal:
        proposal = self.state.proposals.get(said.proposal)
        if proposal is None:
            raise Early(f"there is no proposal {said.proposal}; see `swarmd list`")
        if said.revision != proposal.revision:
            raise Early(f"{proposal.name} is at another revision; review {proposal.revision}")
        return proposal

    def _may_land(self, proposal: Proposal) -> bool:
        return proposal.undecided or (proposal.failed_a_check and self.time < proposal.deadline)

    def _vote(self, voter: str, said: Vote, signer: Signer, replaced: Sequence[Signer]) -> None:
        state, proposal = self.state, self._named_by(said)
        # A retry brings its votes back, so they must stay open to change, and it to a veto.
        if not self._may_land(proposal):
            raise Moot(f"{proposal.name}: already {proposal.state}; this vote is not needed")
        weights = (
            proposal.weights if proposal.undecided else judging.weighed(state, proposal).weights
        )
        if voter not in weights:
            raise Refused(f"{voter} does not have the voter role, or another that votes on this")
        if voter == proposal.proposer and not proposal.needs_own_vote:
            if proposal.scope.may_evict and said.vote == "approve":
                raise Moot(f"{voter} proposed {proposal.name}, which counts as approving it")
            raise Refused(f"{voter} proposed {proposal.name}, and so cannot vote on it")
        if any(state.config.owners.get(earlier.key) != voter for earlier in replaced):
            raise Refused("a vote's parent must be your own earlier vote on this revision")
        ballot = cast(proposal.ballots.get(voter), said.vote, signer, replaced, self.time)
        if not proposal.undecided:
            proposal = replace(proposal, weights=proposal.weights | {voter: weights[voter]})
        state.keep(replace(proposal, ballots=proposal.ballots | {voter: ballot}))
        self._uncounted.add(proposal.name)
        if ballot.contradicted_by is not None:
            self.events.append(events.Equivocated(signer.commit, voter, proposal.name))
        else:
            weight = format_weight(weights[voter])
            self.events.append(events.Voted(signer.commit, voter, said.vote, proposal.name, weight))

    def _withdraw(self, name: str, said: Withdrawal, signer: Signer) -> None:
        proposal, cause = self._named_by(said), f"{name} withdrew it"
        if name != proposal.proposer:
            raise Refused(f"only {proposal.proposer} may withdraw {proposal.name}")
        if not self._may_land(proposal):
            raise Moot(f"{proposal.name}: already {proposal.state}; there is nothing to withdraw")
        if proposal.undecided:
            self._end(proposal, "withdrawn", cause)
        else:
            self.state.keep(replace(proposal, state="withdrawn", cause=cause))
        self.events.append(events.Withdrew(signer.commit, name, proposal.name))

    def _retry(self, name: str, said: Retry, signer: Signer) -> None:
        state, proposal = self.state, self._named_by(said)
        if said.retry <= proposal.retries:
            raise Moot(f"{proposal.name}: already retried")
        if reason := judging.why_no_retry(state, proposal):
            raise Refused(f"{proposal.name} cannot be retried: {reason}")
        if said.retry != proposal.retries + 1:
            raise Refused(f"the next retry of {proposal.name} is number {proposal.retries + 1}")
        opening.require_room(state, proposal.proposer)
        state.position = replace(state.position, decisions=state.position.decisions - 1)
        self._open(
            replace(
                proposal,
                state="open",
                cause=None,
                retries=said.retry,
                reports=(),
                passed=None,
                rivals={},
                lost=None,
            )
        )
        self.events.append(events.Retried(signer.commit, name, proposal.name))

    def _expire(self) -> None:
        state = self.state
        if state.position.next_deadline is None or self.time < state.position.next_deadline:
            return
        deadlines = []
        for name, waiting in state.undecided.items():
            if self.time >= waiting.deadline:
                self._close(state.proposals[name], "expired", "its deadline passed")
            else:
                deadlines.append(waiting.deadline)
        state.position = replace(state.position, next_deadline=min(deadlines, default=None))

    def _close(self, proposal: Proposal, ending: Ending, cause: str) -> None:
        self._end(proposal, ending, cause)
        self.events.append(events.Closed(proposal.name, ending, proposal.revision))

    def _end(self, proposal: Proposal, ending: Ending, cause: str | None) -> None:
        state, name = self.state, proposal.name
        ended = replace(
            proposal,
            state=ending,
            cause=cause,
            standing=judging.standing(state, proposal)
            if name in self._uncounted
            else proposal.standing,
            weights={voter: proposal.weights[voter] for voter in proposal.ballots},
        )
        state.keep(ended)
        del state.undecided[name], state.undecided_tips[proposal.tip]
        if not ended.failed_a_check:
            del state.changes[name]
        if judging.is_answered(ended):
            state.unfiled[proposal.tip] = name
        state.open_counts[proposal.proposer] -= 1
        if ending != "superseded":
            state.position = replace(state.position, decisions=state.position.decisions + 1)

    def _move_head(self, name: str, landing: Landing) -> None:
        state, merge, height = self.state, landing.merge.commit, self.state.position.height + 1
        state.position = replace(state.position, head=merge, height=height)
        state.chain[str(height)] = merge
        state.places[merge] = Place(height, height)
        state.landed[landing.merge.identity] = True
        for commit in landing.commits:
            state.places[commit.id] = Place(commit.base_height, height)
        for path, before, after in landing.differences:
            edits = (*(state.edits.get(path) or ()), Edit(name, height, self.time, before, after))
            state.edits[path] = edits[-MAX_EDITS_PER_PATH:]

    def _close_outrun(self, landed: Proposal, landing: Landing) -> None:
        """The proposals whose commits came with this one, and its alternatives."""
        state, name = self.state, landed.name
        for commit in landing.commits:
            if carried := state.undecided_tips.get(commit.id):
                self._close(state.proposals[carried], "superseded", f"its commits came with {name}")
        if landed.contest is not None:
            for other in judging.alternatives(state, landed):
                self._close(other, "superseded", f"its alternative {name} landed")
            state.contests[landed.contest] = Contest(winner=name)

    def _join_batch(self, proposal: Proposal, tree: str) -> None:
        self._batch.append(proposal)
        findings = self.state.checks.findings(tree, self._owed())
        if findings.passed:
            for member in self._batch:
                self.state.keep(
                    replace(self.state.proposals[member.name], reports=findings.reports)
                )
            self._batch.clear()

    def _owed(self) -> list[str]:
        return sorted({check for proposal in self._batch for check in proposal.checks})

    def _require_no_batch(self) -> None:
        if self._batch:
            raise Refused(
                f"{self._batch[-1].name} lands on a tree that has not passed the check"
                f" {', '.join(self._owed())}"
            )
