"""Where a model's tensors differ between transformers and GGUF: names, and rotary order."""

from typing import NamedTuple, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

_Scalar = TypeVar("_Scalar", bound=np.generic)

ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}
"""GGUF's name for each model type of transformers that is converted and trained."""

PROJECTIONS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
"""The parts of a layer that take an adapter, in transformers and in GGUF."""


class Layout(NamedTuple):
    architecture: str
    layers: int
    head_size: int

    def names(self) -> gguf.TensorNameMap:
        return gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.architecture.upper()], self.layers)

    def reorders(self, name: str) -> bool:
        """transformers rotates a head's first half against its second, and so does llama.cpp for
        Qwen. For llama it rotates neighbours."""
        return self.architecture == "llama" and (".attn_q." in name or ".attn_k." in name)

    def to_gguf(self, name: str, rows: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return self._regroup(name, rows, (2, self.head_size // 2))

    def from_gguf(self, name: str, rows: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return self._regroup(name, rows, (self.head_size // 2, 2))

    def _regroup(
        self, name: str, rows: NDArray[_Scalar], head: tuple[int, int]
    ) -> NDArray[_Scalar]:
        if not self.reorders(name):
            return rows
        order = np.arange(len(rows)).reshape(-1, *head).transpose(0, 2, 1).ravel()
        return rows[order]


def gguf_name(names: gguf.TensorNameMap, name: str) -> str | None:
    return names.get_name(name, try_suffixes=(".weight", ".bias"))
