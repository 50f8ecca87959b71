"""`SwarmConsensus`: everything that a member does with a swarm."""

import os
from collections.abc import Callable
from decimal import Decimal
from typing import Self

from msgspec.structs import replace

from swarmd.client import agents, proposing, reports, voting
from swarmd.client.agents import AgentReport, RecordReport
from swarmd.client.audit import Audit, audit
from swarmd.client.connection import Connection
from swarmd.client.keys import KeyPath, Keys, Signing
from swarmd.client.proposing import Edit, Files
from swarmd.client.reports import EntryReport, Merge, ProposalReport, VoteReport, WeightReport
from swarmd.client.transports import push
from swarmd.consensus.state import Proposal, State
from swarmd.hooks.admission import NO_DAEMON
from swarmd.ledger import refs, trees
from swarmd.ledger.commits import attach
from swarmd.ledger.hub import RefBusy
from swarmd.ledger.locks import locked
from swarmd.ledger.objects import COMMIT
from swarmd.ledger.refs import Update
from swarmd.ledger.view import View
from swarmd.registry.gate import Verdict
from swarmd.registry.health import SwarmHealth, health
from swarmd.schema.config import Config, suite_path
from swarmd.schema.errors import Misuse, Refused, SwarmError
from swarmd.schema.statements import Choice, Fitness, Withdrawal
from swarmd.schema.values import require_name

# A report stands for the very revision that it describes; a name, for the one last seen.
Named = ProposalReport | str
_Sent = tuple[str, str, list[str]]  # the name, the tip, and what the hub said
_TRIES = 20


