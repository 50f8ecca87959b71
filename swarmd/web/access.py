"""Who may reach the port at all, and who may act with the keys that the daemon holds."""

import asyncio
import ipaddress
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import Receive, ReceiveMessage

from swarmd.daemon import tokens
from swarmd.daemon.tokens import Bearer
from swarmd.web.errors import Denied
from swarmd.web.limits import MAX_BODY_BYTES, MAX_STALL_S, MAX_UPLOADS

Connection = ASGIConnection[Any, Any, Any, Any]

COOKIE = "swarmd"
SIGNS_NOTHING = "signs_nothing"
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PUBLIC = re.compile(r"/healthz|/static/\w+\.\w+")
HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Access(NamedTuple):
    folder: Path
    host: str  # where the daemon listens

    def admit(self, request: Connection) -> None:
        """Raises `Denied`, or notes the request's bearer in its state."""
        _require_same_site(request)
        bearer = request.state.bearer = self._bearer(request)
        if not (bearer or self.is_local(request) or _PUBLIC.fullmatch(request.scope["path"])):
            raise Denied(
                "unauthorized",
                "beyond loopback, reading takes a token; get one from `swarmd token --member` and"
                " send it as `Authorization: Bearer TOKEN`",
            )

    def is_local(self, request: Connection) -> bool:
        """A site that rebinds its name to this machine still sends that name as the host."""
        with suppress(ValueError):
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            addresses = (self.host, "127.0.0.1" if name == "localhost" else name)
            return all(ipaddress.ip_address(address).is_loopback for address in addresses)
        return False

    def _bearer(self, request: Connection) -> Bearer | None:
        scheme, _, shown = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":  # as Git sends it: any name, and the token as the password
            with suppress(ValueError):
                shown = b64decode(shown).decode().partition(":")[2]
        known = tokens.read(self.folder)
        if shown and (bearer := known.bearer(shown.strip())):
            # A browser repeats a password unasked, so one never counts as the operator's.
            return bearer if scheme.lower() == "bearer" else "member"
        reads = request.scope.get("method") in SAFE_METHODS
        return "member" if reads and known.bearer(request.cookies.get(COOKIE, "")) else None


def _require_same_site(request: Connection) -> None:
    """A link from elsewhere may open a page. Nothing else may come from another origin."""
    headers = request.headers
    origin = headers.get("origin")
    is_link = headers.get("sec-fetch-mode") == "navigate" and request.scope.get("method") == "GET"
    site = headers.get("sec-fetch-site")
    foreign = (
        site not in ("same-origin", "none")
        if site
        else origin is not None and origin.partition("://")[2] != headers.get("host")
    )
    if foreign and not is_link:
        raise Denied("forbidden", "another site's page may not call swarmd; open its own dashboard")


def require_operator(request: Connection, handler: BaseRouteHandler) -> None:
    """Holds for every route that is not a read, unless it says that it signs nothing."""
    exempt = request.scope.get("method") in SAFE_METHODS or handler.opt.get(SIGNS_NOTHING)
    if not exempt and request.state.bearer != "operator":
        raise Denied(
            "forbidden" if request.state.bearer else "unauthorized",
            "this acts with the hub's keys, so it takes the operator's token; get it from"
            " `swarmd token` and send it as `Authorization: Bearer TOKEN`",
        )


def challenge(status: int, scheme: str = "Bearer") -> dict[str, str]:
    asks = status == HTTPStatus.UNAUTHORIZED
    return {"www-authenticate": f'{scheme} realm="swarmd"'} if asks else {}


class Uploads:
    """A large body is held in memory, so only a few are taken at a time."""

    def __init__(self) -> None:
        self._count = 0

    @contextmanager
    def room_for(self, request: Connection) -> Iterator[None]:
        length = int(request.headers.get("content-length", 0))
        is_large = length > MAX_BODY_BYTES or "transfer-encoding" in request.headers
        if is_large and self._count >= MAX_UPLOADS:
            raise Denied("busy", f"{MAX_UPLOADS} large requests are arriving; try again shortly")
        self._count += is_large
        try:
            yield
        finally:
            self._count -= is_large


def impatient(receive: Receive) -> Receive:
    """A client that stalls in the middle of its request is treated as gone."""
    timeout_s: float | None = MAX_STALL_S

    async def next_part() -> ReceiveMessage:
        nonlocal timeout_s
        try:
            part = await asyncio.wait_for(receive(), timeout_s)
        except TimeoutError:
            return {"type": "http.disconnect"}
        timeout_s = timeout_s if part.get("more_body") else None
        return part

    return next_part
