"""`SwarmConsensus`: everything that a member does with a swarm."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from swarmd.client import proposal_reports, proposing, reports, voting
from swarmd.client.agents import AgentMethods
from swarmd.client.audit import Audit, audit
from swarmd.client.base import Named
from swarmd.client.following import Following
from swarmd.client.keys import KeyPath, Signing
from swarmd.client.outside import SignedElsewhere
from swarmd.client.paging import PAGE_ITEMS, Page, paged
from swarmd.client.policy_check import PolicyCheck, check_tree
from swarmd.client.proposal_reports import (
    Merge,
    ProposalReport,
    VoteReport,
    find_proposal,
    proposal_report,
)
from swarmd.client.proposing import Edit, Files, Trailers
from swarmd.client.reports import WeightReport
from swarmd.client.steering import Steering
from swarmd.client.transports import push
from swarmd.consensus.state import State
from swarmd.hooks.admission import NO_DAEMON
from swarmd.ledger import refs, trailers, trees
from swarmd.ledger.commits import attach
from swarmd.ledger.hub import RefBusy
from swarmd.ledger.objects import COMMIT
from swarmd.ledger.refs import Update
from swarmd.ledger.trial import trial_merge
from swarmd.ledger.view import View
from swarmd.schema.config import Config, suite_path
from swarmd.schema.errors import Misuse, Refused, SwarmError
from swarmd.schema.limits import MAX_TITLE_CHARS
from swarmd.schema.statements import Choice, Withdrawal
from swarmd.schema.values import require_name

_Made = tuple[str, str, Trailers]  # a tip's tree, its text, and what it declares
_Sent = tuple[str, str, list[str]]  # the name, the tip, and what the hub said
_TRIES = 20


class SwarmConsensus(Steering, AgentMethods, Following, SignedElsewhere):
    """A swarm, through its hub's folder, a clone, or the hub's address.

    `keys` is a folder of private keys named after members, or a mapping from name to key file.
    Failures raise `SwarmError`, whose message names the cause and the next step.
    """

    def propose(
        self,
        change: str,
        code_diff: str | bytes | None = None,
        proposer: str | None = None,
        *,
        files: Files | Edit | None = None,
        name: str | None = None,
        reverts: Iterable[str] | str = (),
        alternative_to: Named | None = None,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Propose a diff, or whole files, against the protected branch. `change` describes it."""
        if code_diff is None and files is None:
            raise Misuse("give the change as code_diff= or files=")
        declared = proposing.declaring(reverts, str(alternative_to or ""))

        def make(view: View) -> _Made:
            position = view.state.position
            tree = proposing.edited_tree(
                view, self.connection.transport.git_dir, code_diff, files or {}
            )
            if tree == view.objects.commit(position.head).tree:
                raise Refused(
                    f"this would change nothing on {position.branch}, so no proposal was made"
                )
            # An edit is made from the head's own files, so whatever it takes back is meant.
            meant = proposing.undone_by(view, tree) if callable(files) and code_diff is None else ()
            return tree, change, [*declared, *proposing.declaring(meant)]

        return self._propose_tree(make, name, proposer, key)

    def propose_head(
        self,
        name: str,
        message: str | None = None,
        proposer: str | None = None,
        *,
        reverts: Iterable[str] | str = (),
        alternative_to: Named | None = None,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Propose, or revise `name` to, the commit that this clone has checked out."""
        clone = self.connection.clone
        if clone is None:
            raise Misuse("a hub has no work to propose; clone it, commit there, and propose there")
        ref = refs.PROPOSALS + require_name(name, "proposal")
        declared = proposing.declaring(reverts, str(alternative_to or ""))

        def send(view: View, signer: Signing) -> _Sent:
            tip = proposing.tip_from_head(clone, view, name, message, signer, declared)
            return name, tip, push(clone, Update(ref, view.waiting.tip_of(ref), tip))

        return self._propose(send, proposer, key)

    def revert(
        self,
        landed: Named,
        proposer: str | None = None,
        *,
        reason: str = "",
        name: str | None = None,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Propose taking back the last landing under this name."""

        def make(view: View) -> _Made:
            tree, found = proposing.reverted_tree(view, str(landed))
            text = f"Revert {found.name}\n\n{reason.strip() or found.title}"
            return tree, text, proposing.declaring([found.name, *proposing.undone_by(view, tree)])

        return self._propose_tree(make, name, proposer, key)

    def ask(
        self,
        question: str,
        proposer: str | None = None,
        *,
        topic: str | None = None,
        details: str = "",
        name: str | None = None,
        key: KeyPath | None = None,
    ) -> ProposalReport:
        """Hold a vote with no code. Its outcome is filed under `.swarm/decisions/`."""
        line = " ".join(question.split())
        if not 0 < len(line) <= MAX_TITLE_CHARS:
            raise Misuse(f"a question has 1 to {MAX_TITLE_CHARS} characters; give the rest with -m")
        declared = [(trailers.QUESTION, "yes")]
        declared += [(trailers.TOPIC, require_name(topic, "topic"))] if topic is not None else []

        def make(view: View) -> _Made:
            return (
                view.objects.commit(view.state.position.head).tree,
                f"{line}\n\n{details}",
                declared,
            )

        return self._propose_tree(make, name, proposer, key)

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
            report = proposal_reports.vote_report(view.objects, found, voter, vote, id_, now)
            return replace(report, notes=tuple(notes))

    def veto(
        self,
        proposal: Named,
        member: str | None = None,
        *,
        reason: str = "",
        key: KeyPath | None = None,
    ) -> VoteReport:
        """Reject the present revision, whichever was last seen, as a member with the veto role."""
        with self.connection.view() as view:
            member = self._signer(view, member, key)[0]
            if not view.state.config.has_role(member, "veto"):
                raise Refused(f"{member} lacks the veto role; a voter can still vote reject")
            tip = find_proposal(view.state, str(proposal)).tip
        return self.vote(str(proposal), "reject", member, reason=reason, revision=tip, key=key)

    def vote_payload(
        self,
        proposal: Named,
        vote: Choice,
        voter: str,
        *,
        reason: str = "",
        revision: str | None = None,
    ) -> bytes:
        """The bytes to sign with `ssh-keygen -Y sign -n git`, where the key is elsewhere."""
        with self.connection.view() as view:
            found = self._reviewed(view.state, proposal, revision)
            return voting.vote_payload(view, found, require_name(voter, "member"), vote, reason)

    def withdraw(
        self, proposal: Named, proposer: str | None = None, *, key: KeyPath | None = None
    ) -> ProposalReport:
        def make(state: State) -> Withdrawal:
            found = self._find(state, proposal)
            return Withdrawal(state.position.genesis, found.name, found.revision, "yes")

        notes = self._say(make, proposer, key)
        return replace(self.standing(proposal), notes=notes)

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
            if found.tip in recorded.unfiled and recorded.position.pause is None:
                return None
            if (
                landed := found.filed[1] if found.filed else found.merge
            ):  # the branch moves just after the ledger
                head = self.connection.transport.head(recorded.position.branch) or ""
                place = recorded.places.get(head)
                if place is None or place.landed < recorded.places[landed].landed:
                    return None
            return proposal_report(view, found)

        return self.connection.poll(outcome, timeout) or self.standing(proposal)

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
            found = find_proposal(view.state, str(proposal))
            report = proposal_report(view, found)
            self.connection.sightings.note(found.name, found.tip)
            return replace(report, diff=proposal_reports.diff(view.objects, found))

    def proposals(self, *, decided: bool = False) -> list[ProposalReport]:
        """The undecided proposals, or with `decided` the latest under every name; oldest first."""
        with self.connection.view() as view:
            state = view.state
            names = [name for name, _ in (state.proposals if decided else state.undecided).items()]
            found = sorted((state.proposals[name] for name in names), key=lambda p: p.opened)
            self.connection.sightings.note_listed({p.name: p.tip for p in found if p.undecided})
            return [proposal_report(view, proposal) for proposal in found]

    def proposal_page(
        self,
        *,
        decided: bool = False,
        awaiting: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE_ITEMS,
    ) -> Page[ProposalReport]:
        """Newest first: the undecided, or else the decided. It counts as no sight of them."""
        with self.connection.view() as view:
            rows = proposal_reports.newest_first(view.state, decided, awaiting)
            return paged(rows, lambda row: proposal_report(view, row), cursor, limit)

    def weights(self, topic: str | None = None) -> dict[str, WeightReport]:
        with self.connection.view() as view:
            return reports.weights(view.state, topic)

    def check_policy(
        self, files: Files | Edit | None = None, *, proposal: Named | None = None
    ) -> PolicyCheck:
        """Try the configuration in force, or as these files or this proposal would leave it."""
        with self.connection.view() as view:
            if proposal is None:
                git_dir = self.connection.transport.git_dir
                return check_tree(view, proposing.edited_tree(view, git_dir, None, files or {}))
            found = self._find(view.state, proposal)
            if not found.undecided:
                raise Refused(f"{found.name} is already {found.state}; see `swarmd list`")
            try:
                tree = trial_merge(view.objects, view.state, found).tree
            except Refused as error:
                return PolicyCheck(False, str(error), [], [])
            return check_tree(view, tree, found.name)

    def config(self) -> Config:
        with self.connection.view() as view:
            return view.recorded.config

    def knows_suite(self, name: str) -> bool:
        """Whether the suite is merged, or in an undecided proposal."""
        with self.connection.view() as view:
            tips = [view.state.position.head, *(row.tip for _, row in view.state.undecided.items())]
            objects, path = view.objects, suite_path(name)
            return any(trees.find(objects, objects.commit(tip).tree, path) for tip in tips)

    def verify(self, genesis: str | None = None, *, full: bool = False) -> Audit:
        return audit(self.connection, genesis, full)

    def _propose_tree(
        self,
        make: Callable[[View], _Made],
        name: str | None,
        proposer: str | None,
        key: KeyPath | None,
    ) -> ProposalReport:
        """Propose one commit on the head."""

        def send(view: View, signer: Signing) -> _Sent:
            state, (tree, text, declared) = view.state, make(view)
            kind = "question" if trailers.QUESTION in dict(declared) else "change"
            free = (
                require_name(name, "proposal") if name else proposing.unused_name(state, text, kind)
            )
            parents = [state.position.head]
            tip = proposing.sign_tip(
                view.objects,
                state,
                free,
                tree=tree,
                parents=parents,
                text=text,
                signer=signer,
                declared=declared,
            )
            return free, tip, self.connection.transport.send(view, refs.PROPOSALS + free, tip)

        return self._propose(send, proposer, key)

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
        found, report = self._proposed(name, tip, notes)
        if found.undecided and found.needs_own_vote and signer[0] not in found.ballots:
            voted = self.vote(report, "approve", signer[0], key=signer[1].path)
            notes = [*dict.fromkeys((*notes[:-1], *voted.notes))]
            return replace(self.standing(report), notes=tuple(notes))
        return report
