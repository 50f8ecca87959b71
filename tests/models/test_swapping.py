"""One loaded model serves agent after agent, and none leaves a trace on the next."""

import os
import random
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from tiny_models import CORPUS, quiet, save_model

from swarmd.models.jobs import EvaluationJob, LocalModel, Note
from swarmd.models.pull import pull
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task

pytestmark = pytest.mark.models

WORDS = CORPUS[0].split() * 9
TASKS = [Task(" ".join(WORDS[n % 11 : n % 11 + 1 + n]), "yes") for n in range(40)]


def with_adapter(subject, path, seed, rank=4, spread=0.1):
    import gguf
    import numpy as np

    writer, values = gguf.GGUFWriter(path, "llama"), np.random.default_rng(seed)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for half, shape in {"a": (rank, 64), "b": (128, rank)}.items():
        tensor = values.normal(0, spread, shape).astype(np.float32)
        writer.add_tensor(f"blk.0.ffn_up.weight.lora_{half}", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return replace(subject, adapter_path=str(path))


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Outside a worker, more would spin while they wait for a busy core."""
    monkeypatch.setenv("SWARMD_THREADS", "1")


@pytest.fixture
def fresh(tiny_model):
    """Loads the tiny model anew, and returns what evaluates on it."""
    from swarmd.models.engine import Model
    from swarmd.models.evaluation import evaluate

    models = []

    def load():
        models.append(model := Model(tiny_model.path))
        return lambda *job, report=quiet: replace(
            evaluate(model, EvaluationJob(*job), report), seconds=0
        )

    yield load
    for model in models:
        model.close()


def test_an_evaluation_is_the_same_whatever_ran_before(fresh, tiny_subject, tmp_path):
    a, b = (with_adapter(tiny_subject, tmp_path / f"{seed}.gguf", seed) for seed in (1, 2))
    jobs = [
        (tiny_subject, TASKS),
        (a, TASKS),
        (b, TASKS),
        (a, TASKS[:3]),
        (replace(a, prompt="guess " * 300), TASKS[:5]),
        (replace(b, scoring=Scoring("contains", max_tokens=6)), TASKS),
    ]
    alone = [fresh()(*job) for job in jobs]
    assert len({result.entropy for result in alone}) == len(jobs)
    evaluate, broken = fresh(), with_adapter(a, tmp_path / "nan.gguf", 3, spread=float("nan"))
    for index in [1, 2, 1, *random.Random(0).choices(range(len(jobs)), k=24)]:
        assert evaluate(*jobs[index]) == alone[index]
        if index == 3:
            with pytest.raises(ModelError, match="not a number"):
                evaluate(broken, TASKS)


def test_an_adapter_is_known_by_its_content_and_announced(fresh, tiny_subject, tmp_path):
    evaluate, news, path = fresh(), [], tmp_path / "adapter.gguf"
    first = evaluate(with_adapter(tiny_subject, path, 1), TASKS[:2], report=news.append)
    assert first.adapter_applied and not evaluate(tiny_subject, TASKS[:2]).adapter_applied
    events = [note.event for note in news if isinstance(note, Note)]
    assert events == ["llama_constructor_with_adapter", "gguf_inference_ok"]
    assert evaluate(with_adapter(tiny_subject, path, 2), TASKS[:2]).entropy != first.entropy
    with pytest.raises(ModelError, match="changes nothing"):
        evaluate(with_adapter(tiny_subject, path, 1, spread=0), TASKS[:2])


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_memory_is_flat_over_500_swaps(fresh, tiny_subject, tmp_path):
    evaluate, resident = fresh(), []
    for swap in range(600):
        # Each adapter is new and takes 200 kB, so keeping them all would take 100 MB.
        evaluate(with_adapter(tiny_subject, tmp_path / "a.gguf", swap, rank=256), TASKS[:1])
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]))
    growth_pages = min(resident[-20:]) - max(resident[80:100])
    assert growth_pages * os.sysconf("SC_PAGE_SIZE") < 10e6


def test_a_widened_model_is_made_once_checked_and_close(empty_store, tmp_path, monkeypatch):
    from swarmd.models import engine, widening

    monkeypatch.setattr(widening, "is_faster_here", lambda: True)
    save_model(tmp_path / "weights")
    stored = pull(str(tmp_path / "weights"), report=quiet)

    def load():
        news = []
        with closing(widening.load(LocalModel(stored.path, stored.sha256), news.append)) as model:
            assert "widened" in model.engine
            return bool(news), model.next_logits(range(5, 40)).tolist()

    made, logits = load()
    assert made and load() == (False, logits)
    (copy,) = (empty_store / "widened").glob("*.gguf")
    copy.write_bytes(copy.read_bytes()[:-3] + b"rot")
    assert load() == (True, logits)
    with closing(engine.Model(stored.path)) as narrow:
        assert narrow.next_logits(range(5, 40)).tolist() == pytest.approx(logits, abs=0.1)
