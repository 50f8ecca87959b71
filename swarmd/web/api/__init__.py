"""The HTTP API. Each handler reads a request, calls the client, and returns its report."""

from litestar import Router
from litestar.handlers import HTTPRouteHandler

from swarmd.web.api import adapters, agents, jobs, ledger, proposals, settings, signed
from swarmd.web.api.routes import JsonResponse

JSON = "application/json"

router = Router(
    "/api",
    response_class=JsonResponse,
    route_handlers=[
        Router(
            "/",
            tags=[module.__name__.rpartition(".")[2]],
            route_handlers=[h for h in vars(module).values() if isinstance(h, HTTPRouteHandler)],
        )
        for module in (proposals, signed, ledger, agents, jobs, adapters, settings)
    ],
)
