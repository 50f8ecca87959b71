"""A pack's loss, from the weights of a network and its PEFT layers, with less work than theirs.

Projections that read the same input run as one, LoRA's products are added in place, the last
layer skips tokens that predict nothing, and the output layer sees only the rows that the loss
needs. Tests hold its loss and gradients against those of transformers and PEFT.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from swarmd.models.network import Network
from swarmd.models.operations import attended, attends_plainly, gated, normalised
from swarmd.models.packing import PREFIX, Pack
from swarmd.models.projections import Projections

LOGIT_ROWS = 128
"""How many answer tokens meet the whole vocabulary at a time."""


class _Places(NamedTuple):
    """What every layer needs to know of a pack's tokens."""

    cos: Tensor
    sin: Tensor
    mask: Tensor | None
    """Added to the attention scores. None where each token sees all before it."""
    wanted: Tensor | None = None
    """The only tokens whose output is used."""


class Forward:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._layers = [_Layer(layer) for layer in network.model.layers]

    def summed_loss(self, pack: Pack) -> Tensor:
        hidden, output = self._answer_states(pack), self._network.lm_head.weight
        targets = [token for example in pack.examples for token in example.answer]
        rivals = [
            tokens
            for example in pack.examples
            for tokens in example.rivals or [[]] * len(example.answer)
        ]
        barred = None
        if all(rivals):
            kept = sorted({token for tokens in rivals for token in tokens})
            output, targets = output[kept], [kept.index(token) for token in targets]
            barred = [[token not in tokens for token in kept] for tokens in map(set, rivals)]
        else:
            assert not any(rivals), "a suite has one scorer"
        wanted = torch.tensor(targets, device=hidden.device)
        if barred:
            logits = functional.linear(hidden.float(), output.float())
            logits = logits.masked_fill(torch.tensor(barred, device=hidden.device), -torch.inf)
            return functional.cross_entropy(logits, wanted, reduction="sum")
        parts = zip(hidden.split(LOGIT_ROWS), wanted.split(LOGIT_ROWS), strict=True)
        many = len(targets) > LOGIT_ROWS
        return torch.stack([_call(many, _open_loss, output, *part) for part in parts]).sum()

    def _answer_states(self, pack: Pack) -> Tensor:
        model = self._network.model
        place = model.embed_tokens.weight.device
        tokens, positions, owners = torch.tensor(
            [pack.tokens, pack.positions, pack.owners], device=place
        )
        hidden = model.embed_tokens(tokens)
        cos, sin = (turn[0, :, None] for turn in model.rotary_emb(hidden, positions[None]))
        sin[..., : sin.shape[-1] // 2] *= -1

        order = torch.arange(len(tokens), device=place)

        def mask(rows: Tensor) -> Tensor:
            related = (owners[rows, None] == owners) | (owners == PREFIX)
            seen, unseen = hidden.new_tensor([0, -torch.inf])
            return torch.where(related & (rows[:, None] >= order), seen, unseen)

        masked = len(pack.examples) > 1 or attends_plainly(len(tokens), place)
        places = _Places(cos, sin, mask(order) if masked else None)
        for layer in self._layers[:-1]:
            hidden = _call(pack.recomputed, layer, hidden, places)
        wanted = torch.tensor(pack.predicting, device=place)
        hidden = self._layers[-1](hidden, _Places(cos, sin, mask(wanted), wanted))
        return normalised(hidden, model.norm)


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._layer, self._attention = layer, attention
        self._qkv = Projections(attention.q_proj, attention.k_proj, attention.v_proj)
        self._out = Projections(attention.o_proj)
        self._gate_up = Projections(mlp.gate_proj, mlp.up_proj)
        self._down = Projections(mlp.down_proj)

    def __call__(self, hidden: Tensor, places: _Places) -> Tensor:
        mixed = self._attend(normalised(hidden, self._layer.input_layernorm), places)
        if places.wanted is not None:
            hidden = hidden[places.wanted]
        hidden = hidden + self._out(mixed)
        normal = normalised(hidden, self._layer.post_attention_layernorm)
        return hidden + self._down(gated(self._gate_up(normal)))

    def _attend(self, hidden: Tensor, places: _Places) -> Tensor:
        attention = self._attention
        size, config = attention.head_dim, attention.config
        counts = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        query, key, value = self._qkv(hidden).view(len(hidden), -1, size).split(counts, 1)
        if hasattr(attention, "q_norm"):
            query, key = normalised(query, attention.q_norm), normalised(key, attention.k_norm)
        query, key = (x * places.cos + x.roll(size // 2, -1) * places.sin for x in (query, key))
        if places.wanted is not None:
            query = query[places.wanted]
        return attended(query, key, value, places.mask)


def _open_loss(output: Tensor, hidden: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(hidden, output).float()
    return functional.cross_entropy(logits, targets, reduction="sum")


def _call(recomputed: bool, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    if not recomputed:
        return function(*arguments)
    result: Tensor = checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)
    return result
