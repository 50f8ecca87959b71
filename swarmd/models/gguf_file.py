"""Read a GGUF's settings and tensors, quickly and without keeping the file in memory."""

import struct
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]

_ARRAY_HEAD = struct.Struct("<IQ")
_LENGTH = struct.Struct("<Q")


class GgufFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._reader = _Reader(path)
        self.tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        self.shapes: dict[str, Shape] = {
            name: tuple(tensor.shape.tolist()[::-1]) for name, tensor in self.tensors.items()
        }
        self.architecture: str = self.value("general.architecture", "unknown")

    def has(self, key: str) -> bool:
        return key in self._reader.fields

    def value(self, key: str, default: Any = None) -> Any:
        field = self._reader.get_field(key)
        return field.contents() if field else default

    def setting(self, key: str, default: Any = None) -> Any:
        return self.value(f"{self.architecture}.{key}", default)

    def tokens(self) -> list[bytes]:
        field = self._reader.get_field(gguf.Keys.Tokenizer.LIST)
        return [bytes(text) for text in _strings(field.parts[-1].data)] if field else []

    def values(self, name: str, rows: slice = slice(None)) -> NDArray[np.float32]:
        """Read, since mapped pages would count against this process for as long as it trains."""
        tensor = self.tensors[name]
        wanted = tensor.data[rows]
        offset = tensor.data_offset + (rows.start or 0) * tensor.data.strides[0]
        stored = np.fromfile(self.path, wanted.dtype, wanted.size, offset=offset)
        return gguf.dequantize(stored.reshape(wanted.shape), tensor.tensor_type)


class _Reader(gguf.GGUFReader):
    """Leaves arrays as bytes. An object for each token takes seconds and hundreds of megabytes."""

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[NDArray[Any]], list[int], list[gguf.GGUFValueType]]:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        rest = self.data[orig_offs:]
        kind, count = _ARRAY_HEAD.unpack_from(rest.data)
        if kind == gguf.GGUFValueType.STRING:
            size = count * _LENGTH.size + sum(map(len, _strings(rest.data)))
        else:
            size = count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        size += _ARRAY_HEAD.size
        return size, [rest[:size]], [0], []


def _strings(array: memoryview) -> Iterator[memoryview]:
    end = _ARRAY_HEAD.size
    for _ in range(_ARRAY_HEAD.unpack_from(array)[1]):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(array, end)[0]
        yield array[start:end]


def shown(shape: Shape | None) -> str:
    return " x ".join(map(str, shape)) if shape else "absent"
