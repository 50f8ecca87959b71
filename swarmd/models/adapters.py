"""Put LoRA layers on a network with PEFT, and move their weights to and from GGUF adapters."""

from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer

from swarmd.models.layout import ARCHITECTURE, Layout, gguf_name
from swarmd.schema.errors import ModelError

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_NAME = "default"


class _Update(NamedTuple):
    """A change of `b @ a` to one weight."""

    a: NDArray[np.float32]
    b: NDArray[np.float32]


class Adapter:
    """The trainable part of a network. It starts as no change, or as the adapter at `start`."""

    def __init__(
        self, network: torch.nn.Module, layout: Layout, rank: int, alpha: int, start: str | None
    ) -> None:
        earlier = _read(start, layout) if start else {}
        # An earlier adapter of higher rank is kept whole.
        rank = max([rank, *(len(update.a) for update in earlier.values())])
        config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=_PROJECTIONS)
        inject_adapter_in_model(config, network, _NAME)
        names = layout.names()
        self._layout, self._alpha = layout, alpha
        self._weights: dict[str, tuple[Any, Any]] = {
            str(gguf_name(names, f"{name}.weight")): (
                layer.lora_A[_NAME].float().weight,
                layer.lora_B[_NAME].float().weight,
            )
            for name, layer in network.named_modules()
            if isinstance(layer, LoraLayer)
        }
        for name, update in earlier.items():
            if name not in self._weights:
                raise ModelError(f"training cannot continue an adapter of {name}; detach it first")
            a, b = self._weights[name]
            a.data[: len(update.a)] = torch.tensor(update.a)
            b.data[:, : len(update.a)] = torch.tensor(update.b) * (rank / alpha)

    def parameters(self) -> list[torch.nn.Parameter]:
        return [weight for pair in self._weights.values() for weight in pair]

    def write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(path, ARCHITECTURE)
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, self._alpha)
        for name, weights in self._weights.items():
            a, b = (weight.detach().half().numpy() for weight in weights)
            writer.add_tensor(f"{name}.lora_a", a)
            # B's rows are the weight's rows, so they take the same rotary order.
            writer.add_tensor(f"{name}.lora_b", self._layout.to_gguf(name, b))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _read(path: str, layout: Layout) -> dict[str, _Update]:
    file = gguf.GGUFReader(path)
    field = file.get_field(gguf.Keys.Adapter.LORA_ALPHA)
    alpha = field.contents() if field else 0
    tensors = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in file.tensors}
    updates = {}
    for name in dict.fromkeys(name.rpartition(".")[0] for name in tensors):
        a, b = tensors[f"{name}.lora_a"], layout.from_gguf(name, tensors[f"{name}.lora_b"])
        updates[name] = _Update(a, b * (alpha / len(a) if alpha else 1))
    return updates
