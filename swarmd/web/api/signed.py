"""Proposing and voting with no Git: ask for the bytes, sign them where the key is, send them in."""

from msgspec import Struct, field

from swarmd.client.proposal_reports import ProposalReport, VoteReport
from swarmd.client.proposing import Files
from swarmd.schema.statements import Choice
from swarmd.web.api.routes import Body, accepts
from swarmd.web.limits import MAX_UPLOAD_BYTES
from swarmd.web.site import TheSite


class Draft(Struct, frozen=True):
    payload: str


class VoteDraft(Body, frozen=True, kw_only=True):
    proposal: str
    revision: str
    vote: Choice
    voter: str
    reason: str = ""


class SignedVote(VoteDraft, frozen=True, kw_only=True):
    signature: str


class _WithFiles(Body, frozen=True, kw_only=True):
    files: dict[str, str | None] = field(default_factory=dict)
    files_base64: dict[str, bytes] = field(default_factory=dict)

    @property
    def all_files(self) -> Files:
        return {**self.files, **self.files_base64}


class ProposalDraft(_WithFiles, frozen=True, kw_only=True):
    change: str
    proposer: str
    name: str | None = None


class SignedProposal(_WithFiles, frozen=True, kw_only=True):
    payload: str
    signature: str


@accepts("/drafts/vote")
def draft_vote(site: TheSite, data: VoteDraft) -> Draft:
    """The bytes to sign with `ssh-keygen -Y sign -n git`."""
    payload = site.client.vote_payload(
        data.proposal, data.vote, data.voter, reason=data.reason, revision=data.revision
    )
    return Draft(payload.decode(errors="replace"))


@accepts("/votes")
def submit_vote(site: TheSite, data: SignedVote) -> VoteReport:
    """The draft's fields again, with the signature. The answer comes once it is on disk."""
    return site.client.vote(
        data.proposal,
        data.vote,
        data.voter,
        reason=data.reason,
        revision=data.revision,
        signature=data.signature,
    )


@accepts("/drafts/proposal", request_max_body_size=MAX_UPLOAD_BYTES)
def draft_proposal(site: TheSite, data: ProposalDraft) -> Draft:
    """The bytes to sign, for whole files by path. Null removes a file. Reuse `name` to revise."""
    payload = site.client.proposal_payload(
        data.change, data.all_files, data.proposer, name=data.name
    )
    return Draft(payload.decode())


@accepts("/proposals", request_max_body_size=MAX_UPLOAD_BYTES)
def submit_proposal(site: TheSite, data: SignedProposal) -> ProposalReport:
    """The draft's payload and files, with the signature."""
    return site.client.propose_signed(data.payload.encode(), data.signature, data.all_files)