class SwarmConsensus:
    """A swarm, through its hub's folder, a clone, or the hub's address.

    `keys` is a folder of private keys named after members, or a mapping from name to key file.
    Failures raise `SwarmError`, whose message names the cause and the next step.
    """

    def __init__(self, repo: str | os.PathLike[str] = ".", *, keys: Keys | None = None) -> None:
        self.connection = Connection(repo, keys)

    def close(self) -> None:
        self.connection.index.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def propose(
        self,
        change: str,
        code_diff: str | bytes | None = None,
        proposer: str | None = None,
        *,
        files: Files | Edit | None = None,
        name: str | None = None,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Propose a diff, or whole files, against the protected branch. `change` describes it."""
        if code_diff is None and files is None:
            raise Misuse("give the change as code_diff= or files=")
        transport = self.connection.transport

        def send(view: View, signer: Signing) -> _Sent:
            state = view.state
            free = require_name(name, "proposal") if name else proposing.unused_name(state, change)
            tree = proposing.changed_tree(view, transport.git_dir, code_diff, files or {})
            parents = [state.position.head]
            tip = proposing.sign_tip(
                view.objects, state, free, tree=tree, parents=parents, text=change, signer=signer
            )
            return free, tip, transport.send(view, refs.PROPOSALS + free, tip)

        return self._propose(send, proposer, key)

    def propose_head(
        self,
        name: str,
        message: str | None = None,
        proposer: str | None = None,
        *,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Propose, or revise `name` to, the commit that this clone has checked out."""
        clone = self.connection.clone
        if clone is None:
            raise Misuse("a hub has no work to propose; clone it, commit there, and propose there")
        ref = refs.PROPOSALS + require_name(name, "proposal")

        def send(view: View, signer: Signing) -> _Sent:
            tip = proposing.tip_from_head(clone, view, name, message, signer)
            return name, tip, push(clone, Update(ref, view.waiting.tip_of(ref), tip))

        return self._propose(send, proposer, key)

    def vote(
        self,
        proposal: Named,
        vote: Choice,
        voter: str | None = None,
        *,
        reason: str = "",
        revision: str | None = None,
        key: KeyPath | None = None,
        signature: str | bytes | None = None,
    ) -> VoteReport:
        """Cast or change a vote. `signature` is one made elsewhere, over `vote_payload`."""
        with self.connection.view() as view:
            found = self._reviewed(view.state, proposal, revision)
            if signature is None:
                voter, signing_key = self._signer(view, voter, key)
                payload = voting.vote_payload(view, found, voter, vote, reason)
                signed = signing_key.sign(payload)
            elif voter is None:
                raise Misuse("say whose signature it is, with voter=")
            else:
                payload = voting.vote_payload(view, found, voter, vote, reason)
                signed = voting.outside_signature(view.state.config, voter, signature, payload)
            id_ = view.objects.stage(COMMIT, attach(payload, signed))
            notes = self.connection.transport.send(view, refs.INBOX + id_, id_)
            now = view.state.position.time
            report = reports.vote_report(view.objects, found, voter, vote, id_, now)
            return replace(report, notes=tuple(notes))

    def vote_payload(self, proposal: Named, vote: Choice, voter: str, *, reason: str = "") -> bytes:
        """The bytes to sign with `ssh-keygen -Y sign -n git`, where the key is elsewhere."""
        with self.connection.view() as view:
            found = self._reviewed(view.state, proposal, None)
            return voting.vote_payload(view, found, require_name(voter, "member"), vote, reason)

    def withdraw(
        self, proposal: Named, proposer: str | None = None, *, key: KeyPath | None = None
    ) -> ProposalReport:
        with self.connection.view() as view:
            found = self._find(view.state, proposal)
            said = Withdrawal(view.state.position.genesis, found.name, found.revision, "yes")
            notes = self.connection.say(view, said, *self._signer(view, proposer, key))
        return replace(self._report(proposal), notes=tuple(notes))

    def check_threshold(self, proposal: Named) -> bool:
        """Whether the votes pass it, even if it then could not land."""
        with self.connection.view() as view:
            state = self._find(view.state, proposal).state
            return state in ("queued", "merged", "conflicted", "failed")

    def wait(self, proposal: Named, timeout: float | None = None) -> ProposalReport:
        """The proposal once its outcome is on the ledger, or as it stands when time is up."""

        def outcome(view: View) -> ProposalReport | None:
            found, recorded = self._find(view.state, proposal), view.recorded
            if found.undecided or recorded.revision(found.name, found.tip) != found:
                return None
            if found.merge is not None:  # the branch moves just after the ledger
                head = self.connection.transport.head(recorded.position.branch) or ""
                place = recorded.places.get(head)
                if place is None or place.landed < recorded.places[found.merge].landed:
                    return None
            return reports.proposal_report(view, found)

        return self.connection.poll(outcome, timeout) or self._report(proposal)

    def merge(self, proposal: Named, timeout: float | None = 60) -> Merge:
        """Wait for the daemon to merge the proposal. Raises if it ends otherwise or time is up."""
        found = self.wait(proposal, timeout)
        if found.merge_commit is None:
            stalled = [NO_DAEMON] if found.undecided and self.connection.lacks_daemon() else []
            raise SwarmError(
                f"{found.name} is {found.state}: {'; '.join(found.blocked_by + stalled)}"
            )
        approvers = [vote.voter for vote in found.votes if vote.vote == "approve"]
        weights = found.approve_weight, found.total_weight
        return Merge(found.merge_commit, found.name, found.revision, *weights, approvers)

    def show(self, proposal: Named) -> ProposalReport:
        """The proposal's present revision with its diff. A later vote by name is for this one."""
        with self.connection.view() as view:
            found = reports.find_proposal(view.state, str(proposal))
            report = reports.proposal_report(view, found)
            self.connection.sightings.note(found.name, found.tip)
            return replace(report, diff=reports.diff(view.objects, found))

    def proposals(self, *, decided: bool = False) -> list[ProposalReport]:
        """The undecided proposals, or with `decided` the latest under every name; oldest first."""
        with self.connection.view() as view:
            state = view.state
            names = [name for name, _ in (state.proposals if decided else state.undecided).items()]
            found = sorted((state.proposals[name] for name in names), key=lambda p: p.opened)
            self.connection.sightings.note_listed({p.name: p.tip for p in found if p.undecided})
            return [reports.proposal_report(view, proposal) for proposal in found]

    def weights(self) -> dict[str, WeightReport]:
        with self.connection.view() as view:
            return reports.weights(view.state)

    def config(self) -> Config:
        with self.connection.view() as view:
            return view.recorded.config

    def knows_suite(self, name: str) -> bool:
        """Whether the suite is merged, or in an undecided proposal."""
        with self.connection.view() as view:
            tips = [view.state.position.head, *(row.tip for _, row in view.state.undecided.items())]
            objects, path = view.objects, suite_path(name)
            return any(trees.find(objects, objects.commit(tip).tree, path) for tip in tips)

    def log(self, limit: int | None = None) -> list[EntryReport]:
        """The ledger, newest entry first."""
        with self.connection.view() as view:
            return reports.log(view, limit)

    def verify(self, genesis: str | None = None, *, full: bool = False) -> Audit:
        return audit(self.connection, genesis, full)

    def record(
        self,
        agent_id: str,
        fitness: Decimal | float | str,
        swarm: str | None = None,
        evaluator: str | None = None,
        *,
        key: KeyPath | None = None,
    ) -> RecordReport:
        """Sign a fitness that was measured elsewhere."""
        return self.send_fitness(
            lambda state: agents.next_fitness(state, agent_id, fitness, swarm), evaluator, key
        )

    def send_fitness(
        self, make: Callable[[State], Fitness], evaluator: str | None, key: KeyPath | None
    ) -> RecordReport:
        # Locked, so that two records made at once get two numbers.
        with locked(self.connection.folder / "record.lock"), self.connection.view() as view:
            said, signer = make(view.state), self._signer(view, evaluator, key)
            self.connection.say(view, said, *signer)
        return RecordReport(said.agent, said.swarm, said.record, Decimal(said.fitness), signer[0])

    def gate(self, agent_id: str) -> Verdict:
        return self.agent(agent_id).gate

    def agent(self, agent_id: str) -> AgentReport:
        with self.connection.view() as view:
            return agents.agent_report(view.state.registry, agent_id)

    def agents(self) -> list[AgentReport]:
        with self.connection.view() as view:
            registry = view.state.registry
            return [agents.agent_report(registry, agent_id) for agent_id in registry.ids()]

    def health(self) -> list[SwarmHealth]:
        with self.connection.view() as view:
            return health(view.state.registry)

    def _signer(self, view: View, name: str | None, key: KeyPath | None) -> Signing:
        return self.connection.keyring.signer(view.state.config, name, key)

    def _find(self, state: State, proposal: Named) -> Proposal:
        if isinstance(proposal, str):
            return reports.find_proposal(state, proposal)
        # One that was replaced before the daemon recorded it left no trace, and so has "moved".
        found = state.revision(proposal.name, proposal.revision.partition("..")[2])
        return found or self._reviewed(state, proposal, None)

    def _reviewed(self, state: State, proposal: Named, revision: str | None) -> Proposal:
        """The present revision, provided that it is the one that the caller has in mind."""
        found = reports.find_proposal(state, str(proposal))
        if isinstance(proposal, ProposalReport):
            voting.require_revision(found, proposal.revision)
        elif revision is None:
            revision = self.connection.sightings.last(found.name)
        voting.require_revision(found, revision)
        return found

    def _report(self, proposal: Named) -> ProposalReport:
        with self.connection.view() as view:
            return reports.proposal_report(view, self._find(view.state, proposal))

    def _propose(
        self, send: Callable[[View, Signing], _Sent], proposer: str | None, key: KeyPath | None
    ) -> ProposalReport:
        for tries_left in reversed(range(_TRIES)):
            try:
                with self.connection.view() as view:
                    signer = self._signer(view, proposer, key)
                    name, tip, notes = send(view, signer)
                break
            except RefBusy:  # another push took the name since the view was read
                if not tries_left:
                    raise
        with self.connection.view() as view:
            found = view.state.revision(name, tip)
            if found is None:
                raise Refused(f"another push took {name} at the same moment; propose it again")
            report = reports.proposal_report(view, found)
        self.connection.sightings.note(name, tip)
        if report.waiting_for == [signer[0]]:  # nobody else could approve
            voted = self.vote(report, "approve", signer[0], key=signer[1].path)
            notes, report = [*dict.fromkeys((*notes[:-1], *voted.notes))], self._report(report)
        return replace(report, notes=tuple(notes or [f"{name}: unchanged; {found.tally}"]))
