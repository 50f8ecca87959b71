"""A layer's steps other than its projections, written to keep little for the backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

MOST_PLAIN_KEYS = 512
"""Up to here a CPU attends faster by whole matrix products than by torch's blockwise kernel."""


def normalised(hidden: Tensor, norm: Any) -> Tensor:
    result: Tensor = _RmsNorm.apply(hidden, norm.weight, norm.variance_epsilon)  # type: ignore[no-untyped-call]
    return result


def gated(gate_and_up: Tensor) -> Tensor:
    result: Tensor = _Gate.apply(gate_and_up)  # type: ignore[no-untyped-call]
    return result


def attends_plainly(keys: int, place: torch.device) -> bool:
    return place.type == "cpu" and keys <= MOST_PLAIN_KEYS


def attended(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """Each is tokens by heads by size. With no mask, a token sees all that come before it."""
    tokens, heads, size = query.shape
    plainly = attends_plainly(len(key), key.device)
    query, key, value = (x.transpose(0, 1) for x in (query, key, value))
    if plainly and mask is not None:
        # The heads that share a key become more rows of one product.
        query, mask = query.reshape(len(key), -1, size), mask.repeat(heads // len(key), 1)
        shares = torch.baddbmm(mask, query, key.contiguous().mT, alpha=size**-0.5).softmax(-1)
        mixed = torch.bmm(shares, value.contiguous()).view(heads, tokens, size)
    else:
        # With fewer key heads than query heads, CUDA may keep every score.
        key, value = (x.repeat_interleave(heads // len(x), 0) for x in (key, value))
        mixed = functional.scaled_dot_product_attention(
            query[None], key[None], value[None], mask, is_causal=mask is None
        )[0]
    return mixed.transpose(0, 1).flatten(1)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        wide = hidden.float()
        length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
        factor: Tensor = (length.square() / len(weight) + epsilon).rsqrt()
        ctx.save_for_backward(hidden, weight, factor)
        return (wide * factor).to(hidden.dtype).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, factor = ctx.saved_tensors
        wide, of_unit = hidden.float(), (gradients[0] * weight).float()
        along = (of_unit * wide).sum(-1, keepdim=True) * (factor.square() / -len(weight))
        return of_unit.addcmul_(wide, along).mul_(factor).to(hidden.dtype), None, None


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_and_up: Tensor) -> Tensor:
        ctx.save_for_backward(gate_and_up)
        gate, up = gate_and_up.chunk(2, -1)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (gate_and_up,), (of_output,) = ctx.saved_tensors, gradients
        result = torch.empty_like(gate_and_up)
        (gate, up), (of_gate, of_up) = gate_and_up.chunk(2, -1), result.chunk(2, -1)
        torch.ops.aten.silu_backward(of_output * up, gate, grad_input=of_gate)
        torch.mul(functional.silu(gate), of_output, out=of_up)
        return result
