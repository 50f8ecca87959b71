"""llama.cpp through its C API: a loaded model, and sessions that decode many sequences at once."""

import ctypes
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from swarmd.models.cores import thread_count
from swarmd.models.store import file_sha256
from swarmd.schema.errors import ModelError

Logits = NDArray[np.float32]

BATCH_TOKENS = 512
SEQUENCES = 65

_CELLS_STEP = 1024
_KEPT_CELLS = 8192
_KEPT_ADAPTERS = 16
_KEPT_ADAPTER_BYTES = 256 * 1024**2
_KEPT_PREFIXES = 64
_KEPT_PREFIX_BYTES = 128 * 1024**2
_PROBE_TOKENS = 4
_LOG_LEVEL_ERROR = 4
_errors: deque[str] = deque(maxlen=16)


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_LEVEL_ERROR:
        _errors.append(text.decode(errors="replace").strip().split(": ", 1)[-1])


llama.llama_log_set(_keep_errors, ctypes.c_void_p())
llama.llama_backend_init()


def _cause() -> str:
    """Why llama.cpp last failed. Its first error is the specific one."""
    cause = _errors[0] if _errors else "no reason given"
    _errors.clear()
    return cause


def quantise(source: Path, target: Path, quant: str) -> None:
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{quant}")
    params.allow_requantize = True
    params.nthread = thread_count()
    if llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
        raise ModelError(f"llama.cpp cannot quantise it ({_cause()}); get a fresh copy of it")


@dataclass
class _Adapter:
    sha256: str
    handle: llama.llama_adapter_lora_p
    size: int
    changes_logits: bool | None = None


