"""Where a llama model's tensors differ between transformers and GGUF: names, and rotary order."""

from typing import NamedTuple, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

_Scalar = TypeVar("_Scalar", bound=np.generic)

ARCHITECTURE = "llama"


class Layout(NamedTuple):
    layers: int
    head_size: int

    def names(self) -> gguf.TensorNameMap:
        return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.layers)

    def to_gguf(self, name: str, rows: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """transformers rotates a head's first half against its second; llama.cpp, neighbours."""
        return self._regroup(name, rows, (2, self.head_size // 2))

    def from_gguf(self, name: str, rows: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return self._regroup(name, rows, (self.head_size // 2, 2))

    def _regroup(
        self, name: str, rows: NDArray[_Scalar], head: tuple[int, int]
    ) -> NDArray[_Scalar]:
        if ".attn_q." not in name and ".attn_k." not in name:
            return rows
        order = np.arange(len(rows)).reshape(-1, *head).transpose(0, 2, 1).ravel()
        return rows[order]


def gguf_name(names: gguf.TensorNameMap, name: str) -> str | None:
    return names.get_name(name, try_suffixes=(".weight", ".bias"))
