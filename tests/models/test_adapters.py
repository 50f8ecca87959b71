import copy
from pathlib import Path

import pytest
from msgspec.structs import replace
from tiny_models import FAMILIES, last_logits, quiet, random_adapter, rebuild, write_adapter

from swarmd.models.jobs import EvaluationJob
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

pytestmark = pytest.mark.models

TASKS = [Task("the quick fox", "yes"), Task("the lazy dog", "no")]
TOKENS = list(range(5, 60))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_adapters_logits_match_pefts(families, family, tmp_path, monkeypatch):
    from swarmd.models.layout import Layout

    original, model, stored = families[family]
    adapted, layout = copy.deepcopy(original), rebuild(stored.path)[1]
    adapter = random_adapter(adapted, layout, spread=0.1)
    expected, path = last_logits(adapted, TOKENS), tmp_path / "adapter.gguf"

    def worst_difference():
        adapter.write(path)
        return abs(model.next_logits(TOKENS, str(path)) - expected).max()

    assert worst_difference() < 0.02
    other = layout._replace(architecture="qwen2" if family == "llama" else "llama")
    monkeypatch.setattr(Layout, "reorders", staticmethod(other.reorders))
    assert worst_difference() > 0.2


@pytest.mark.parametrize(("rank", "alpha"), [(8, 16), (4, 4), (16, 8)])
def test_a_continued_adapter_starts_where_the_last_ended(tiny_model, tmp_path, rank, alpha):
    from swarmd.models.adapter_file import read_adapter
    from swarmd.models.adapters import Adapter
    from swarmd.models.gguf_file import GgufFile

    earlier = write_adapter(tiny_model.path, tmp_path / "earlier.gguf", spread=0.1)
    network, layout = rebuild(tiny_model.path)
    updates = read_adapter(str(tmp_path / "earlier.gguf"), GgufFile(tiny_model.path))
    Adapter(network, layout, rank, alpha, updates)
    assert last_logits(network, TOKENS) == pytest.approx(last_logits(earlier, TOKENS), abs=0.01)


def test_an_adapter_applies_only_to_its_own_evaluation(model_worker, tiny_subject, tmp_path):
    write_adapter(tiny_subject.model.path, tmp_path / "a.gguf")
    adapted = replace(tiny_subject, adapter_path=str(tmp_path / "a.gguf"))
    plain, applied, again = (
        model_worker.evaluate(EvaluationJob(subject, TASKS), quiet)
        for subject in (tiny_subject, adapted, tiny_subject)
    )
    assert applied.adapter_applied and not again.adapter_applied
    assert plain.entropy == again.entropy != applied.entropy


@pytest.mark.parametrize(
    ("spread", "damage", "cause"),
    [
        (0.0, bytes, "changes nothing"),
        (float("nan"), bytes, "not a number"),
        (0.02, lambda data: data[: len(data) // 2], "does not load"),
        (0.02, lambda data: b"junk" + data, "does not load"),
        (0.02, lambda data: data.replace(b"blk.1.", b"blk.7."), "wrong base model"),
    ],
    ids=["no-effect", "nan", "cut", "not-gguf", "other-model"],
)
def test_a_bad_adapter_is_an_error(model_worker, tiny_subject, tmp_path, spread, damage, cause):
    path = Path(tmp_path, "bad.gguf")
    write_adapter(tiny_subject.model.path, path, spread)
    path.write_bytes(damage(path.read_bytes()))
    job = EvaluationJob(replace(tiny_subject, adapter_path=str(path)), TASKS)
    with pytest.raises(ModelError, match=cause):
        model_worker.evaluate(job, quiet)
