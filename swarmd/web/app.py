"""The daemon's port as one application: the API, the dashboard, Git and MCP behind one door."""

import logging
import socket
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import msgspec
import uvicorn
from litestar import Litestar, Request, Response, get, route
from litestar.datastructures import CacheControlHeader, MutableScopeHeaders
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.static_files import create_static_files_router
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from swarmd.daemon import process
from swarmd.daemon.log_sink import LogSink, log_to
from swarmd.daemon.process import Http
from swarmd.web import access, api, git_http, limits, metrics, pages, rendering, visit_settings
from swarmd.web.api.routes import DecimalsAreNumbers, JsonResponse
from swarmd.web.errors import Denied, problem_of
from swarmd.web.mcp_http import answer_mcp
from swarmd.web.site import Site
from swarmd.web.visits import VisitLog

_SUMMARY = "Proposals, votes, the ledger and agents of one hub. Each GET needs no parameters."


def serve(listener_fd: int, settings: str) -> None:
    site = Site(Path.cwd(), msgspec.json.decode(settings, type=Http))
    log_to(LogSink(site.folder / process.LOG))
    logging.basicConfig(level=logging.ERROR, format="level=error event=http message=%(message)r")
    config = uvicorn.Config(
        create_app(site),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=limits.MAX_CONNECTIONS,
    )
    uvicorn.Server(config).run([socket.socket(fileno=listener_fd)])


def create_app(site: Site) -> ASGIApp:
    routes, git, uploads = _routes(site), git_http.GitServer(site.path), access.Uploads()
    visits = VisitLog(settings) if (settings := visit_settings.from_environment()) else None

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("state", {})
        request: access.Connection = access.Connection(scope)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableScopeHeaders.from_message(message)
                headers.update(access.HEADERS)
                if visits and request.state.get(rendering.IS_VISIT):
                    visits.note(request, message["status"])
            await send(message)

        receive, service = access.impatient(receive), git_http.service_of(scope)
        try:
            site.access.admit(request)
            if service:
                await git.answer(request, service, receive, send_guarded)
            elif scope["path"] == "/mcp":
                await answer_mcp(site.client, scope, receive, send_guarded)
            else:
                with uploads.room_for(request):
                    await routes(scope, receive, send_guarded)
        except Denied as denial:
            refusal = _failed(request, denial, "Basic" if service else "Bearer")
            await refusal.to_asgi_response(None, cast(Any, request))(scope, receive, send_guarded)

    return app


def _failed(request: access.Connection, error: Exception, scheme: str = "Bearer") -> Response[Any]:
    problem = problem_of(error)
    headers = access.challenge(problem.status, scheme) | (getattr(error, "headers", None) or {})
    wants_page = "text/html" in request.headers.get("accept", "")
    if wants_page and not request.scope["path"].startswith("/api/"):
        return rendering.problem_page(problem, headers)
    return JsonResponse(problem, status_code=problem.status, headers=headers, media_type=api.JSON)


@route("/healthz", http_method=["GET", "HEAD"], include_in_schema=False, media_type="text/plain")
async def _liveness() -> str:
    return ""


@get("/openapi.json", include_in_schema=False)
async def _openapi(request: Request[Any, Any, Any]) -> dict[str, Any]:
    return request.app.openapi_schema.to_schema()


def _routes(site: Site) -> Litestar:
    static = create_static_files_router(
        "/static",
        [Path(__file__).with_name("static")],
        cache_control=CacheControlHeader(no_cache=True),
    )
    token = SecurityScheme("http", scheme="bearer", description="From `swarmd token`.")
    with suppress(OSError):
        site.folders.make_default()
    return Litestar(
        [api.router, *pages.HANDLERS, metrics.handler(site), static, _liveness, _openapi],
        dependencies={"site": Provide(lambda: site, sync_to_thread=False)},
        guards=[access.require_operator],
        middleware=[metrics.timing],
        exception_handlers={Exception: _failed, 500: _failed},
        request_max_body_size=limits.MAX_BODY_BYTES,
        logging_config=None,
        plugins=[DecimalsAreNumbers()],
        openapi_config=OpenAPIConfig(
            "swarmd",
            version("swarmd"),
            description=_SUMMARY,
            path="/api/schema",
            render_plugins=[JsonRenderPlugin()],
            components=Components(security_schemes={"token": token}),
            use_handler_docstrings=True,
            operation_id_creator=lambda handler, *_: handler.handler_name,
        ),
    )