class Model:
    def __init__(self, path: str, *, check_tensors: bool = False) -> None:
        params = llama.llama_model_default_params()
        params.n_gpu_layers = 0
        params.check_tensors = check_tensors
        _errors.clear()
        handle = llama.llama_model_load_from_file(os.fsencode(path), params)
        if not handle:
            raise ModelError(
                f"llama.cpp cannot load the model ({_cause()}); it is corrupt, cut short or not a "
                "GGUF model, so get a fresh copy of it"
            )
        vocab = llama.llama_model_get_vocab(handle)
        assert vocab
        self.handle, self._vocab = handle, vocab
        self.vocab_size: int = llama.llama_vocab_n_tokens(vocab)
        self.context_tokens: int = llama.llama_model_n_ctx_train(handle)
        self.is_q8_0: bool = llama.llama_model_ftype(handle) == llama.LLAMA_FTYPE_MOSTLY_Q8_0
        self.bos: int = llama.llama_vocab_bos(vocab)
        self.eos: int = llama.llama_vocab_eos(vocab)
        self.adds_bos: bool = llama.llama_vocab_get_add_bos(vocab)
        template = llama.llama_model_chat_template(handle, None)
        self.chat_template = template.decode(errors="replace") if template else None
        self.engine = (
            f"llama-cpp-python {llama.__version__}, CPU, flash attention, unified F16 KV, "
            f"batches of {BATCH_TOKENS} tokens"
        )
        self._idle: Session | None = None
        self._adapters: dict[str, _Adapter] = {}  # by SHA-256, the last used last
        self.prefixes: dict[tuple[object, ...], bytearray] = {}  # the last used last
        self._plain_probe: Logits | None = None

    def close(self) -> None:
        if self._idle:
            self._idle.close()
        for adapter in self._adapters.values():
            llama.llama_adapter_lora_free(adapter.handle)
        llama.llama_model_free(self.handle)

    def tokenise(self, text: str, *, controls: bool = False) -> list[int]:
        data = text.encode()
        # A token covers at least a byte, or a third of one where spaces become U+2581.
        tokens = (llama.llama_token * (3 * len(data) + 8))()
        count = llama.llama_tokenize(
            self._vocab, data, len(data), tokens, len(tokens), False, controls
        )
        return list(tokens[:count])

    def piece(self, token: int, *, controls: bool = False) -> bytes:
        piece = ctypes.create_string_buffer(4096)
        size = llama.llama_token_to_piece(self._vocab, token, piece, len(piece), 0, controls)
        return piece.raw[: max(size, 0)]

    def text(self, tokens: Sequence[int], *, controls: bool = False) -> str:
        return b"".join(self.piece(t, controls=controls) for t in tokens).decode(errors="replace")

    def is_control(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_control(self._vocab, token))

    def strips(self, token: int) -> tuple[bool, bool]:
        """Whether the token swallows the white space to its left, and to its right."""
        attributes = llama.llama_vocab_get_attr(self._vocab, token)
        return (
            bool(attributes & llama.LLAMA_TOKEN_ATTR_LSTRIP),
            bool(attributes & llama.LLAMA_TOKEN_ATTR_RSTRIP),
        )

    def ends_answer(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self._vocab, token))

    @contextmanager
    def session(self, cells: int, adapter_path: str | None) -> Iterator["Session"]:
        """An empty KV cache. Its size, which can affect rounding, follows from `cells` alone."""
        adapter = self._adapter(adapter_path) if adapter_path else None
        cells += -cells % _CELLS_STEP
        session, self._idle = self._idle, None
        if session and session.cells != cells:
            session.close()
            session = None
        session = session or Session(self, cells)
        try:
            session.reset(adapter)
            yield session
        except BaseException:
            session.close()
            raise
        if cells <= _KEPT_CELLS:
            self._idle = session
        else:
            session.close()

    def next_logits(self, tokens: Sequence[int], adapter_path: str | None = None) -> Logits:
        with self.session(len(tokens), adapter_path) as session:
            return session.extend({0: tokens})[0]

    def adapter_changes_logits(self, path: str, cells: int) -> bool:
        """Tried once for each adapter. `cells` is the size of the session that will follow."""

        def probe(adapter_path: str | None) -> Logits:
            with self.session(cells, adapter_path) as session:
                middle = self.vocab_size // 2
                return session.extend({0: range(middle, middle + _PROBE_TOKENS)})[0]

        adapter = self._adapter(path)
        if adapter.changes_logits is None:
            if self._plain_probe is None:
                self._plain_probe = probe(None)
            adapter.changes_logits = not np.array_equal(probe(path), self._plain_probe)
        return adapter.changes_logits

    def _adapter(self, path: str) -> _Adapter:
        """Known by its content, since a path may be written again."""
        try:
            digest, size = file_sha256(Path(path)), Path(path).stat().st_size
        except OSError as error:
            raise ModelError(f"cannot read the adapter {path} ({error.strerror})") from None
        adapter = self._adapters.pop(digest, None)
        if adapter is None:
            self._make_room(size)
            _errors.clear()
            handle = llama.llama_adapter_lora_init(self.handle, os.fsencode(path))
            if not handle:
                raise ModelError(
                    f"the adapter does not load ({_cause()}); it is corrupt or was made for "
                    "another model, so detach it or train a new one"
                )
            adapter = _Adapter(digest, handle, size)
        self._adapters[digest] = adapter
        return adapter

    def _make_room(self, size: int) -> None:
        kept = self._adapters
        while kept and (
            len(kept) >= _KEPT_ADAPTERS
            or size + sum(adapter.size for adapter in kept.values()) > _KEPT_ADAPTER_BYTES
        ):
            # llama.cpp tells adapters apart by address, and the next may be given this one's.
            if self._idle:
                self._idle.reset(None)
            llama.llama_adapter_lora_free(kept.pop(next(iter(kept))).handle)


class _Cell(NamedTuple):
    token: int
    sequence: int
    position: int
    last: bool


