"""Convert a Llama or Qwen safetensors model to GGUF, one tensor at a time and without torch.

Nothing about the folder, the time or the machine is written, so equal weights give equal files.
"""

from pathlib import Path
from typing import Any, TypeVar

import gguf
import msgspec
import numpy as np
from gguf.utility import LocalTensor
from numpy.typing import NDArray

from swarmd.models.jobs import Progress, Report
from swarmd.models.layout import ARCHITECTURES, Layout, gguf_name
from swarmd.models.safetensors_file import TYPES, read_tensors, values
from swarmd.models.vocabulary import TokenizerFile, write_vocabulary
from swarmd.schema.errors import ModelError

_Document = TypeVar("_Document")

_WEIGHTS = "model*.safetensors"
_INSTEAD = "pull a GGUF of it instead"


class _Kind(msgspec.Struct):
    model_type: str = "unknown"
    hidden_act: str = "silu"
    quantization_config: object = None


class _Rope(msgspec.Struct):
    rope_type: str | None = None
    type: str = "default"
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


class _Config(msgspec.Struct):
    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    sliding_window: int | None = None
    use_sliding_window: bool | None = None
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None

    @property
    def architecture(self) -> str:
        return ARCHITECTURES[self.model_type]

    @property
    def window(self) -> int | None:
        """Qwen's configurations name a window even where they do not use it."""
        used = self.architecture == "llama" or self.use_sliding_window
        return self.sliding_window if used else None

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def check_convertible(folder: Path) -> None:
    """Needs only config.json, so that a download can stop before the weights."""
    kind = _read(folder / "config.json", _Kind)
    if kind.model_type not in ARCHITECTURES:
        raise ModelError(
            f"it is a {kind.model_type} model, and only {', '.join(ARCHITECTURES)} models are "
            f"converted; {_INSTEAD}"
        )
    if kind.hidden_act != "silu":
        raise ModelError(f"its {kind.hidden_act} activations are not converted; {_INSTEAD}")
    if kind.quantization_config:
        raise ModelError(f"its weights are already quantised for another engine; {_INSTEAD}")


def unquantised_type(folder: Path) -> str:
    """The 16-bit type that loses least of these weights."""
    files = map(read_tensors, folder.glob(_WEIGHTS))
    types = {tensor.dtype for file in files for tensor in file.values() if len(tensor.shape) > 1}
    return "BF16" if "BF16" in types else "F16"


def convert(folder: Path, target: Path, report: Report) -> None:
    """Write the weights at their own precision, ready to be quantised."""
    check_convertible(folder)
    config = _read(folder / "config.json", _Config)
    layout = Layout(config.architecture, config.num_hidden_layers, config.head_size)
    writer = gguf.GGUFWriter(target, config.architecture)
    _write_shape(writer, config)
    rope_divisors = _write_rope(writer, config)
    tokenizer = _read(folder / "tokenizer.json", TokenizerFile)
    write_vocabulary(writer, folder, tokenizer, config.vocab_size)

    tensors = _find_tensors(folder, layout)
    for name, tensor in tensors.items():
        kind, width = TYPES["F32" if len(tensor.shape) == 1 else tensor.dtype]
        size = int(np.prod(tensor.shape)) * width
        writer.add_tensor_info(name, tensor.shape, np.dtype("float32"), size, raw_dtype=kind)
    if rope_divisors is not None:
        writer.add_tensor_info(
            "rope_freqs.weight", rope_divisors.shape, rope_divisors.dtype, rope_divisors.nbytes
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for done, (name, tensor) in enumerate(tensors.items(), 1):
        writer.write_tensor_data(layout.to_gguf(name, _rows(name, tensor)))
        report(Progress("converting", done, len(tensors)))
    if rope_divisors is not None:
        writer.write_tensor_data(rope_divisors)
    writer.close()


def _read(path: Path, shape: type[_Document]) -> _Document:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except FileNotFoundError:
        raise ModelError(f"it has no {path.name}; add that file or {_INSTEAD}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"its {path.name} cannot be used ({error}); {_INSTEAD}") from None


def _write_shape(writer: gguf.GGUFWriter, config: _Config) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    # llama.cpp runs these families with full attention, which is right only within the window.
    longest = config.max_position_embeddings
    writer.add_context_length(min(longest, config.window or longest))
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads or config.num_attention_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _write_rope(writer: gguf.GGUFWriter, config: _Config) -> NDArray[np.float32] | None:
    """Returns what each rotary frequency is divided by, if the model stretches its context."""
    rope = config.rope_parameters or config.rope_scaling or _Rope()
    base = rope.rope_theta or config.rope_theta
    writer.add_rope_freq_base(base)
    writer.add_rope_dimension_count(config.head_size)
    frequencies = base ** -np.linspace(0, 1, config.head_size // 2, endpoint=False)
    match rope.rope_type or rope.type:
        case "default":
            return None
        case "linear" if config.architecture == "llama":
            return np.full(len(frequencies), rope.factor, np.float32)
        case "llama3" if config.architecture == "llama":
            # Frequencies that turn often within the original context are kept, slow ones are
            # divided by the factor, and those between are blended.
            turns = rope.original_max_position_embeddings * frequencies / (2 * np.pi)
            kept = np.interp(
                turns, [rope.low_freq_factor, rope.high_freq_factor], [1 / rope.factor, 1]
            )
            return np.asarray(1 / kept, np.float32)
        case other:
            raise ModelError(f"its {other} rotary scaling is not converted; {_INSTEAD}")


def _find_tensors(folder: Path, layout: Layout) -> dict[str, LocalTensor]:
    names = layout.names()
    tensors = {}
    for path in sorted(folder.glob(_WEIGHTS)):
        for name, tensor in read_tensors(path).items():
            if name.endswith("rotary_emb.inv_freq"):
                continue
            renamed = gguf_name(names, name)
            if not renamed or tensor.dtype not in TYPES:
                raise ModelError(f"its {tensor.dtype} tensor {name} is not converted; {_INSTEAD}")
            if renamed in tensors:
                raise ModelError(f"two of its files hold {name}; keep one set of weights")
            tensors[renamed] = tensor
    return dict(sorted(tensors.items()))


def _rows(name: str, tensor: LocalTensor) -> NDArray[Any]:
    if len(tensor.shape) == 1:
        # llama.cpp takes norms and biases only as F32.
        return values(name, tensor)
    return tensor.mmap_bytes().reshape(tensor.shape[0], -1)
