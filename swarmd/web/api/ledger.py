"""The hub, its members and its ledger."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, get_args

from anyio import to_thread
from litestar import Request
from litestar.params import FromQuery, HeaderParameter, QueryParameter
from litestar.response import ServerSentEvent, ServerSentEventMessage
from msgspec import Struct, structs

from swarmd.client import config_edits
from swarmd.client.audit import Audit
from swarmd.client.config_edits import Change
from swarmd.client.paging import PAGE_ITEMS, Page, paged
from swarmd.client.proposal_reports import ProposalReport
from swarmd.client.reports import EntryReport, WeightReport, to_json
from swarmd.daemon import tokens
from swarmd.ledger.hub import Hub
from swarmd.schema.config import Role
from swarmd.schema.errors import Misuse
from swarmd.schema.values import parse_key
from swarmd.web import access
from swarmd.web.api.routes import Body, Cursor, JsonResponse, Limit, accepts, acts, reads
from swarmd.web.errors import Denied
from swarmd.web.site import Site, TheSite
from swarmd.workflows.status import Status, status

_ENTRIES_PER_READ = 200
_COOKIE_LIFE_S = 30 * 86_400


class MemberReport(WeightReport, frozen=True):
    name: str


class NewMember(Body, frozen=True):
    name: str
    key: str
    roles: tuple[str, ...] = ()
    base: float | None = None


class Session(Struct, frozen=True):
    bearer: tokens.Bearer
    member: str | None


@reads("/status")
def show_status(site: TheSite) -> Status:
    """As `swarmd status`."""
    return status(Hub(site.path))


@reads("/members")
def list_members(
    site: TheSite, cursor: Cursor = None, limit: Limit = PAGE_ITEMS
) -> Page[MemberReport]:
    """Each member's weight, and how it was earned."""
    weights = site.client.weights()

    def report(name: str) -> MemberReport:
        return MemberReport(**structs.asdict(weights[name]), name=name)

    return paged({name: name for name in weights}, report, cursor, limit)


@acts("/members")
def add_member(site: TheSite, data: NewMember) -> ProposalReport:
    """Proposes a member. `key` is the text of their `.pub` file."""
    try:
        key = parse_key(data.key)
    except ValueError as error:
        raise Misuse(f"key: {error}") from None
    config = site.client.config()
    known = {
        *get_args(Role),
        *(role for member in config.members.values() for role in member.roles),
    }
    known.update(role for rule in config.policy.rules.values() for role in rule.voters)
    if strange := [role for role in data.roles if role not in known]:
        raise Misuse(
            f"no role {strange[0]!r} is in use; mend it, or begin it with `swarmd role add`"
        )
    if data.name in config.members:
        raise Misuse(f"{data.name} is a member already; `swarmd key add` gives them another key")
    base = None if data.base is None else Decimal(str(data.base))
    edit = config_edits.add_member(data.name, [key], data.roles, (), base)
    return site.propose(Change(f"Add member {data.name}", edit))


@reads("/ledger")
def search_ledger(
    site: TheSite, search: FromQuery[str] = "", cursor: Cursor = None, limit: Limit = PAGE_ITEMS
) -> Page[EntryReport]:
    """Newest first: the entries that hold every word of `search`."""
    return site.client.log_page(search=search, cursor=cursor, limit=limit)


@reads("/verify")
def verify_ledger(site: TheSite) -> Audit:
    """Re-checks what was added since the last call, without trusting the node's own index."""
    return site.verify()


@reads("/events", response_class=None)
async def follow_events(
    site: TheSite,
    request: Request[Any, Any, Any],
    after: Annotated[int | None, QueryParameter(ge=-1)] = None,
    last_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=-1)] = None,
) -> ServerSentEvent:
    """Server-sent events. Each `entry` is a ledger entry, with its number as the id, from after
    `Last-Event-ID` or `after`, or else from now. `changed` says that anything may have."""
    seen = await to_thread.run_sync(site.client.resume_after, after if last_id is None else last_id)
    return ServerSentEvent(_events(site, request, seen))


async def _events(
    site: Site, request: access.Connection, seen: int
) -> AsyncIterator[ServerSentEventMessage]:
    async with aclosing(site.changes.follow()) as changes:
        async for changed in changes:
            try:
                site.access.admit(request)  # Its token may have been renewed.
            except Denied:
                return
            if not changed:
                yield ServerSentEventMessage(None, comment="still here")
                continue
            entries = site.client.entries(seen)
            while batch := await to_thread.run_sync(list, islice(entries, _ENTRIES_PER_READ)):
                for entry in batch:
                    seen = entry.number
                    yield ServerSentEventMessage(to_json(entry).decode(), "entry", str(seen))
            # With an id too, so that a client that has had no entry yet can resume.
            yield ServerSentEventMessage(f'{{"number":{seen}}}', "changed", str(seen))


@accepts("/session", include_in_schema=False)
def open_session(site: TheSite, request: Request[Any, Any, Any]) -> JsonResponse:
    """Tells a browser what its token allows, and gives it a cookie if pages need one here."""
    if request.state.bearer is None:
        raise Denied("unauthorized", "this is not the hub's token; `swarmd token` prints it")
    response = JsonResponse(Session(request.state.bearer, site.member))
    if not site.access.is_local(request):
        secure = request.headers.get("origin", "").startswith("https:")
        value = tokens.read(site.folder).member
        response.set_cookie(
            access.COOKIE, value, _COOKIE_LIFE_S, secure=secure, httponly=True, samesite="lax"
        )
    return response
