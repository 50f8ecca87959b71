"""How much memory a training job will take, from shapes alone, and whether there is that much."""

import math

from swarmd.models.blueprint import Blueprint
from swarmd.models.devices import Device
from swarmd.models.forward import LOGIT_ROWS
from swarmd.models.packing import Example, Pack, packs
from swarmd.schema import limits
from swarmd.schema.errors import ModelError
from swarmd.schema.policy import Method

_NF4_BYTES = 0.5 + 4 / 64  # Four bits, and an fp32 scale for each block of 64.
# The value, its gradient and two moments in fp32, and two copies while a checkpoint is saved.
_BYTES_PER_TRAINED = 4 * 4 + 2 * 12
_KERNEL_BYTES = 150e6
_ALLOCATOR_SLACK = 1.5


class Footprint:
    def __init__(
        self, blueprint: Blueprint, rank: int, batches: list[list[Example]], device: Device
    ) -> None:
        self._blueprint, self._device, self._width = blueprint, device, device.dtype.itemsize
        self._trained = rank * sum(map(sum, blueprint.projections.values()))
        self._activations = max(self._pack_bytes(p) for batch in batches for p in packs(batch))

    def bytes(self, method: Method) -> int:
        """The most that training adds to the process, or takes of the GPU."""
        sizes = [math.prod(shape) for shape in self._blueprint.projections.values()]
        others = sum(map(math.prod, self._blueprint.file.shapes.values())) - sum(sizes)
        each = _NF4_BYTES if method == "qlora" else self._width
        weights = sum(sizes) * each + others * self._width
        # A projection passes through fp32 as it loads, and again as it is quantised.
        working = max(self._activations * _ALLOCATOR_SLACK, 16 * max(sizes))
        return round(weights + working + self._trained * _BYTES_PER_TRAINED + _KERNEL_BYTES)

    def require_room(self, method: Method) -> None:
        if (size := 2 * self._trained) > limits.MAX_ADAPTER_BYTES:
            raise ModelError(
                f"the adapter would have {size} bytes, and the limit is "
                f"{limits.MAX_ADAPTER_BYTES}; lower training.rank with `swarmd policy set`"
            )
        needed, free = self.bytes(method), self._device.free_bytes()
        if needed <= free:
            return
        advice = "free some, or use a smaller model, a lower training.rank or shorter tasks"
        if (smaller := self.bytes("qlora")) <= free:
            advice = f"`swarmd policy set training.method=qlora` needs about {smaller / 1e9:.2f} GB"
        on_gpu = self._device.place.type == "cuda"
        raise ModelError(
            f"training needs about {needed / 1e9:.2f} GB of {'GPU ' * on_gpu}memory, and "
            f"{free / 1e9:.2f} GB is free; {advice}{', or set SWARMD_DEVICE=cpu' * on_gpu}"
        )

    def _pack_bytes(self, pack: Pack) -> int:
        """What the backward pass keeps, and the largest thing that it makes."""
        shape, tokens = self._blueprint.settings, len(pack.tokens)
        heads = shape["num_attention_heads"] + shape["num_key_value_heads"]
        hidden, layers = shape["hidden_size"], shape["num_hidden_layers"]
        layer = 4 * hidden + 3 * heads * shape["head_dim"] + 4 * shape["intermediate_size"]
        kept = layers * hidden + 3 * layer if pack.recomputed else (layers + 2) * layer
        mask = tokens * (tokens if len(pack.examples) > 1 else len(pack.predicting))
        open_rows = sum(len(example.answer) for example in pack.examples if not example.rivals)
        logits = min(open_rows, LOGIT_ROWS) * shape["vocab_size"]
        return int((tokens * kept + mask) * self._width + 3 * mask + 16 * logits)
