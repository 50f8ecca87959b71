"""Send chat completion requests to an OpenAI-compatible endpoint that the user has connected."""

import re
import threading
import time
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import msgspec
from msgspec import Struct

from swarmd.models import endpoints
from swarmd.models.answers import Overlong
from swarmd.models.jobs import Endpoint
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Turn

TIMEOUT_S = 300
MAX_REQUEST_CHARS = 8 * 1024**2
MAX_RESPONSE_BYTES = 32 * 1024**2
TOP_LOGPROBS = 20

_RETRY_WAITS_S = (1.0, 2.0, 4.0, 8.0, 16.0)
_MAX_WAIT_S = 60
_THINKING_TOKENS = 8192
_TOO_LONG = re.compile(
    r"context[ _-](length|size|window)|maximum model length|(prompt|input) is too (long|large)",
    re.IGNORECASE,
)
# What some models refuse, by the word with which a refusal names it.
_OPTIONAL = ("logprobs", "max_tokens", "temperature")


class Token(Struct):
    token: str
    logprob: float | None = None  # JSON has no minus infinity
    top_logprobs: list["Token"] | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Response(Struct):
    choices: list[_Choice]


class Completion(NamedTuple):
    text: str
    finished: bool
    tokens: list[Token]  # empty where the endpoint gives no probabilities


class _Rejected(ModelError):
    """The endpoint takes no such request."""


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the key, and the task, to a URL that nobody connected."""

    def redirect_request(self, *_: object) -> None:
        return None


class Client:
    """Threads may share one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._url, self._model = endpoint.url, endpoint.model
        self._key = endpoints.key_for(endpoint.url)
        proxies = ProxyHandler({} if endpoints.is_on_this_machine(endpoint.url) else None)
        self._opener = build_opener(proxies, _NoRedirects)
        self.refused: set[str] = set()
        self.stopped = threading.Event()

    def complete(self, turns: list[Turn], max_tokens: int, **more: Any) -> Completion:
        if (chars := sum(len(turn.content) for turn in turns)) > MAX_REQUEST_CHARS:
            raise Overlong(
                f"the input does not fit: it has {chars} characters, and an endpoint is sent at "
                f"most {MAX_REQUEST_CHARS}; shorten it"
            )
        # A reasoning model spends tokens, unseen, before it writes any.
        for limit in (max_tokens, max_tokens + _THINKING_TOKENS):
            choice = self._negotiate({"model": self._model, "messages": turns, **more}, limit)
            text, finished = choice.message.content or "", choice.finish_reason != "length"
            if text or finished:
                tokens = choice.logprobs.content if choice.logprobs else None
                return Completion(text, finished, tokens or [])
        return Completion("", False, [])

    def _negotiate(self, request: dict[str, Any], max_tokens: int) -> _Choice:
        """Leaves out each optional setting that the endpoint says it does not take."""
        while True:
            sent = set(_OPTIONAL) - self.refused
            settings: dict[str, Any] = {
                "max_tokens" if "max_tokens" in sent else "max_completion_tokens": max_tokens
            }
            if "temperature" in sent:
                settings["temperature"] = 0
            if "logprobs" in sent:
                settings |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
            try:
                body = self._post(msgspec.json.encode(request | settings))
                return msgspec.json.decode(body, type=_Response).choices[0]
            except _Rejected as error:
                if not (named := {name for name in sent if name in str(error).lower()}):
                    raise
                self.refused |= named
            except (ValueError, IndexError, RecursionError):
                raise ModelError(
                    f"{self._url} did not answer with a chat completion; check the URL, which "
                    "usually ends in /v1"
                ) from None

    def _post(self, data: bytes) -> bytes:
        headers = {"Content-Type": "application/json", "User-Agent": "swarmd"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = Request(f"{self._url}/chat/completions", data, headers)
        for wait_s in (*_RETRY_WAITS_S, None):
            status, asked_wait, body = self._exchange(request)
            if status == 200:
                return body
            said = self._explanation(body)
            if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(said)):
                raise Overlong(f"the input does not fit {self._model} ({said}); shorten it")
            if wait_s is None or not (status in (408, 429) or status >= 500):
                break
            if re.fullmatch("[0-9]{1,9}", asked_wait):
                wait_s = min(int(asked_wait), _MAX_WAIT_S)
            if self.stopped.wait(wait_s):
                break
        raise self._error(status, said)

    def _exchange(self, request: Request) -> tuple[int, str, bytes]:
        deadline = time.monotonic() + TIMEOUT_S
        try:
            try:
                response: HTTPResponse = self._opener.open(request, timeout=TIMEOUT_S)
            except HTTPError as error:
                response = error  # type: ignore[assignment]
            with response:
                body = bytearray()
                while chunk := response.read1(64 * 1024):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise ModelError(
                            f"{self._url} sent over {MAX_RESPONSE_BYTES >> 20} MiB for one "
                            "answer; check the URL"
                        )
                return response.status, response.headers.get("Retry-After", ""), bytes(body)
        except (OSError, HTTPException) as error:
            cause = self._without_key(str(getattr(error, "reason", error)))
            raise ModelError(
                f"no answer from {self._url} ({cause}); check that it is running, and try again"
            ) from None

    def _explanation(self, body: bytes) -> str:
        try:
            said = msgspec.json.decode(body)["error"]
            return self._without_key(said if isinstance(said, str) else str(said["message"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            return self._without_key(body.decode(errors="replace"))

    def _without_key(self, text: str) -> str:
        hidden = text.replace(self._key, "[key]") if self._key else text
        return " ".join(hidden[:2000].split())[:300]

    def _error(self, status: int, said: str) -> ModelError:
        answered = f"{self._url} answered with status {status}"
        if status == 401 or (status == 403 and "logprobs" not in said):
            # Its own words are left out, since they often quote part of the key.
            return ModelError(f"{answered}; give a valid key to `swarmd model connect {self._url}`")
        if 300 <= status < 400:
            return ModelError(f"{answered}, and redirects are not followed; use the final URL")
        if status in (408, 429) or status >= 500:
            return ModelError(f"{answered} ({said}) on every try; try again later")
        return _Rejected(f"{answered} ({said}); check the URL and the model's name")
