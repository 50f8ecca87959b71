"""Forwarding page visits to a logging service, which no page ever waits for."""

import asyncio
import ipaddress
import time
from contextlib import suppress

import httpx
import structlog

from swarmd.ledger.messages import timestamp
from swarmd.web.access import Connection
from swarmd.web.limits import MAX_WAITING_VISITS
from swarmd.web.visit_settings import VisitSettings

log = structlog.get_logger()

_TIMEOUT_S = 3


class VisitLog:
    def __init__(self, settings: VisitSettings) -> None:
        self._settings = settings
        secret = {"X-Visit-Trigger-Secret": settings.secret} if settings.secret else {}
        self._service = httpx.AsyncClient(headers=secret, timeout=_TIMEOUT_S)
        self._waiting: asyncio.Queue[dict[str, object]] = asyncio.Queue(MAX_WAITING_VISITS)
        self._sender: asyncio.Task[None] | None = None

    def note(self, request: Connection, status: int) -> None:
        self._sender = self._sender or asyncio.create_task(self._send_all())
        visit = {
            "time": timestamp(int(time.time())),
            "path": request.scope["path"],
            "status": status,
            "ip": self._visitor(request),
            "user_agent": request.headers.get("user-agent"),
            "referer": request.headers.get("referer", "").partition("?")[0] or None,
        }
        with suppress(asyncio.QueueFull):
            self._waiting.put_nowait(visit)

    def _visitor(self, request: Connection) -> str | None:
        """Each trusted proxy appends one address. Whatever stands before theirs may be made up."""
        hops = ",".join(request.headers.getall("x-forwarded-for", [])).split(",")
        if 0 < (trusted := self._settings.trusted_proxies) <= len(hops):
            with suppress(ValueError):
                return str(ipaddress.ip_address(hops[-trusted].strip()))
        return request.client.host if request.client else None

    async def _send_all(self) -> None:
        working = True
        while visit := await self._waiting.get():
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    (await self._service.post(self._settings.url, json=visit)).raise_for_status()
            except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
                if working:  # The error's own text would show the URL, which may hold a secret.
                    log.warning("visit_log_failing", reason=type(error).__name__)
                working = False
            else:
                working = True
