"""The network that a GGUF holds, if it is one that can be trained. Needs no torch."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import gguf

from swarmd.models.gguf_file import GgufFile, Shape, shown
from swarmd.models.layout import ARCHITECTURES, PROJECTIONS, Layout
from swarmd.schema.errors import ModelError

ROPE_DIVISORS = "rope_freqs.weight"

_INSTEAD = (
    "such an agent can be evaluated and gated, but give it a llama, qwen2 or qwen3 model to train"
)
_OTHER_BASE = "set --training-base-model to the model that the serving GGUF was made from"


class Blueprint:
    def __init__(self, file: GgufFile) -> None:
        if file.architecture not in ARCHITECTURES.values():
            raise ModelError(f"the {file.architecture} architecture is not trained; {_INSTEAD}")
        self.file = file
        self.settings = _settings(file)
        """As the configuration in transformers names them."""
        self.layout = Layout(
            file.architecture, self.settings["num_hidden_layers"], self.settings["head_dim"]
        )
        expected = self._tensor_names()
        if odd := (expected ^ set(file.shapes)) - {ROPE_DIVISORS, "output.weight"}:
            raise ModelError(
                f"a {file.architecture} variant that differs in {min(odd)} is not trained; "
                + _INSTEAD
            )
        self.projections: dict[str, Shape] = {
            name: file.shapes[name]
            for layer in range(self.layout.layers)
            for name in (f"blk.{layer}.{part}.weight" for part in PROJECTIONS.values())
        }

    def require_readable(self) -> None:
        for kind, name in {t.tensor_type: name for name, t in self.file.tensors.items()}.items():
            try:
                self.file.values(name, slice(0, gguf.GGML_QUANT_SIZES[kind][0]))
            except NotImplementedError:
                raise ModelError(
                    f"{kind.name} weights cannot be trained on; {_OTHER_BASE}"
                ) from None

    def require_same_network(self, serving: "Blueprint") -> None:
        for what, ours, theirs in self._differences(serving):
            raise ModelError(
                f"the training base is not the serving model's network: its {what} is {ours}, "
                f"and the serving model's is {theirs}; {_OTHER_BASE}"
            )

    def _differences(self, other: "Blueprint") -> Iterator[tuple[str, ...]]:
        if self.file.architecture != other.file.architecture:
            yield "architecture", self.file.architecture, other.file.architecture
        for key, ours in self.settings.items():
            if not math.isclose(ours, other.settings[key], rel_tol=1e-4):
                yield key, f"{ours:g}", f"{other.settings[key]:g}"
        # A tied output layer may be stored twice or once.
        for name in sorted({*self.file.shapes, *other.file.shapes} - {"output.weight"}):
            ours, theirs = self.file.shapes.get(name), other.file.shapes.get(name)
            if ours != theirs:
                yield f"tensor {name}", shown(ours), shown(theirs)
        if ROPE_DIVISORS in self.file.shapes:
            means = [float(file.values(ROPE_DIVISORS).mean()) for file in (self.file, other.file)]
            if not math.isclose(*means, rel_tol=1e-3):
                yield "rotary scaling", *(f"{mean:g}" for mean in means)
        tokens = zip_longest(self.file.tokens(), other.file.tokens(), fillvalue=b"")
        for index, pair in enumerate(tokens):
            # Converters name the embedding's spare rows as they like.
            if pair[0] != pair[1] and not any(text.startswith(b"[PAD") for text in pair):
                yield f"token {index}", *(repr(text.decode(errors="replace")) for text in pair)

    def _tensor_names(self) -> set[str]:
        weights = [*PROJECTIONS.values(), "attn_norm", "ffn_norm"]
        biases = []
        if self.file.architecture == "qwen3":
            weights += ["attn_q_norm", "attn_k_norm"]
        if self.file.architecture == "qwen2":
            biases += ["attn_q", "attn_k", "attn_v"]
        elif "blk.0.attn_q.bias" in self.file.shapes:
            biases += ["attn_q", "attn_k", "attn_v", "attn_output"]
        if self.file.architecture == "llama" and "blk.0.ffn_up.bias" in self.file.shapes:
            biases += ["ffn_gate", "ffn_up", "ffn_down"]
        parts = [*(f"{part}.weight" for part in weights), *(f"{part}.bias" for part in biases)]
        names = {f"blk.{layer}.{part}" for layer in range(self.layout.layers) for part in parts}
        return names | {"token_embd.weight", "output_norm.weight"}


def _settings(file: GgufFile) -> dict[str, Any]:
    width, heads = file.setting("embedding_length"), file.setting("attention.head_count")
    head_size = file.setting("attention.key_length", width // heads)
    stretch = file.setting("rope.scaling.factor", file.setting("rope.scale_linear", 1.0))
    if stretch not in (0.0, 1.0) or file.setting("rope.dimension_count", head_size) != head_size:
        raise ModelError(f"this model's rotary scaling is not trained; {_INSTEAD}")
    return {
        "num_hidden_layers": file.setting("block_count"),
        "hidden_size": width,
        "intermediate_size": file.setting("feed_forward_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": file.setting("attention.head_count_kv", heads),
        "head_dim": head_size,
        "vocab_size": file.shapes["token_embd.weight"][0],
        "rms_norm_eps": file.setting("attention.layer_norm_rms_epsilon"),
        "rope_theta": file.setting("rope.freq_base", 1e4),
    }
