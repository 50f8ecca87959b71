"""Bring a model into the store, from Hugging Face or a path."""

import os
import re
import shutil
from pathlib import Path

from swarmd.models import extras, store
from swarmd.models.jobs import PreparationJob, Progress, Report
from swarmd.models.store import Origin, StoredModel
from swarmd.models.worker import Worker
from swarmd.schema.errors import Misuse, ModelError

CONVERSION_QUANTS = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0", "BF16", "F16")
"""The first is the default: it is nearly lossless, and K-quants run slowly on narrow models."""

BEST = ":best"
"""After a source, asks for the best precision available, as a base to train on. It stays in the
stored name, so the plain name goes on meaning the model that serves."""

_PRECISE_QUANTS = ("BF16", "F16", "F32", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S")
_PREFERRED_QUANTS = ("Q5_K_M", "Q4_K_M", "Q6_K", "Q8_0", "Q5_K_S", "Q4_K_S", "Q4_0", "BF16", "F16")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", re.ASCII | re.IGNORECASE)
_HUB_PAGE = re.compile(r"^(?:https://)?(?:huggingface\.co|hf\.co)/|/(?:blob|resolve)/main(?=/)")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
_CONVERSION_INPUT = re.compile(
    r"model[^/]*\.safetensors|(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja"
)


def pull(source: str, *, quant: str | None = None, report: Report) -> StoredModel:
    extras.require("inference")
    quant = quant.upper() if quant else None
    if source.endswith(BEST):
        if quant:
            raise Misuse(f"{BEST} chooses the type itself; leave out it or --quant")
        quant = BEST
    place = source.removesuffix(BEST)
    try:
        if is_local(source):
            return _pull_path(Path(place).expanduser(), quant, report)
        return _pull_hub(place, quant, report)
    except ModelError as error:
        raise ModelError(f"cannot pull {source}: {error}") from None
    except OSError as error:
        raise ModelError(
            f"cannot pull {source}: {error}; check that it can be read and that "
            f"{store.folder()} is writable and has room (SWARMD_MODELS moves it)"
        ) from None


def is_local(source: str) -> bool:
    """As against a name on Hugging Face."""
    return os.path.exists(os.path.expanduser(source.removesuffix(BEST)))  # noqa: PTH110, PTH111


def is_hub_name(source: str) -> bool:
    return not is_local(source) and bool(_HUB_ID.fullmatch(_hub_name(source.removesuffix(BEST))))


def _hub_name(source: str) -> str:
    return _HUB_PAGE.sub("", source).rstrip("/")


def _pull_path(path: Path, quant: str | None, report: Report) -> StoredModel:
    if path.is_dir():
        folder, names = path, [file.name for file in path.iterdir() if file.is_file()]
        wanted = _choose_files(names, quant)
    elif path.is_file() and path.suffix != ".safetensors":
        folder, wanted = path.parent, [_named_file(path.name, quant)]
    else:
        raise ModelError("it is not a GGUF file; name one, or a safetensors model's whole folder")
    stats = [(folder / name).stat() for name in wanted]
    stamp = " ".join(f"{stat.st_size}@{stat.st_mtime_ns}" for stat in stats)
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a symlink keeps its own name)
    origin = _origin(str(path.resolve()), name, quant, stamp)
    if known := store.reuse(origin):
        return known
    with store.staging() as scratch:
        model = scratch / "model.gguf"
        if len(wanted) > 1:
            return _admit(_conversion(folder, model, quant), origin, report)
        report(Progress("copying", 0, 1))
        shutil.copyfile(folder / wanted[0], model)
        report(Progress("copying", 1, 1))
        return _admit(PreparationJob(str(model)), origin, report)


def _pull_hub(source: str, quant: str | None, report: Report) -> StoredModel:
    name = _hub_name(source)
    parsed = _HUB_ID.fullmatch(name)
    if not parsed or parsed[1].lower().endswith(".gguf"):
        raise ModelError(
            "there is no such file or folder; give a path, or a Hugging Face id such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct or OWNER/REPO/FILE.gguf"
        )
    origin = _origin(name, name, quant)
    if known := store.reuse(origin):
        return known

    from swarmd.models.conversion import check_convertible
    from swarmd.models.hub import Repository

    repository = Repository(parsed[1])
    wanted = (
        [_named_file(parsed[2], quant)] if parsed[2] else _choose_files(repository.files, quant)
    )
    with store.staging() as scratch:
        model, downloads = scratch / "model.gguf", scratch / "downloads"
        if len(wanted) > 1:
            repository.download(["config.json"], downloads, report)
            check_convertible(downloads)
            repository.download([n for n in wanted if n != "config.json"], downloads, report)
            return _admit(_conversion(downloads, model, quant), origin, report)
        repository.download(wanted, downloads, report)
        (downloads / wanted[0]).replace(model)
        return _admit(PreparationJob(str(model)), origin, report)


def _origin(source: str, name: str, quant: str | None, stamp: str = "") -> Origin:
    suffix = BEST if quant == BEST else ""
    return Origin(source + suffix, name + suffix, quant, stamp)


def _conversion(weights: Path, model: Path, quant: str | None) -> PreparationJob:
    if quant == BEST:
        from swarmd.models.conversion import unquantised_type

        quant = unquantised_type(weights)
    return PreparationJob(str(model), str(weights), quant or CONVERSION_QUANTS[0])


def _admit(job: PreparationJob, origin: Origin, report: Report) -> StoredModel:
    with Worker() as worker:
        worker.prepare(job, report)
    return store.add(Path(job.path), origin)


def _named_file(name: str, quant: str | None) -> str:
    if quant and quant != BEST and not _has_quant(name, quant):
        raise Misuse(f"{name} is a GGUF already and is taken as it is; leave out --quant")
    return name


def _choose_files(names: list[str], quant: str | None) -> list[str]:
    """One GGUF, or the several files that a conversion reads."""
    ggufs = sorted(n for n in names if n.lower().endswith(".gguf") and "mmproj" not in n.lower())
    whole = [name for name in ggufs if not _SHARD.search(name)]
    inputs = sorted(filter(_CONVERSION_INPUT.fullmatch, names))
    convertible = "config.json" in inputs and any(n.endswith(".safetensors") for n in inputs)
    preferred: tuple[str, ...] = (quant,) if quant else _PREFERRED_QUANTS
    if quant == BEST:
        if convertible:
            return inputs
        preferred, quant = (*_PRECISE_QUANTS, *_PREFERRED_QUANTS), None
    for wanted in preferred:
        if matches := [name for name in whole if _has_quant(name, wanted)]:
            return [min(matches, key=len)]
    if len(whole) == 1 and not quant:
        return whole
    if convertible:
        if quant and quant not in CONVERSION_QUANTS:
            raise Misuse(f"cannot convert to {quant}; use one of {', '.join(CONVERSION_QUANTS)}")
        return inputs
    if whole:
        raise ModelError(f"it has no {quant or 'usual'} file; name one of {', '.join(whole)}")
    if ggufs:
        raise ModelError(
            "its GGUFs are split into parts; join one with `llama-gguf-split --merge` and pull that"
        )
    raise ModelError(
        "it holds neither a GGUF nor config.json with safetensors weights; pull a GGUF of the model"
    )


def _has_quant(name: str, quant: str) -> bool:
    return bool(re.search(rf"(?<![A-Z0-9]){re.escape(quant)}(?![A-Z0-9_])", name.upper()))
