"""The three kinds of route, and what requests and responses share."""

import inspect
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, TypeAlias

from litestar import Response, get, post
from litestar.handlers import HTTPRouteHandler
from litestar.openapi.datastructures import ResponseSpec
from litestar.openapi.spec import OpenAPIType, Schema
from litestar.params import QueryParameter
from litestar.plugins import OpenAPISchemaPlugin
from msgspec import Struct

from swarmd.client.reports import to_json
from swarmd.web.access import SIGNS_NOTHING
from swarmd.web.errors import Problem
from swarmd.web.limits import MAX_PAGE_ITEMS

_Route = Callable[[Callable[..., Any]], HTTPRouteHandler]
_FAILURES = {
    400: "The request is malformed",
    401: "A token is needed",
    403: "The token, the origin or a file's path is not allowed",
    404: "There is no such thing",
    409: "A rule refuses it, or the model cannot run",
    413: "The request is too large",
    429: "Too many tasks or uploads wait",
    503: "The hub cannot be read or written",
}

Limit: TypeAlias = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_ITEMS)]
Cursor: TypeAlias = Annotated[
    str | None, QueryParameter(description="The `next_cursor` of the page before.")
]


class Body(Struct, frozen=True, forbid_unknown_fields=True):
    """A request's JSON. A misspelt field is an error, never a silent default."""


class Notes(Struct, frozen=True):
    notes: tuple[str, ...]


class JsonResponse(Response[Any]):
    """The same JSON as the command line's."""

    def render(self, content: Any, media_type: str, enc_hook: Any = None) -> bytes:
        return to_json(content)


class DecimalsAreNumbers(OpenAPISchemaPlugin):
    @staticmethod
    def is_plugin_supported_type(value: Any) -> bool:
        return value is Decimal

    def to_openapi_schema(self, field_definition: Any, schema_creator: Any) -> Schema:
        return Schema(type=OpenAPIType.NUMBER)


def reads(path: str, **options: Any) -> _Route:
    return _route(get, path, options)


def acts(path: str, status_code: int = 200, **options: Any) -> _Route:
    """With the keys that the daemon holds, so only for the operator."""
    return _route(post, path, options | {"status_code": status_code, "security": [{"token": []}]})


def accepts(path: str, **options: Any) -> _Route:
    """A POST that signs nothing."""
    return _route(post, path, options | {"status_code": 200, "opt": {SIGNS_NOTHING: True}})


def _route(method: type[get] | type[post], path: str, options: dict[str, Any]) -> _Route:
    failures = {
        status: ResponseSpec(Problem, generate_examples=False, description=meaning)
        for status, meaning in _FAILURES.items()
    }

    def decorate(function: Callable[..., Any]) -> HTTPRouteHandler:
        in_thread = None if inspect.iscoroutinefunction(function) else True
        summary = str(getattr(function, "__name__", "")).replace("_", " ").capitalize()
        return method(
            path, summary=summary, responses=failures, sync_to_thread=in_thread, **options
        )(function)

    return decorate