class Session:
    """A llama.cpp context, in which sequences share the cells of what they have in common."""

    def __init__(self, model: Model, cells: int) -> None:
        params = llama.llama_context_default_params()
        params.n_ctx = cells
        params.n_batch = params.n_ubatch = BATCH_TOKENS
        params.n_seq_max = params.n_outputs_max = SEQUENCES
        params.n_threads = params.n_threads_batch = thread_count()
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        params.kv_unified = params.swa_full = True
        context = llama.llama_init_from_model(model.handle, params)
        if not context:
            raise ModelError(f"llama.cpp cannot run the model ({_cause()}); try another one")
        memory = llama.llama_get_memory(context)
        if not memory:
            llama.llama_free(context)
            raise ModelError("the model does not generate text; use a chat or base language model")
        self.cells = cells
        self._context, self._memory = context, memory
        self._batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)
        self._vocab_size, self._prefixes = model.vocab_size, model.prefixes
        self._adapter_sha256: str | None = None
        self._lengths: dict[int, int] = {}

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)

    def reset(self, adapter: _Adapter | None) -> None:
        """Forget all that was computed, and swap the adapter."""
        if self._lengths:
            llama.llama_memory_clear(self._memory, True)
            self._lengths.clear()
        self._adapter_sha256, handle = (adapter.sha256, adapter.handle) if adapter else (None, None)
        adapters = (llama.llama_adapter_lora_p_ctypes * 1)(handle)  # type: ignore[misc]
        scales = (ctypes.c_float * 1)(1.0)
        if llama.llama_set_adapters_lora(self._context, adapters, 1 if adapter else 0, scales):
            raise ModelError(f"llama.cpp cannot apply the adapter ({_cause()}); detach it")

    def begin(self, sequence: int, tokens: Sequence[int]) -> None:
        """Fill the empty cache with a prefix. One computed before is copied in, bit for bit."""
        assert not self._lengths
        key, kept, context = (
            (self._adapter_sha256, self.cells, *tokens),
            self._prefixes,
            self._context,
        )
        if state := kept.pop(key, None):
            data = (ctypes.c_uint8 * len(state)).from_buffer(state)
            if not llama.llama_state_seq_set_data(context, data, len(state), sequence):
                raise ModelError(f"llama.cpp cannot restore a prompt ({_cause()}); try again")
            self._lengths[sequence] = len(tokens)
        else:
            self.extend({sequence: tokens})
            size = llama.llama_state_seq_get_size(context, sequence)
            if not tokens or size > _KEPT_PREFIX_BYTES:
                return
            while (
                size + sum(map(len, kept.values())) > _KEPT_PREFIX_BYTES
                or len(kept) >= _KEPT_PREFIXES
            ):
                del kept[next(iter(kept))]
            state = bytearray(size)
            data = (ctypes.c_uint8 * size).from_buffer(state)
            if llama.llama_state_seq_get_data(context, data, size, sequence) != size:
                return
        kept[key] = state

    def fork(self, source: int, target: int) -> None:
        """Make `target` a copy of `source`. They share the cells, so this computes nothing."""
        self.drop(target)
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._lengths[target] = self._lengths.get(source, 0)

    def drop(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self._lengths.pop(sequence, None)

    def extend(self, additions: dict[int, Sequence[int]]) -> dict[int, Logits]:
        """Append tokens to sequences, computing logits only after the last token of each."""
        cells = []
        for sequence, tokens in additions.items():
            start = self._lengths.get(sequence, 0)
            end = self._lengths[sequence] = start + len(tokens)
            cells += [_Cell(t, sequence, at, at == end - 1) for at, t in enumerate(tokens, start)]
        logits: dict[int, Logits] = {}
        for start in range(0, len(cells), BATCH_TOKENS):
            logits |= self._decode(cells[start : start + BATCH_TOKENS])
        return logits

    def _decode(self, cells: list[_Cell]) -> dict[int, Logits]:
        batch = self._batch
        batch.n_tokens = len(cells)
        for index, cell in enumerate(cells):
            batch.token[index] = cell.token
            batch.pos[index] = cell.position
            batch.n_seq_id[index] = 1
            batch.seq_id[index][0] = cell.sequence
            batch.logits[index] = cell.last
        if status := llama.llama_decode(self._context, batch):
            raise ModelError(f"llama.cpp failed to decode (status {status}: {_cause()})")
        return {cell.sequence: self._logits(i) for i, cell in enumerate(cells) if cell.last}

    def _logits(self, index: int) -> Logits:
        row = llama.llama_get_logits_ith(self._context, index)
        logits: Logits = np.ctypeslib.as_array(row, (self._vocab_size,)).copy()
        if not np.isfinite(logits).all():
            raise ModelError(
                "the model's output is not a number, so it or its adapter is corrupt; "
                "detach the adapter or get a fresh copy of the model"
            )
        return logits
