import itertools

import pytest
from tiny_models import FAMILIES, quiet, save_model

from swarmd.models.jobs import LocalModel, Subject
from swarmd.models.pull import pull
from swarmd.models.worker import Worker
from swarmd.schema.suite import Scoring


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMD_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_model(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWARMD_MODELS", str(tmp_path_factory.mktemp("tiny-store")))
        return pull(str(folder), quant="F16", report=quiet)


@pytest.fixture
def tiny_subject(tiny_model):
    return Subject(
        LocalModel(tiny_model.path, tiny_model.sha256),
        "answer yes or no.",
        Scoring("choice"),
        ["no", "yes"],
    )


@pytest.fixture
def converted(tmp_path):
    """Makes a tiny model. Returns it in transformers, in llama.cpp, and as a GGUF's path."""
    from swarmd.models.conversion import convert
    from swarmd.models.engine import Model

    numbers, loaded = itertools.count(), []

    def make(**options):
        folder = tmp_path / f"model{next(numbers)}"
        network = save_model(folder, **options)
        convert(folder, folder / "model.gguf", quiet)
        loaded.append(Model(str(folder / "model.gguf")))
        return network, loaded[-1], str(folder / "model.gguf")

    yield make
    for model in loaded:
        model.close()


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    """For each family, a tiny model in transformers, in llama.cpp, and as a job names it."""
    from swarmd.models.conversion import convert
    from swarmd.models.engine import Model
    from swarmd.models.store import file_sha256

    made = {}
    for family, options in FAMILIES.items():
        path = tmp_path_factory.mktemp(family) / "model.gguf"
        network = save_model(path.parent, family=family, **options)
        convert(path.parent, path, quiet)
        made[family] = (network, Model(str(path)), LocalModel(str(path), file_sha256(path)))
    return made


@pytest.fixture(scope="session")
def small_weights(tmp_path_factory):
    """SmolLM2 as its makers published it, for transformers to be the reference."""
    from huggingface_hub import snapshot_download

    return snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["*.json", "model.safetensors"],
        local_dir=tmp_path_factory.mktemp("small-weights"),
    )


@pytest.fixture(scope="module")
def model_worker():
    with Worker() as worker:
        yield worker
