"""Every failure as one JSON shape: a code for programs, and a message for people."""

from typing import Literal

import structlog
from litestar.exceptions import HTTPException, ValidationException
from msgspec import Struct

from swarmd.ledger.disk import CannotWrite
from swarmd.schema.errors import BadLedger, MissingExtra, Misuse, ModelError, NotFound, SwarmError
from swarmd.web import limits

log = structlog.get_logger()

Code = Literal[
    "invalid_request", "unauthorized", "forbidden", "not_found", "method_not_allowed", "refused",
    "model_error", "missing_extra", "too_large", "busy", "unavailable", "internal",
]  # fmt: skip
_STATUSES: dict[Code, int] = {
    "invalid_request": 400, "unauthorized": 401, "forbidden": 403, "not_found": 404,
    "method_not_allowed": 405, "refused": 409, "model_error": 409, "missing_extra": 409,
    "too_large": 413, "busy": 429, "internal": 500, "unavailable": 503,
}  # fmt: skip
_CODES: dict[type[Exception], Code] = {  # the first that fits
    Misuse: "invalid_request",
    NotFound: "not_found",
    MissingExtra: "missing_extra",
    ModelError: "model_error",
    BadLedger: "unavailable",
    CannotWrite: "unavailable",
    SwarmError: "refused",
}
_FRAMEWORK: dict[int, tuple[Code, str]] = {
    404: ("not_found", "there is nothing at this address; /openapi.json lists the API"),
    405: ("method_not_allowed", "this address does not take that method; see /openapi.json"),
    413: (
        "too_large",
        f"a request may have {limits.MAX_BODY_BYTES >> 20} MiB, or {limits.MAX_UPLOAD_BYTES >> 20}"
        " with a suite or a proposal's files; send more by `git push`",
    ),
}
_NO_BODY = [{"message": "'data'", "key": "data", "source": "body"}]


class Problem(Struct, frozen=True):
    error: Code
    message: str

    @property
    def status(self) -> int:
        return _STATUSES[self.error]


class Denied(SwarmError):
    """A request that HTTP's own rules turn away."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def problem_of(error: Exception) -> Problem:
    if isinstance(error, Denied):
        return Problem(error.code, str(error))
    if isinstance(error, SwarmError):
        return Problem(next(c for kind, c in _CODES.items() if isinstance(error, kind)), str(error))
    if isinstance(error, ValidationException) and error.extra == _NO_BODY:
        return Problem("invalid_request", "this takes a JSON object; see /openapi.json")
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        causes = (f"{item.get('key', 'the body')}: {item['message']}" for item in error.extra)
        return Problem("invalid_request", f"{'; '.join(causes)}; see /openapi.json")
    if isinstance(error, HTTPException) and error.status_code < 500:
        return Problem(*_FRAMEWORK.get(error.status_code, ("invalid_request", error.detail)))
    if isinstance(error, RecursionError | UnicodeError):
        return Problem("invalid_request", "the request is not plain JSON in UTF-8; send that")
    log.error("request_failed", exc_info=error)
    return Problem("internal", "swarmd failed on this request; the daemon's log has the cause")
