"""The rules. The hook, the daemon, `show` and `verify` all run this one state machine.

A `Step` makes one ledger entry. Its inputs are the entry's time, proposals, signed statements and
the node's attempts to land; its outputs are the next state and the events that the entry must hold.

    proposed -> open <-> queued -> merged | conflicted | failed
                  |        |
                  +--------+-----> rejected | expired | withdrawn | superseded

1. Whatever has reached its deadline expires.
2. Proposals and statements are taken in turn. One that breaks a rule raises `Refused` and
   changes nothing.
3. Votes are counted after all of them, so a vote and its change in one entry count as the change.
4. Queued proposals land one by one. A landing that changes the configuration has every undecided
   proposal weighed and counted again before the next.
5. The gate's new decisions are recorded.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from swarmd.consensus.ballots import Ballot, cast
from swarmd.consensus.facts import History, Landing, Revision
from swarmd.consensus.reputation import DAY_S, NOTHING, Earned
from swarmd.consensus.state import Ending, Place, Position, Proposal, State, Undecided
from swarmd.consensus.tally import Tally, electorate, tally
from swarmd.schema import events
from swarmd.schema.config import Config
from swarmd.schema.errors import Early, Moot, Refused
from swarmd.schema.statements import Fitness, Signer, Statement, Vote, Withdrawal
from swarmd.schema.values import EXACT, Weight, format_weight


class Step:
    def __init__(self, state: State, time: int) -> None:
        self.state, self.time = state, time
        self.events: list[events.Event] = []
        self._uncounted: set[str] = set()
        self._ungated: set[str] = set()
        if state.founded:
            if time < state.position.time:
                raise Refused(f"its time {time} is before the last entry's, {state.position.time}")
            state.position = replace(state.position, time=time)
            self._expire()

    def found(self, branch: str, history: History) -> None:
        state, head = self.state, history.chain[-1]
        if state.founded:
            raise Refused("the swarm is already founded")
        state.position = Position("", "", 0, self.time, branch, head, len(history.chain) - 1)
        state.chain.changes.update((str(height), id_) for height, id_ in enumerate(history.chain))
        state.places.changes.update(history.places)
        state.authors.changes.update(history.authors)
        self._adopt(history.config)
        self.events.append(events.Founded(branch, head))

    def signer_name(self, signer: Signer) -> str:
        name = self.state.config.owners.get(signer.key)
        if name is None:
            raise Refused(
                f"the key {signer.key} belongs to no member; a member can propose it with"
                " `swarmd member add`"
            )
        return name

    def propose(self, name: str, revision: Revision) -> None:
        state, policy = self.state, self.state.config.policy
        proposer = self.signer_name(revision.tip)
        if (earlier := state.tips.get(revision.tip.identity)) is not None:
            raise Refused(f"this tip was already proposed, as {earlier}; sign a new commit")
        if revision.tip.identity in state.landed:
            raise Refused("this tip is a copy of a commit that has landed; sign a new commit")
        if revision.declared_name not in (None, name):
            raise Refused(f"the tip's trailer names the proposal {revision.declared_name!r}")
        if revision.size_bytes > policy.limits.max_bytes:
            raise Refused(f"it adds over {policy.limits.max_bytes} bytes (limits.max_bytes)")
        previous = state.proposals[name] if name in state.undecided else None
        if previous is not None:
            self._require_may_revise(previous, proposer, revision)
            self._close(previous, "superseded", "a new revision replaced it")
        elif (state.open_counts.get(proposer) or 0) >= policy.limits.max_open_proposals:
            raise Refused(
                f"{proposer} has {policy.limits.max_open_proposals} open proposals"
                " (limits.max_open_proposals); withdraw one first"
            )

        tip, weights = revision.tip.commit, self._weights(proposer)
        deadline = self.time + int(EXACT.multiply(policy.consensus.deadline_days, DAY_S))
        if (replaced := state.proposals.get(name)) is not None:
            state.earlier[replaced.tip] = replaced
        state.proposals[name] = Proposal(
            name=name,
            proposer=proposer,
            base=revision.base,
            tip=tip,
            title=revision.title,
            changes_config=revision.changes_config,
            opened=self.time,
            deadline=deadline,
            weights=weights,
            ballots={},
            tally=self._tally(weights, {}, revision.changes_config),
        )
        state.undecided[name] = Undecided(tip, deadline, None)
        state.tips[revision.tip.identity] = name
        state.open_counts[proposer] = (state.open_counts.get(proposer) or 0) + 1
        soonest = min(deadline, state.position.next_deadline or deadline)
        state.position = replace(state.position, next_deadline=soonest)
        self.events.append(events.Proposed(proposer, name, revision.base, tip))

    def hear(self, said: Statement, signer: Signer, replaced: Sequence[Signer] = ()) -> None:
        """Take a statement. `replaced` holds the votes that a changed vote descends from."""
        state = self.state
        if said.genesis != state.position.genesis:
            raise Refused(f"it is for another hub; this one's genesis is {state.position.genesis}")
        name = self.signer_name(signer)
        if isinstance(said, Vote):
            self._vote(name, said, signer, replaced)
            return
        if signer.identity in state.heard:
            raise Moot("this statement is already recorded")
        if isinstance(said, Withdrawal):
            self._withdraw(name, said, signer)
        elif isinstance(said, Fitness):
            self.events.append(state.registry.score(name, said, signer.commit))
            self._ungated.add(said.agent)
        else:
            trained = state.registry.train(name, said, signer.commit)
            # A pass stands in the ledger before the job that it starts.
            self.events.extend(filter(None, (state.registry.record_gate(said.agent), trained)))
        state.heard[signer.identity] = True

    def count(self) -> None:
        """Tally every proposal whose votes or weights have changed."""
        state = self.state
        for name in sorted(self._uncounted):
            proposal = state.proposals[name]
            if not proposal.undecided:
                continue
            result = self._tally(proposal.weights, proposal.ballots, proposal.changes_config)
            proposal = replace(proposal, tally=result, state="queued" if result.passes else "open")
            if result.can_pass:
                state.proposals[name] = proposal
                waiting = state.undecided[name]
                since = waiting.queued_in or state.position.entries
                state.undecided[name] = replace(waiting, queued_in=since if result.passes else None)
            else:
                self._close(proposal, "rejected", "too many members reject it for it to pass")
        self._uncounted.clear()

    def queued(self, name: str) -> Proposal:
        """The proposal, if it passes at this very point."""
        self.count()
        proposal = self.state.proposals.get(name)
        if proposal is None:
            raise Refused(f"{name} was never proposed")
        if proposal.state != "queued":
            raise Refused(f"{name} cannot land: it is {proposal.state} with {proposal.tally}")
        return proposal

    def fail_to_land(self, name: str, ending: Ending, cause: str) -> None:
        self._close(self.queued(name), ending, cause)

    def land(self, name: str, landing: Landing) -> None:
        state, proposal, merge = self.state, self.queued(name), landing.merge.commit
        self._end(replace(proposal, merge=merge), "merged", None)
        weights = map(format_weight, (proposal.tally.approve, proposal.tally.total))
        self.events.append(events.Merged(name, *[*weights, merge]))

        height = state.position.height + 1
        state.position = replace(state.position, head=merge, height=height)
        state.chain[str(height)] = merge
        state.places[merge] = Place(height, height)
        state.landed[landing.merge.identity] = True
        for commit in landing.commits:
            state.places[commit.id] = Place(commit.base_height, height)
            carried = state.tips.get(commit.signer.identity) if commit.signer else None
            if carried and carried in state.undecided and state.undecided[carried].tip == commit.id:
                self._close(state.proposals[carried], "superseded", f"its commits came with {name}")
        self._credit(proposal, landing)
        if landing.config is not None:
            self._adopt(landing.config)

    def finish(self) -> list[events.Event]:
        self.count()
        registry = self.state.registry
        self.events.extend(filter(None, map(registry.record_gate, sorted(self._ungated))))
        self._ungated.clear()
        return self.events

    def seal(self, entry: str) -> None:
        """Note the id that the finished entry was given."""
        old = self.state.position
        self.state.entry_numbers[entry] = old.entries
        self.state.position = replace(
            old, genesis=old.genesis or entry, entry=entry, entries=old.entries + 1
        )

    def _require_may_revise(self, previous: Proposal, proposer: str, revision: Revision) -> None:
        if proposer != previous.proposer:
            raise Refused(f"only {previous.proposer} may revise {previous.name}; pick another name")
        # Otherwise anyone could reset a proposal to any commit that its author ever signed.
        if previous.tip not in revision.commits and revision.declared_name is None:
            raise Refused(
                "a tip that does not descend from the previous one needs the trailer"
                f" `Proposal: {previous.name}`; `swarmd propose` adds it"
            )

    def _named_by(self, said: Vote | Withdrawal) -> Proposal:
        proposal = self.state.proposals.get(said.proposal)
        if proposal is None:
            raise Early(f"there is no proposal {said.proposal}; see `swarmd list`")
        if said.revision != proposal.revision:
            raise Early(f"{proposal.name} is at another revision; review {proposal.revision}")
        return proposal

    def _vote(self, voter: str, said: Vote, signer: Signer, replaced: Sequence[Signer]) -> None:
        config, proposal = self.state.config, self._named_by(said)
        if not config.has_role(voter, "voter"):
            raise Refused(f"{voter} does not have the voter role")
        if voter == proposal.proposer and len(config.voters) > 1:
            raise Refused(f"{voter} proposed {proposal.name}, and so cannot vote on it")
        if not proposal.undecided:
            raise Moot(f"{proposal.name}: already {proposal.state}; this vote is not needed")
        if any(config.owners.get(earlier.key) != voter for earlier in replaced):
            raise Refused("a vote's parent must be your own earlier vote on this revision")
        ballot = cast(proposal.ballots.get(voter), said.vote, signer, replaced, self.time)
        ballots = proposal.ballots | {voter: ballot}
        self.state.proposals[proposal.name] = replace(proposal, ballots=ballots)
        self._uncounted.add(proposal.name)
        if ballot.contradicted_by is not None:
            self.events.append(events.Equivocated(signer.commit, voter, proposal.name))
        else:
            weight = format_weight(proposal.weights[voter])
            self.events.append(events.Voted(signer.commit, voter, said.vote, proposal.name, weight))

    def _withdraw(self, name: str, said: Withdrawal, signer: Signer) -> None:
        proposal = self._named_by(said)
        if name != proposal.proposer:
            raise Refused(f"only {proposal.proposer} may withdraw {proposal.name}")
        if not proposal.undecided:
            raise Moot(f"{proposal.name}: already {proposal.state}; there is nothing to withdraw")
        self._end(proposal, "withdrawn", f"{name} withdrew it")
        self.events.append(events.Withdrew(signer.commit, name, proposal.name))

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
        state = self.state
        state.proposals[proposal.name] = replace(
            proposal,
            state=ending,
            cause=cause,
            tally=self._tally(proposal.weights, proposal.ballots, proposal.changes_config),
            weights={voter: proposal.weights[voter] for voter in proposal.ballots},
        )
        del state.undecided[proposal.name]
        state.open_counts[proposal.proposer] -= 1
        if ending != "superseded":
            state.position = replace(state.position, decisions=state.position.decisions + 1)

    def _credit(self, proposal: Proposal, landing: Landing) -> None:
        state = self.state
        owners = (landing.config or state.config).owners
        gains = [(proposal.proposer, Earned(merged=1))]
        for _, _, signer, is_work in landing.commits:
            if signer is not None and signer.identity not in state.landed:
                state.landed[signer.identity] = True
                if is_work and signer.key in owners:
                    gains.append((owners[signer.key], Earned(commits=1, since=self.time)))
        signed = dict(state.reputations.signed)
        for name, gain in gains:
            signed[name] = signed.get(name, NOTHING) + gain
        state.reputations = replace(state.reputations, signed=signed)

    def _adopt(self, config: Config) -> None:
        state = self.state
        state.config = config
        state.reputations = replace(state.reputations, imported=self._imported(config))
        self._ungated.update(state.registry.ids())
        for name, _ in state.undecided.items():
            proposal = state.proposals[name]
            weights = self._weights(proposal.proposer)
            ballots = {
                voter: ballot
                for voter, ballot in proposal.ballots.items()
                if voter in weights and config.owners.get(ballot.vote.key) == voter
            }
            state.proposals[name] = replace(proposal, weights=weights, ballots=ballots)
            self._uncounted.add(name)
            if proposal.proposer not in config.members and not config.is_node(proposal.proposer):
                self._close(state.proposals[name], "rejected", "its proposer was removed")

    def _imported(self, config: Config) -> dict[str, Earned]:
        """Each person in the imported history counts once, for the first member to claim them."""
        claimed: set[str] = set()
        imported: dict[str, Earned] = {}
        for name, member in sorted(config.members.items()):
            for email in member.emails:
                author = self.state.authors.get(email.lower())
                if author is not None and author.person not in claimed:
                    claimed.add(author.person)
                    imported[name] = imported.get(name, NOTHING) + author.earned
        return imported

    def _weights(self, proposer: str) -> dict[str, Weight]:
        return self.state.weights(electorate(self.state.config, proposer))

    def _tally(
        self, weights: dict[str, Weight], ballots: dict[str, Ballot], changes_config: bool
    ) -> Tally:
        votes = {voter: ballot.choice for voter, ballot in ballots.items()}
        return tally(self.state.config, weights, votes, changes_config)
