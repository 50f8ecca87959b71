"""Several PEFT layers that read one input, run as a single frozen product plus LoRA's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from swarmd.models.adapters import NAME


class Projections:
    def __init__(self, *layers: Any) -> None:
        self._bases = [layer.base_layer for layer in layers]
        self.widths = [base.out_features for base in self._bases]
        self.scale: float = layers[0].scaling[NAME]
        self._lora = [
            *(layer.lora_A[NAME].weight for layer in layers),
            *(layer.lora_B[NAME].weight for layer in layers),
        ]
        biases = [base.bias for base in self._bases if base.bias is not None]
        self.bias = torch.cat(biases) if biases else None
        self._dense = None
        if not hasattr(self._bases[0].weight, "quant_state"):
            self._dense = _joined([base.weight.data for base in self._bases])
            for base, rows in zip(self._bases, self._dense.split(self.widths), strict=True):
                base.weight.data = rows

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _Product.apply(self, inputs, *self._lora)  # type: ignore[no-untyped-call]
        return outputs

    def weight(self) -> Tensor:
        if self._dense is not None:
            return self._dense
        from bitsandbytes.functional import dequantize_4bit

        # Never through the layer itself: on a CPU, one call without gradients repacks its weight
        # for inference, and training then goes wrong with only a warning.
        return _joined([dequantize_4bit(b.weight.data, b.weight.quant_state) for b in self._bases])


class _Product(torch.autograd.Function):
    """`x W' + x A' B'`, with the layers' A stacked and their B along a diagonal."""

    @staticmethod
    def forward(ctx: Any, projections: Projections, inputs: Tensor, *lora: Tensor) -> Tensor:
        count = len(projections.widths)
        a = _joined(lora[:count]).to(inputs.dtype)
        b = (torch.block_diag(*lora[count:]) * projections.scale).to(inputs.dtype)
        low = functional.linear(inputs, a)
        ctx.projections = projections
        ctx.save_for_backward(inputs, low, a, b)
        return functional.linear(inputs, projections.weight(), projections.bias).addmm_(low, b.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        projections, (of_outputs,) = ctx.projections, gradients
        inputs, low, a, b = ctx.saved_tensors
        rank = len(a) // len(projections.widths)
        of_low = of_outputs @ b
        of_inputs = None
        if ctx.needs_input_grad[1]:
            of_inputs = (of_outputs @ projections.weight()).addmm_(of_low, a)
        of_a = (of_low.T @ inputs).float().split(rank)
        of_b = (of_outputs.T @ low).split(projections.widths)
        blocks = (
            rows[:, at * rank : (at + 1) * rank].float() * projections.scale
            for at, rows in enumerate(of_b)
        )
        return None, of_inputs, *of_a, *blocks


def _joined(parts: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
