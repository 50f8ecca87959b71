"""llama.cpp through its C API: a loaded model, and sessions that decode many sequences at once."""

import ctypes
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from swarmd.models.cores import thread_count
from swarmd.schema.errors import ModelError

Logits = NDArray[np.float32]

BATCH_TOKENS = 512
DESCRIPTION = (
    f"llama-cpp-python {llama.__version__}, CPU, flash attention, unified F16 KV, "
    f"batches of {BATCH_TOKENS} tokens"
)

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
    params.nthread = thread_count()
    if llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)):
        raise ModelError(f"llama.cpp cannot quantise it ({_cause()}); get a fresh copy of it")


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
        self.bos: int = llama.llama_vocab_bos(vocab)
        self.eos: int = llama.llama_vocab_eos(vocab)
        self.adds_bos: bool = llama.llama_vocab_get_add_bos(vocab)
        template = llama.llama_model_chat_template(handle, None)
        self.chat_template = template.decode(errors="replace") if template else None

    def close(self) -> None:
        llama.llama_model_free(self.handle)

    def tokenise(self, text: str, *, controls: bool = False) -> list[int]:
        data = text.encode()
        # A token covers at least a byte, or a third of one where spaces become U+2581.
        tokens = (llama.llama_token * (3 * len(data) + 8))()
        count = llama.llama_tokenize(
            self._vocab, data, len(data), tokens, len(tokens), False, controls
        )
        return list(tokens[:count])

    def text(self, tokens: Sequence[int], *, controls: bool = False) -> str:
        piece = ctypes.create_string_buffer(4096)
        data = b""
        for token in tokens:
            size = llama.llama_token_to_piece(self._vocab, token, piece, len(piece), 0, controls)
            data += piece.raw[: max(size, 0)]
        return data.decode(errors="replace")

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
    def session(self, cells: int, sequences: int, adapter_path: str | None) -> Iterator["Session"]:
        """A fresh KV cache, so that nothing computed earlier can affect a result."""
        params = llama.llama_context_default_params()
        params.n_ctx = max(cells, BATCH_TOKENS)
        params.n_batch = params.n_ubatch = BATCH_TOKENS
        params.n_seq_max = params.n_outputs_max = sequences
        params.n_threads = params.n_threads_batch = thread_count()
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        params.kv_unified = params.swa_full = True
        with ExitStack() as cleanup:
            adapter = cleanup.enter_context(self._adapter(adapter_path)) if adapter_path else None
            context = llama.llama_init_from_model(self.handle, params)
            if not context:
                raise ModelError(f"llama.cpp cannot run the model ({_cause()}); try another one")
            cleanup.callback(llama.llama_free, context)
            if adapter:
                adapters = (llama.llama_adapter_lora_p_ctypes * 1)(adapter)  # type: ignore[misc]
                llama.llama_set_adapters_lora(context, adapters, 1, (ctypes.c_float * 1)(1.0))
            batch = llama.llama_batch_init(BATCH_TOKENS, 0, 1)
            cleanup.callback(llama.llama_batch_free, batch)
            yield Session(context, batch, self.vocab_size)

    @contextmanager
    def _adapter(self, path: str) -> Iterator[llama.llama_adapter_lora_p]:
        _errors.clear()
        adapter = llama.llama_adapter_lora_init(self.handle, os.fsencode(path))
        if not adapter:
            raise ModelError(
                f"the adapter does not load ({_cause()}); it is corrupt or was made for another "
                "model, so detach it or train a new one"
            )
        try:
            yield adapter
        finally:
            llama.llama_adapter_lora_free(adapter)

    def next_logits(self, tokens: Sequence[int], adapter_path: str | None = None) -> Logits:
        with self.session(len(tokens), 1, adapter_path) as session:
            return session.extend({0: tokens})[0]


class _Cell(NamedTuple):
    token: int
    sequence: int
    position: int
    last: bool


class Session:
    def __init__(
        self, context: llama.llama_context_p, batch: llama.llama_batch, vocab_size: int
    ) -> None:
        memory = llama.llama_get_memory(context)
        if not memory:
            raise ModelError("the model does not generate text; use a chat or base language model")
        self._context, self._memory, self._batch = context, memory, batch
        self._vocab_size = vocab_size
        self._lengths: dict[int, int] = {}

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
            batch.pos[index] = cell.position  # type: ignore[call-overload]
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
