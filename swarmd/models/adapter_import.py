"""Take a user's own adapter, a PEFT folder or a GGUF, once it is seen to fit the model."""

import shutil
from pathlib import Path

import numpy as np

from swarmd.models import peft_folder
from swarmd.models.adapter_file import highest_rank, read_adapter, write_adapter
from swarmd.models.engine import Model
from swarmd.models.gguf_file import GgufFile
from swarmd.models.jobs import AdapterFacts, AdapterJob, Progress, Report
from swarmd.schema import limits
from swarmd.schema.errors import ModelError

_PROBE = "Does the adapter change this sentence? Answer yes or no."
# Rounding moves logits by less, even where an adapter of zeros makes llama.cpp take another path.
_LEAST_LOGIT_CHANGE = 1e-5


def import_adapter(model: Model, job: AdapterJob, report: Report) -> AdapterFacts:
    report(Progress("checking the adapter", 0, 1))
    draft = Path(f"{job.output_path}.draft")
    try:
        facts = _import(model, GgufFile(job.model.path), Path(job.source), draft)
        draft.replace(job.output_path)
    except ModelError as error:
        raise ModelError(f"cannot use the adapter {job.source}: {error}") from None
    except OSError as error:
        raise ModelError(
            f"cannot use the adapter {job.source}: {error}; check the path and free disk space"
        ) from None
    finally:
        draft.unlink(missing_ok=True)
    return facts


def _import(model: Model, base: GgufFile, source: Path, target: Path) -> AdapterFacts:
    if source.is_file() and source.name in (
        peft_folder.CONFIG, peft_folder.WEIGHTS, "adapter_model.bin"
    ):  # fmt: skip
        source = source.parent
    made_for = None
    if source.is_dir():
        _require_size(source / peft_folder.WEIGHTS)
        updates, config = peft_folder.read_peft(source, base)
        made_for = config.base_model_name_or_path
        write_adapter(target, base.architecture, updates)
        _require_size(target)
    elif source.is_file():
        _require_size(source)
        shutil.copyfile(source, target)
        updates = read_adapter(str(target), base)
    else:
        raise ModelError("there is no such file or folder; give a PEFT folder or a GGUF adapter")

    probe = model.tokenise(_PROBE)
    change = float(np.abs(model.next_logits(probe, str(target)) - model.next_logits(probe)).max())
    if change < _LEAST_LOGIT_CHANGE:
        raise ModelError("it changes no logits; it was probably saved before it was trained")
    layers = len({name.split(".")[1] for name in updates})
    return AdapterFacts(
        highest_rank(updates),
        2 * len(updates),
        change,
        layers,
        base.setting("block_count"),
        made_for,
    )


def _require_size(path: Path) -> None:
    if path.exists() and (size := path.stat().st_size) > limits.MAX_ADAPTER_BYTES:
        raise ModelError(
            f"it has {size} bytes, and the limit is {limits.MAX_ADAPTER_BYTES}; use a lower rank"
        )
