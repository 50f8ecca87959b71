"""Rebuild a GGUF's network in transformers, so that training sees the very weights that serve.

transformers' own GGUF loader takes several times as long and ignores rotary scaling.
"""

from typing import Any

import gguf
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from swarmd.models.layout import ARCHITECTURE, Layout, gguf_name
from swarmd.schema.errors import ModelError

_INSTEAD = "such an agent can be evaluated and gated, but give it a llama model to train it"


def fastest_dtype() -> torch.dtype:
    """Without instructions for it, bf16 is emulated and far slower than fp32."""
    features = torch.cpu.get_capabilities()
    native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32


def load_network(path: str, dtype: torch.dtype) -> tuple[LlamaForCausalLM, Layout]:
    file = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in file.tensors}
    config = _config(file, tensors)
    layout = Layout(config.num_hidden_layers, config.head_dim or 0)
    with torch.device("meta"):
        network = LlamaForCausalLM(config)
    names = layout.names()
    sources = {name: gguf_name(names, name) or name for name, _ in network.named_parameters()}
    if odd := (set(sources.values()) ^ set(tensors)) - {"rope_freqs.weight"}:
        raise ModelError(f"a llama variant that differs in {min(odd)} is not trained; {_INSTEAD}")

    def values(name: str, dtype: torch.dtype) -> torch.Tensor:
        rows = gguf.dequantize(tensors[name].data, tensors[name].tensor_type)
        return torch.tensor(layout.from_gguf(name, rows), dtype=dtype)

    weights = {name: values(source, dtype) for name, source in sources.items()}
    weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
    network.load_state_dict(weights, assign=True)
    network.model.rotary_emb = rotary = LlamaRotaryEmbedding(config)
    if "rope_freqs.weight" in tensors:
        rotary.inv_freq.div_(values("rope_freqs.weight", torch.float32))
    return network, layout


def _config(file: gguf.GGUFReader, tensors: dict[str, gguf.ReaderTensor]) -> LlamaConfig:
    def setting(key: str, default: Any = None) -> Any:
        field = file.get_field(key if key.startswith("general.") else f"{ARCHITECTURE}.{key}")
        return field.contents() if field else default

    if (architecture := setting("general.architecture")) != ARCHITECTURE:
        raise ModelError(f"the {architecture} architecture is not trained; {_INSTEAD}")
    width, heads = setting("embedding_length"), setting("attention.head_count")
    head_size = setting("attention.key_length", width // heads)
    stretch = setting("rope.scaling.factor", setting("rope.scale_linear", 1.0))
    if stretch not in (0.0, 1.0) or setting("rope.dimension_count", head_size) != head_size:
        raise ModelError(f"this model's rotary scaling is not trained; {_INSTEAD}")
    settings: dict[str, Any] = {
        "vocab_size": int(tensors["token_embd.weight"].shape[1]),
        "hidden_size": width,
        "intermediate_size": setting("feed_forward_length"),
        "num_hidden_layers": setting("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": setting("attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": setting("context_length"),
        "rms_norm_eps": setting("attention.layer_norm_rms_epsilon"),
        "rope_parameters": {"rope_type": "default", "rope_theta": setting("rope.freq_base", 1e4)},
        "attention_bias": "blk.0.attn_q.bias" in tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in tensors,
        "tie_word_embeddings": "output.weight" not in tensors,
        "use_cache": False,
        "attn_implementation": "sdpa",
    }
    return LlamaConfig(**settings)
