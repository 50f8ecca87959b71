"""Read safetensors files without torch."""

import math
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from swarmd.schema.errors import ModelError

TYPES = {
    "F32": (gguf.GGMLQuantizationType.F32, 4),
    "F16": (gguf.GGMLQuantizationType.F16, 2),
    "BF16": (gguf.GGMLQuantizationType.BF16, 2),
}
"""Each type that is read, with GGUF's name for it and its width in bytes."""


def read_tensors(path: Path) -> dict[str, LocalTensor]:
    size = path.stat().st_size
    try:
        tensors = SafetensorsLocal(path).tensors
        if all(_is_whole(tensor, size) for tensor in tensors.values()):
            return tensors
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise ModelError(f"{path.name} is corrupt or cut short; get a fresh copy of it")


def values(name: str, tensor: LocalTensor) -> NDArray[np.float32]:
    if tensor.dtype not in TYPES:
        raise ModelError(f"{name} is {tensor.dtype}; save it as fp32, fp16 or bf16")
    return gguf.dequantize(tensor.mmap_bytes(), TYPES[tensor.dtype][0]).reshape(tensor.shape)


def _is_whole(tensor: LocalTensor, file_size: int) -> bool:
    stored = tensor.data_range
    return stored.offset + stored.size <= file_size and (
        tensor.dtype not in TYPES or stored.size == math.prod(tensor.shape) * TYPES[tensor.dtype][1]
    )
