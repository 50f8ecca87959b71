"""What all of the client's methods share: a connection, signing, and finding a proposal."""

import os
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from swarmd.client import proposal_reports, voting
from swarmd.client.connection import Connection
from swarmd.client.keys import KeyPath, Keys, Signing
from swarmd.client.proposal_reports import ProposalReport, find_proposal
from swarmd.consensus.proposal import Proposal
from swarmd.consensus.state import State
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.statements import Statement

# A report stands for the very revision that it describes; a name, for the one last seen.
Named = ProposalReport | str


class ClientBase:
    def __init__(self, repo: str | os.PathLike[str] = ".", *, keys: Keys | None = None) -> None:
        self.connection = Connection(repo, keys)

    def close(self) -> None:
        self.connection.index.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _signer(self, view: View, name: str | None, key: KeyPath | None) -> Signing:
        return self.connection.keyring.signer(view.state.config, name, key)

    def _say(
        self,
        make: Callable[[State], Statement],
        name: str | None,
        key: KeyPath | None,
        text: str = "",
    ) -> tuple[str, ...]:
        """Sign and send a statement. Returns what the hub said to it."""
        with self.connection.view() as view:
            said = make(view.state)
            return tuple(self.connection.say(view, said, *self._signer(view, name, key), text))

    def _find(self, state: State, proposal: Named) -> Proposal:
        if isinstance(proposal, str):
            return find_proposal(state, proposal)
        # One that was replaced before the daemon recorded it left no trace, and so has "moved".
        found = state.revision(proposal.name, proposal.revision.partition("..")[2])
        return found or self._reviewed(state, proposal, None)

    def _reviewed(self, state: State, proposal: Named, revision: str | None) -> Proposal:
        """The present revision, provided that it is the one that the caller has in mind."""
        found = find_proposal(state, str(proposal))
        if isinstance(proposal, ProposalReport):
            voting.require_revision(found, proposal.revision)
        elif revision is None:
            revision = self.connection.sightings.last(found.name)
        voting.require_revision(found, revision)
        return found

    def standing(self, proposal: Named) -> ProposalReport:
        """As `show`, without the diff, and so with no effect on what a vote by name means."""
        with self.connection.view() as view:
            return proposal_reports.proposal_report(view, self._find(view.state, proposal))

    def _proposed(self, name: str, tip: str, notes: list[str]) -> tuple[Proposal, ProposalReport]:
        """The revision that was just sent."""
        with self.connection.view() as view:
            found = view.state.revision(name, tip)
            if found is None:
                raise Refused(f"another push took {name} at the same moment; propose it again")
            report = proposal_reports.proposal_report(view, found)
        self.connection.sightings.note(name, tip)
        notes = notes or [f"{name}: unchanged; {found.tally.in_full()}"]
        return found, replace(report, notes=tuple(notes))
