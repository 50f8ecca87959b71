"""Read the LoRA that PEFT saved in a folder, as PEFT would apply it. Needs no torch."""

import math
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from swarmd.models.adapter_file import OTHER_MODEL, Update, Updates, pair_up
from swarmd.models.blueprint import Blueprint
from swarmd.models.gguf_file import GgufFile
from swarmd.models.layout import ARCHITECTURES, PROJECTIONS
from swarmd.models.safetensors_file import read_tensors, values
from swarmd.schema.errors import ModelError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_Value = TypeVar("_Value")

_TENSOR = re.compile(
    r"(?:base_model\.model\.)?(?P<module>(?:model\.)?layers\.(?P<layer>\d+)\.(?P<part>\w+\.\w+))"
    r"\.lora_(?P<half>[AB])\.weight"
)
_MERGE = "merge it into its model with PEFT's merge_and_unload(), and pull that as a model"
# Settings under which PEFT computes something other than `W x + scale * B A x`.
_NOT_PLAIN = {
    "use_dora": "is DoRA",
    "modules_to_save": "replaces whole modules",
    "trainable_token_indices": "has trained embeddings",
    "lora_bias": "has trained biases",
    "layer_replication": "repeats layers",
    "target_parameters": "adapts bare parameters",
    "alora_invocation_tokens": "is an activated LoRA",
    "use_qalora": "is QA-LoRA",
    "use_bdlora": "is block-diagonal",
    "arrow_config": "routes among adapters",
    "kasa_config": "is KaSA",
}
# Any other start, such as PiSSA's, also changes the model's own weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")


class PeftConfig(msgspec.Struct):
    r: int = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    base_model_name_or_path: str | None = None
    auto_mapping: dict[str, str] | None = None

    def scale(self, module: str, rank: int) -> float:
        if rank != (declared := _for_module(self.rank_pattern, module, self.r)):
            raise ModelError(
                f"{module} has rank {rank}, but {CONFIG} says {declared}; save the adapter again"
            )
        alpha = _for_module(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)

    def covers_every_layer(self) -> bool:
        named = isinstance(self.target_modules, list) and not re.search(
            r"\d", "".join(self.target_modules)
        )
        return named and self.layers_to_transform is None and not self.exclude_modules


def read_peft(folder: Path, model: GgufFile) -> tuple[Updates, PeftConfig]:
    config = _read_config(folder / CONFIG)
    if model.architecture not in ARCHITECTURES.values():
        raise ModelError(
            f"PEFT folders are not converted for the {model.architecture} architecture; make a "
            "GGUF adapter with llama.cpp's convert_lora_to_gguf.py"
        )
    made_for = (config.auto_mapping or {}).get("base_model_class", "")
    family = re.sub(r"(For[A-Z]\w*|Model)$", "", made_for).lower()
    if family and ARCHITECTURES.get(family) != model.architecture:
        raise ModelError(
            f"it is for {made_for}, and the model's architecture is {model.architecture}; "
            + OTHER_MODEL
        )
    if not (folder / WEIGHTS).is_file():
        if (folder / "adapter_model.bin").exists():
            raise ModelError(
                "adapter_model.bin is a pickle, which can run code when read; save the adapter "
                "again with safe_serialization=True"
            )
        raise ModelError(f"it has no {WEIGHTS}; give the folder that save_pretrained() wrote")

    tensors, modules, layers = {}, {}, 0
    for name, tensor in read_tensors(folder / WEIGHTS).items():
        found = _TENSOR.fullmatch(name)
        if not found or found["part"] not in PROJECTIONS:
            raise ModelError(
                f"it holds {name}, and only LoRA on the layers' seven projections is taken; if "
                f"it is for this model, {_MERGE}"
            )
        weight = f"blk.{found['layer']}.{PROJECTIONS[found['part']]}.weight"
        tensors[f"{weight}.lora_{found['half'].lower()}"] = values(name, tensor)
        modules[weight], layers = found["module"], max(layers, int(found["layer"]) + 1)
    layout = Blueprint(model).layout
    if layers > layout.layers or (0 < layers < layout.layers and config.covers_every_layer()):
        raise ModelError(
            f"its layer count is {layers}, and the model's is {layout.layers}; {OTHER_MODEL}"
        )
    return {
        # B's rows are the weight's rows, so they take the same rotary order.
        name: Update(a, layout.to_gguf(name, b) * config.scale(modules[name], len(a)))
        for name, (a, b) in pair_up(tensors, model).items()
    }, config


def _read_config(path: Path) -> PeftConfig:
    try:
        settings = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        config = msgspec.convert(settings, PeftConfig)
        for pattern in (*(config.rank_pattern or ()), *(config.alpha_pattern or ())):
            re.compile(pattern)
    except FileNotFoundError:
        raise ModelError(
            f"it has no {CONFIG}; give the folder that save_pretrained() wrote, or a GGUF adapter"
        ) from None
    except (msgspec.MsgspecError, UnicodeDecodeError, re.error) as error:
        raise ModelError(f"its {CONFIG} cannot be used ({error}); save it again") from None
    if (kind := settings.get("peft_type")) != "LORA":
        raise ModelError(f"its peft_type is {kind}, and only LORA is taken; {_MERGE}")
    for key, what in _NOT_PLAIN.items():
        if settings.get(key):
            raise ModelError(f"it {what} ({key}), which a GGUF adapter cannot express; {_MERGE}")
    if (bias := settings.get("bias", "none")) != "none":
        raise ModelError(f"it has trained biases (bias={bias}); {_MERGE}")
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise ModelError(
            f"it may need model weights changed by init_lora_weights={start}; {_MERGE}"
        )
    return config


def _for_module(patterns: dict[str, _Value] | None, module: str, default: _Value) -> _Value:
    """As in PEFT, the first pattern that matches the end of the module's dotted name counts."""
    matches = (v for p, v in (patterns or {}).items() if re.fullmatch(rf"(.*\.)?({p})", module))
    return next(matches, default)
