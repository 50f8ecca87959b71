"""Git's smart HTTP, by `git http-backend`. The hub's hook judges a push as it does any other."""

import asyncio
import re
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

from litestar.types import Receive, Scope, Send

from swarmd.hooks.pre_receive import SIGNED_ONLY
from swarmd.ledger.git import environment
from swarmd.web.access import Connection
from swarmd.web.limits import MAX_GIT_PROCESSES, MAX_STALL_S

_SERVICE = re.compile(r"(?:/[^/]+\.git|/git)?(/info/refs|/git-upload-pack|/git-receive-pack)")
_PASSED_HEADERS = {
    "content-type": "CONTENT_TYPE",
    "content-length": "CONTENT_LENGTH",
    "content-encoding": "HTTP_CONTENT_ENCODING",
    "git-protocol": "GIT_PROTOCOL",
}
_CHUNK_BYTES = 256 * 1024


def service_of(scope: Scope) -> str | None:
    found = _SERVICE.fullmatch(scope["path"])
    return found[1] if found else None


class GitServer:
    def __init__(self, hub: Path) -> None:
        self._hub, self._room = hub, asyncio.Semaphore(MAX_GIT_PROCESSES)

    async def answer(self, request: Connection, service: str, receive: Receive, send: Send) -> None:
        command = ("git", "-c", "http.getanyfile=false", "-c", "http.receivepack=true")
        async with self._room:
            backend = await asyncio.create_subprocess_exec(
                *command,
                "http-backend",
                env=environment(self._variables(request, service)),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                limit=_CHUNK_BYTES,
            )
            feeding = asyncio.create_task(_feed(receive, backend))
            try:
                with suppress(TimeoutError):
                    await _relay(backend, send, feeding)
            finally:
                feeding.cancel()
                # Git then ends by itself, at a point where it holds no lock.
                backend._transport.get_pipe_transport(0).close()  # type: ignore[attr-defined]
                backend._transport.get_pipe_transport(1).close()  # type: ignore[attr-defined]
                await backend.wait()

    def _variables(self, request: Connection, service: str) -> dict[str, str]:
        headers = request.headers
        return {
            "GIT_PROJECT_ROOT": str(self._hub),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_REF_PARANOIA": "0",  # or a branch that the daemon deletes meanwhile fails a fetch
            "PATH_INFO": service,
            "REQUEST_METHOD": str(request.scope.get("method")),
            "QUERY_STRING": request.scope["query_string"].decode("latin-1"),
            SIGNED_ONLY: "" if request.state.bearer else "1",
            **{name: headers[key] for key, name in _PASSED_HEADERS.items() if key in headers},
        }


async def _feed(receive: Receive, backend: Process) -> None:
    """Returns once the client is gone."""
    assert backend.stdin
    while (part := await receive())["type"] == "http.request":
        with suppress(ConnectionError):
            backend.stdin.write(part["body"])
            await backend.stdin.drain()
        if not part.get("more_body"):
            backend.stdin.close()
    backend.stdin.close()


async def _relay(backend: Process, send: Send, feeding: asyncio.Task[None]) -> None:
    assert backend.stdout
    status, headers = 200, []
    while line := (await backend.stdout.readline()).strip():
        name, _, value = line.partition(b": ")
        if name == b"Status":
            status = int(value[:3])
        else:
            headers.append((name.lower(), value))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    more = True
    while more and not feeding.done():
        chunk = await backend.stdout.read(_CHUNK_BYTES)
        more = bool(chunk)
        async with asyncio.timeout(MAX_STALL_S):
            await send({"type": "http.response.body", "body": chunk, "more_body": more})
