"""Pages from templates. Every value is escaped, and control characters are spelt out."""

from decimal import Decimal
from hashlib import sha256
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import jinja2
from litestar import Response
from markupsafe import Markup

from swarmd.schema.values import counted, printable
from swarmd.web.access import Connection
from swarmd.web.errors import Problem

IS_VISIT = "is_visit"
_REFRESH_HEADER = "x-swarmd-refresh"


def _number(value: Decimal | float | None, places: int = 3) -> str:
    return "–" if value is None else f"{value:.{places}f}"  # noqa: RUF001


def _percent(part: Decimal | float, whole: Decimal | float = 1) -> str:
    return f"{100 * float(part) / float(whole):.2f}%" if whole else "0%"


def _told(message: str) -> Markup:
    """A message of swarmd's own, with the commands between its backticks set as code."""
    parts = enumerate(printable(message).split("`"))
    return Markup().join(Markup("<code>{}</code>").format(p) if at % 2 else p for at, p in parts)


def _query(**values: object) -> str:
    return "?" + urlencode({key: value for key, value in values.items() if value})


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("swarmd.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"number": _number, "percent": _percent, "counted": counted, "told": _told}
_TEMPLATES.globals["query"] = _query


def is_refresh(request: Connection) -> bool:
    """Whether an open page is fetching itself again, to show a change."""
    return _REFRESH_HEADER in request.headers


def page(request: Connection, template: str, **values: Any) -> Response[bytes]:
    body = _TEMPLATES.get_template(template).render(values).encode()
    tag = f'"{sha256(body).hexdigest()[:32]}"'
    headers = {"etag": tag, "cache-control": "private, no-cache", "vary": _REFRESH_HEADER}
    request.state[IS_VISIT] = not is_refresh(request)
    if tag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(body, media_type="text/html", headers=headers)


def problem_page(problem: Problem, headers: dict[str, str]) -> Response[bytes]:
    body = _TEMPLATES.get_template("problem.html").render(problem=problem, hub=None, section=None)
    return Response(
        body.encode(), status_code=problem.status, media_type="text/html", headers=headers
    )
