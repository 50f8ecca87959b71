"""This machine's models: `SHA256.gguf` files, and one small record for each source pulled.

A record is written only after its file is in place, and each appears by a rename, so readers need
no lock and an interrupted pull leaves nothing that can be found.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from swarmd.ledger.locks import locked


class StoredModel(msgspec.Struct, frozen=True):
    name: str
    sha256: str
    path: str
    size: int


class Origin(msgspec.Struct, frozen=True):
    """What was pulled. `stamp` tells whether a local source has changed since."""

    source: str
    name: str
    quant: str | None = None
    stamp: str = ""


class _Record(msgspec.Struct, frozen=True):
    origin: Origin
    sha256: str


def data_folder() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data, "swarmd").absolute()


def folder() -> Path:
    chosen = os.environ.get("SWARMD_MODELS")
    return Path(chosen).expanduser().absolute() if chosen else data_folder() / "models"


def find(reference: str) -> StoredModel | None:
    """By SHA-256, pulled path or name. Where several match, the one pulled last."""
    records = list(_records())
    as_path = None
    with suppress(ValueError):  # No path holds a NUL.
        as_path = os.path.realpath(os.path.expanduser(reference))  # noqa: PTH111
    exact = [m for o, m in records if reference == m.sha256 or as_path in (o.source, m.path)]
    named = [m for _, m in records if reference.casefold() == m.name.casefold()]
    return next(iter(exact + named), None)


def stored() -> list[StoredModel]:
    return sorted(dict.fromkeys(model for _, model in _records()), key=lambda model: model.name)


def reuse(origin: Origin) -> StoredModel | None:
    """What this origin gave before, if it is still intact. It then counts as pulled last."""
    for known, model in _records():
        if known == origin and file_sha256(Path(model.path)) == model.sha256:
            with suppress(OSError):  # A read-only store still serves.
                _record_path(origin).touch()
            return model
    return None


def add(file: Path, origin: Origin) -> StoredModel:
    """Move a checked file in from `staging`, replacing any damaged copy."""
    record = _Record(origin, file_sha256(file))
    draft = file.with_name("record")
    draft.write_bytes(msgspec.json.encode(record))
    _publish(file, _model_path(record.sha256))
    _publish(draft, _record_path(origin))
    return _model(record)


@contextmanager
def staging() -> Iterator[Path]:
    """A scratch folder on the store's file system. Pulls take turns."""
    area = folder() / "staging"
    area.mkdir(parents=True, exist_ok=True)
    with locked(folder() / "staging.lock"):
        for abandoned in area.iterdir():
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=area) as scratch:
            yield Path(scratch)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _records() -> Iterator[tuple[Origin, StoredModel]]:
    for path in sorted(folder().glob("*.json"), key=lambda path: -path.stat().st_mtime_ns):
        try:
            record = msgspec.json.decode(path.read_bytes(), type=_Record)
            yield record.origin, _model(record)
        except (OSError, msgspec.DecodeError):
            # A deleted model or a damaged record is simply not stored; pulling again mends it.
            continue


def _model(record: _Record) -> StoredModel:
    path = _model_path(record.sha256)
    return StoredModel(record.origin.name, record.sha256, str(path), path.stat().st_size)


def _model_path(sha256: str) -> Path:
    return folder().resolve() / f"{sha256}.gguf"


def _record_path(origin: Origin) -> Path:
    return folder() / f"{hashlib.sha256(msgspec.json.encode(origin)).hexdigest()[:32]}.json"


def _publish(draft: Path, path: Path) -> None:
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)
