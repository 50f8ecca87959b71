"""What every request shares: the hub's client, who signs, and the work in the background."""

from pathlib import Path
from typing import TypeAlias

from litestar.di import NamedDependency

from swarmd.client import SwarmConsensus
from swarmd.client.audit import Audit, audit
from swarmd.client.config_edits import Change
from swarmd.client.proposal_reports import ProposalReport
from swarmd.daemon.evaluation import EvaluationReport
from swarmd.daemon.process import Http
from swarmd.ledger.index import Index
from swarmd.models.store import StoredModel
from swarmd.schema.config import Role
from swarmd.schema.errors import Refused
from swarmd.web.access import Access
from swarmd.web.background import Refreshed, Tasks
from swarmd.web.changes import Changes
from swarmd.web.folders import Folders
from swarmd.web.prediction import Forecaster

_LANDING_WAIT_S = 10


class Site:
    def __init__(self, hub: Path, http: Http) -> None:
        self.path, self.member = hub, http.member
        self._keys = {http.member: http.key} if http.member and http.key else {}
        self.client = self.new_client()
        self.folder = self.client.connection.folder
        self.access, self.folders = Access(self.folder, http.host), Folders(hub)
        self.changes = Changes(hub)
        self.evaluations: Tasks[EvaluationReport] = Tasks(self.changes.announce)
        self.pulls: Tasks[StoredModel] = Tasks(self.changes.announce)
        self.forecast = Refreshed(Forecaster(self.new_client()).forecast, self.changes.announce)
        self._auditor, self._audited = self.new_client(), Index(self.folder / "audit")
        self.verification = Refreshed(self.verify, self.changes.announce)

    def new_client(self) -> SwarmConsensus:
        """Threads take turns on a client, so long work wants one of its own."""
        return SwarmConsensus(self.path, keys=self._keys)

    def verify(self) -> Audit:
        return audit(self._auditor.connection, None, False, self._audited)

    def voter(self) -> str:
        if self.member is None:
            raise Refused("the node never votes; act as a member with `swarmd restart --as NAME`")
        return self.member

    def signer_with(self, role: Role) -> str | None:
        """The member if they have the role, and otherwise None, which stands for the node."""
        has_it = self.member and self.client.config().has_role(self.member, role)
        return self.member if has_it else None

    def propose(self, change: Change) -> ProposalReport:
        proposed = self.client.propose(change.description, None, self.member, files=change.edit)
        return self.settled(proposed)

    def settled(self, proposal: ProposalReport) -> ProposalReport:
        """One that has passed, as a sole member's does, is reported once it has landed."""
        lands_now = proposal.state == "queued" and not proposal.checks
        if lands_now and not self.client.queue().held.get(proposal.name):
            return self.client.wait(proposal, _LANDING_WAIT_S)
        return proposal


TheSite: TypeAlias = NamedDependency[Site]
