"""GGUF adapters: reading one, holding it against a model, and writing one. Needs no torch."""

import struct
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from swarmd.models.gguf_file import GgufFile, shown
from swarmd.schema.errors import ModelError

OTHER_MODEL = "it was made for another model"


class Update(NamedTuple):
    """A change of `b @ a` to one weight."""

    a: NDArray[np.float32]
    b: NDArray[np.float32]


Updates = dict[str, Update]
"""By the weight's name in GGUF."""


def read_adapter(path: str, model: GgufFile) -> Updates:
    try:
        file = GgufFile(path)
        tensors = {name: file.values(name) for name in file.tensors}
    except (ValueError, LookupError, OverflowError, NotImplementedError, struct.error):
        raise ModelError("it is corrupt, cut short or not a GGUF file; get a fresh copy") from None
    if file.value(gguf.Keys.Adapter.TYPE) != "lora":
        raise ModelError("it is a GGUF but not a LoRA adapter; for a model, use `swarmd agent add`")
    if file.architecture != model.architecture:
        raise ModelError(
            f"it is for the {file.architecture} architecture, and the model is "
            f"{model.architecture}; {OTHER_MODEL}"
        )
    if file.has("adapter.alora.invocation_tokens"):
        raise ModelError("it is an activated LoRA (aLoRA), which is not run; use a plain LoRA")
    for name in tensors:
        if not (name.startswith("blk.") and name.endswith((".lora_a", ".lora_b"))):
            raise ModelError(f"it changes {name}; only LoRA on the layers' projections is taken")
    updates = pair_up(tensors, model)
    alpha = file.value(gguf.Keys.Adapter.LORA_ALPHA, 0)
    return {name: Update(a, b * (alpha / b.shape[-1] or 1)) for name, (a, b) in updates.items()}


def pair_up(tensors: dict[str, NDArray[np.float32]], model: GgufFile) -> Updates:
    """Join each `WEIGHT.lora_a` to its `WEIGHT.lora_b`, if they fit that weight of the model."""
    if not tensors:
        raise ModelError("it holds no tensors; save the adapter again")
    updates = {}
    for name in dict.fromkeys(name.rpartition(".")[0] for name in tensors):
        a, b = tensors.get(f"{name}.lora_a"), tensors.get(f"{name}.lora_b")
        if a is None or b is None:
            raise ModelError(f"it has only one of the two matrices for {name}; save it again")
        if name not in model.shapes:
            raise ModelError(
                f"it changes {name}, which the model, with its {model.setting('block_count')} "
                f"layers, does not have; {OTHER_MODEL}"
            )
        if a.ndim < 2 or b.ndim < 2 or not a.size or a.shape[-2] != b.shape[-1]:
            raise ModelError(
                f"its matrices for {name}, {shown(b.shape)} and {shown(a.shape)}, do not "
                "multiply; save it again"
            )
        if (shape := (*b.shape[:-1], a.shape[-1])) != model.shapes[name]:
            raise ModelError(
                f"{name} is {shown(model.shapes[name])} in the model, but {shown(shape)} in the "
                f"adapter; {OTHER_MODEL}"
            )
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise ModelError(
                f"it holds NaN or infinity in {name}; its training diverged, so train it again"
            )
        updates[name] = Update(a, b)
    return updates


def write_adapter(path: Path, architecture: str, updates: Updates) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    # A file has one alpha, and 0 means no scaling. Each weight's own scale is already in its B.
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)
    for name, (a, b) in updates.items():
        writer.add_tensor(f"{name}.lora_a", a.astype(np.float16))
        writer.add_tensor(f"{name}.lora_b", b.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def highest_rank(updates: Updates) -> int:
    return max((update.b.shape[-1] for update in updates.values()), default=0)
