"""Rebuild a GGUF's network in transformers, so that training sees the very weights that serve.

transformers' own GGUF loader holds the whole network in fp32 and ignores rotary scaling. Here
tensors are read one at a time, and QLoRA quantises each before it reads the next.
"""

import logging
import sys
from importlib import import_module
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from swarmd.models.blueprint import ROPE_DIVISORS, Blueprint
from swarmd.models.devices import Device
from swarmd.models.layout import gguf_name
from swarmd.schema.policy import Method

Network = Any
"""A causal language model of transformers. Its families share their parts' names, not a type."""

_ROWS_PER_READ = 4096


def load_network(blueprint: Blueprint, device: Device, method: Method = "lora") -> Network:
    import_bitsandbytes()
    config = _config(blueprint)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    names = blueprint.layout.names()
    for name, _ in list(network.named_parameters()):
        source = str(gguf_name(names, name))
        owner, _, role = name.rpartition(".")
        weight = _read(blueprint, source, device)
        if method == "qlora" and source in blueprint.projections:
            network.set_submodule(owner, _quantised(network.get_submodule(owner), weight))
        else:
            setattr(network.get_submodule(owner), role, torch.nn.Parameter(weight, False))
    if config.tie_word_embeddings:
        network.lm_head.weight = network.model.embed_tokens.weight
    network.is_loaded_in_4bit = method == "qlora"  # PEFT chooses its layers by this.

    with device.place:
        network.model.rotary_emb = rotary = type(network.model.rotary_emb)(config)
    if ROPE_DIVISORS in blueprint.file.shapes:
        rotary.inv_freq /= torch.tensor(blueprint.file.values(ROPE_DIVISORS), device=device.place)
    return network


def import_bitsandbytes() -> None:
    """PEFT imports it for any LoRA. Left to itself it would then ask Hugging Face for native code
    to run, by way of `kernels`, for an inference path that training does not use."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def _config(blueprint: Blueprint) -> Any:
    file, settings = blueprint.file, dict(blueprint.settings)
    rope = {"rope_type": "default", "rope_theta": settings.pop("rope_theta")}
    return AutoConfig.for_model(
        file.architecture,
        **settings,
        rope_parameters=rope,
        max_position_embeddings=file.setting("context_length"),
        attention_bias="blk.0.attn_q.bias" in file.shapes,
        mlp_bias="blk.0.ffn_up.bias" in file.shapes,
        tie_word_embeddings="output.weight" not in file.shapes,
        use_cache=False,
    )


def _read(blueprint: Blueprint, name: str, device: Device) -> torch.Tensor:
    file, layout = blueprint.file, blueprint.layout
    shape = file.shapes[name]
    weight = torch.empty(shape, dtype=device.dtype, device=device.place)
    # Values pass through fp32, which for a whole embedding can outweigh the rest of the network.
    step = shape[0] if layout.reorders(name) else _ROWS_PER_READ
    for rows in (slice(start, start + step) for start in range(0, shape[0], step)):
        weight[rows] = torch.from_numpy(layout.from_gguf(name, file.values(name, rows)))
    return weight


def _quantised(plain: torch.nn.Linear, weight: torch.Tensor) -> torch.nn.Module:
    from bitsandbytes.nn.modules import Linear4bit, Params4bit

    settings: dict[str, Any] = {"quant_type": "nf4", "compress_statistics": False}
    layer = Linear4bit(
        plain.in_features, plain.out_features, False, weight.dtype, device="meta", **settings
    )
    unquantised: Any = Params4bit(weight, requires_grad=False, module=layer, **settings)
    layer.weight = unquantised.to(weight.device)  # Moving it to a device is what quantises it.
    layer.bias = plain.bias
    return layer
