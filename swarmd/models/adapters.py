"""Put LoRA layers on a network with PEFT, and move their weights to and from GGUF adapters."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer

from swarmd.models.adapter_file import Update, Updates, highest_rank, write_adapter
from swarmd.models.layout import PROJECTIONS, Layout, gguf_name
from swarmd.models.network import Network

NAME = "default"


class Adapter:
    """The trainable part of a network. It starts as the `earlier` adapter, if there is one."""

    def __init__(
        self, network: Network, layout: Layout, rank: int, alpha: int, earlier: Updates
    ) -> None:
        # An earlier adapter of higher rank is kept whole.
        rank = max(rank, highest_rank(earlier))
        config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(PROJECTIONS))
        # PEFT draws the first values here and then moves them, so a seed means the same anywhere.
        with torch.device("cpu"):
            inject_adapter_in_model(config, network, NAME)
        names = layout.names()
        self._layout, self._scale = layout, alpha / rank
        self._weights: dict[str, tuple[Any, Any]] = {
            str(gguf_name(names, f"{name}.weight")): (
                layer.lora_A[NAME].float().weight,
                layer.lora_B[NAME].float().weight,
            )
            for name, layer in network.named_modules()
            if isinstance(layer, LoraLayer)
        }
        for name, update in earlier.items():
            a, b = self._weights[name]
            a.data[: len(update.a)] = torch.from_numpy(update.a)
            b.data[:, : len(update.a)] = (
                torch.from_numpy(layout.from_gguf(name, update.b)) / self._scale
            )

    def parameters(self) -> list[torch.nn.Parameter]:
        return [weight for pair in self._weights.values() for weight in pair]

    def write(self, path: Path) -> None:
        updates = {}
        for name, weights in self._weights.items():
            a, b = (weight.numpy(force=True) for weight in weights)
            # B's rows are the weight's rows, so they take the same rotary order.
            updates[name] = Update(a, self._layout.to_gguf(name, b) * self._scale)
        write_adapter(path, self._layout.architecture, updates)
