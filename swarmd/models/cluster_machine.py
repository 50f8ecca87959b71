"""What runs on a machine of a Ray cluster: an ordinary `Worker`, and the files that it needs.

`cluster_driver` calls its methods one at a time, with plain data.
"""

import hashlib
import os
import queue
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import msgspec

from swarmd.ledger.locks import is_held, locked, try_lock
from swarmd.models import store
from swarmd.models.cluster_files import CHUNK_BYTES, Arrival
from swarmd.models.jobs import Failure, Job, Reply
from swarmd.models.worker import Worker
from swarmd.schema.errors import ModelError

_NEWS_WAIT_S = 0.5


def code_digest() -> str:
    """Two builds may share a version number and still score differently."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class Machine:
    def __init__(self, threads: int) -> None:
        os.environ.setdefault("SWARMD_THREADS", str(threads))
        self._worker = Worker(programs=False)
        self._received = store.folder() / "received"
        self._scratch, self._scratch_lock = _new_scratch(self._received)
        self._news: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._reservation: TextIO | None = None
        self._arriving: Arrival
        self._leaving: BinaryIO

    def code(self) -> str:
        return code_digest()

    def reserve(self, sha256: str) -> bool:
        """Jobs take turns to ask for a file, so that it is sent to a machine only once."""
        self._reservation = try_lock(self._received / f"{sha256}.lock")
        return self._reservation is not None

    def release(self) -> None:
        if self._reservation:
            self._reservation.close()

    def find(self, sha256: str) -> str | None:
        """An intact file with this hash, whether it was pulled here or received."""
        pulled = store.find(sha256)
        paths = [*([Path(pulled.path)] if pulled else []), self._received / f"{sha256}.gguf"]
        intact = (path for path in paths if path.is_file() and store.file_sha256(path) == sha256)
        return next(map(str, intact), None)

    def expect(self, name: str, lasting: bool) -> None:
        self._arriving = Arrival((self._received if lasting else self._scratch) / name)

    def receive(self, chunk: bytes) -> None:
        self._arriving.write(chunk)

    def keep_if(self, sha256: str) -> str | None:
        return str(self._arriving.path) if self._arriving.keep_if(sha256) else None

    def clear(self, name: str) -> str:
        """The path at which a job may write this file, which is not there now."""
        (self._scratch / name).unlink(missing_ok=True)
        return str(self._scratch / name)

    def start(self, job: bytes) -> None:
        decoded: Job = msgspec.json.Decoder(Job).decode(job)
        threading.Thread(target=self._run, args=(decoded,), daemon=True).start()

    def news(self) -> bytes:
        replies = []
        with suppress(queue.Empty):
            replies.append(self._news.get(timeout=_NEWS_WAIT_S))
            while True:
                replies.append(self._news.get_nowait())
        return msgspec.json.encode(replies)

    def offer(self, name: str, unless: str | None) -> tuple[str, str] | None:
        """Open a file that the job wrote. Gives its stamp and hash, unless it has that stamp."""
        try:
            file = (self._scratch / name).open("rb")
        except FileNotFoundError:
            return None
        stat = os.fstat(file.fileno())
        stamp = f"{stat.st_ino} {stat.st_mtime_ns}"
        if stamp == unless:
            file.close()
            return None
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        self._leaving = file
        return stamp, sha256

    def send(self) -> bytes:
        chunk = self._leaving.read(CHUNK_BYTES)
        if not chunk:
            self._leaving.close()
        return chunk

    def _run(self, job: Job) -> None:
        try:
            self._news.put(self._worker.run(job, self._news.put))
        except Exception as error:
            self._news.put(Failure(str(error) if isinstance(error, ModelError) else repr(error)))


def _new_scratch(parent: Path) -> tuple[Path, TextIO | None]:
    """Ray kills an actor outright, so each one clears up after those before it."""
    parent.mkdir(parents=True, exist_ok=True)
    with locked(parent / "scratch.lock"):
        for folder in parent.glob("job-*"):
            if not is_held(folder / "lock"):
                shutil.rmtree(folder, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=parent))
        return folder, try_lock(folder / "lock")
