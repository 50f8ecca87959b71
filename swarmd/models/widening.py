"""Run a small Q8_0 model from a BF16 copy of its weights, where that is faster.

With AVX-512 BF16, llama.cpp multiplies batches twice as fast in BF16 as in Q8_0. The copies are
`SOURCE-SHA256.OWN-SHA256.gguf` files in the store, and may be deleted at any time.
"""

import os
from contextlib import suppress
from pathlib import Path

import llama_cpp as llama

from swarmd.ledger.locks import locked
from swarmd.models import store
from swarmd.models.engine import Model, quantise
from swarmd.models.jobs import LocalModel, Progress, Report
from swarmd.schema.errors import ModelError

_MAX_SOURCE_BYTES = 1024**3
_KEPT_COPIES = 4


def load(source: LocalModel, report: Report) -> Model:
    """`source` must have been checked against its hash."""
    if not is_faster_here() or Path(source.path).stat().st_size > _MAX_SOURCE_BYTES:
        return Model(source.path)
    if not (copy := _kept_copy(source)):
        model = Model(source.path)
        # A store that is full or read-only costs speed alone, and `Model.engine` shows it.
        with suppress(OSError, ModelError):
            copy = _new_copy(source, report) if model.is_q8_0 else None
        if not copy:
            return model
        model.close()
    model = Model(str(copy))
    model.engine += ", Q8_0 weights widened to BF16"
    return model


def is_faster_here() -> bool:
    features = llama.llama_print_system_info()
    suits = b"AVX512_BF16 = 1" in features and b"AMX_INT8 = 1" not in features
    return suits and os.environ.get("SWARMD_WIDEN") != "0"


def _folder() -> Path:
    return store.folder() / "widened"


def _kept_copy(source: LocalModel) -> Path | None:
    for path in _folder().glob(f"{source.sha256}.*.gguf"):
        with suppress(OSError):
            if path.name == _name(source, path):
                return path
    return None


def _new_copy(source: LocalModel, report: Report) -> Path:
    report(Progress("widening the model, once", 0, 1))
    _folder().mkdir(parents=True, exist_ok=True)
    with locked(_folder() / "lock"):
        if made_meanwhile := _kept_copy(source):
            return made_meanwhile
        newest_first = sorted(_folder().glob("*.gguf"), key=lambda path: -path.stat().st_mtime_ns)
        for path in newest_first[_KEPT_COPIES - 1 :]:
            path.unlink()
        draft = _folder() / "draft"
        try:
            quantise(Path(source.path), draft, "BF16")
            return draft.replace(_folder() / _name(source, draft))
        finally:
            draft.unlink(missing_ok=True)


def _name(source: LocalModel, copy: Path) -> str:
    return f"{source.sha256}.{store.file_sha256(copy)}.gguf"
