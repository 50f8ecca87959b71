"""Reading proposals and the queue, and the operator's votes and controls."""

from typing import Annotated

from litestar.params import FromPath, FromQuery, QueryParameter

from swarmd.client.paging import PAGE_ITEMS, Page
from swarmd.client.proposal_reports import ProposalReport, QueueReport, VoteReport
from swarmd.schema.statements import Choice
from swarmd.web import waiting
from swarmd.web.api.routes import Body, Cursor, Limit, Notes, acts, reads
from swarmd.web.limits import MAX_WAIT_S
from swarmd.web.prediction import Forecast
from swarmd.web.site import TheSite


class Reason(Body, frozen=True):
    reason: str = ""


class OwnVote(Body, frozen=True):
    vote: Choice
    revision: str
    reason: str = ""


@reads("/proposals")
def list_proposals(
    site: TheSite,
    decided: FromQuery[bool] = False,
    awaiting: FromQuery[str | None] = None,
    cursor: Cursor = None,
    limit: Limit = PAGE_ITEMS,
) -> Page[ProposalReport]:
    """Newest first: the undecided, or the decided. `awaiting` names a member yet to vote."""
    return site.client.proposal_page(decided=decided, awaiting=awaiting, cursor=cursor, limit=limit)


@reads("/proposals/{name:str}")
def show_proposal(site: TheSite, name: FromPath[str]) -> ProposalReport:
    """With its votes, checks, what blocks it, and the diff."""
    return site.client.show(name)


@reads("/proposals/{name:str}/outcome")
async def wait_for_outcome(
    site: TheSite,
    name: FromPath[str],
    timeout: Annotated[float, QueryParameter(ge=0, le=MAX_WAIT_S)] = 30,
) -> ProposalReport:
    """Answers once it is decided, or as it stands after `timeout` seconds."""
    return await waiting.outcome(site.client, name, timeout)


@acts("/proposals/{name:str}/vote")
def cast_vote(site: TheSite, name: FromPath[str], data: OwnVote) -> VoteReport:
    """As the member that the daemon was started `--as`, on the revision that was read."""
    voter = site.voter()
    return site.client.vote(name, data.vote, voter, reason=data.reason, revision=data.revision)


@acts("/proposals/{name:str}/veto")
def veto(site: TheSite, name: FromPath[str], data: Reason | None = None) -> VoteReport:
    """Rejects the present revision. It takes the veto role."""
    return site.client.veto(name, site.voter(), reason=(data or Reason()).reason)


@acts("/proposals/{name:str}/withdraw")
def withdraw(site: TheSite, name: FromPath[str]) -> ProposalReport:
    """Withdraws a proposal that was made here."""
    return site.client.withdraw(name, site.member)


@acts("/proposals/{name:str}/retry")
def retry_checks(site: TheSite, name: FromPath[str]) -> ProposalReport:
    """Checks a failed proposal again, with its votes."""
    return site.client.retry(name, site.member)


@reads("/queue")
def show_queue(site: TheSite) -> QueueReport:
    """What has passed and waits to land, and any pause."""
    return site.client.queue()


@acts("/pause")
def pause(site: TheSite, data: Reason | None = None) -> Notes:
    """Stops all landing: as the member if they have the veto role, else as the node."""
    return Notes(site.client.pause(site.signer_with("veto"), reason=(data or Reason()).reason))


@acts("/resume")
def resume(site: TheSite, data: Reason | None = None) -> Notes:
    """Ends a pause."""
    return Notes(site.client.resume(site.signer_with("veto"), reason=(data or Reason()).reason))


@reads("/predictions")
def predict_votes(site: TheSite) -> Forecast:
    """Each open proposal's chance of passing, if that beats the base rate in a backtest."""
    forecast = site.forecast.get(None)
    assert forecast
    return forecast
