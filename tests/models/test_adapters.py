from pathlib import Path

import pytest
from msgspec.structs import replace
from tiny_models import quiet

from swarmd.models.jobs import EvaluationJob
from swarmd.models.pull import pull
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

pytestmark = pytest.mark.models

TASKS = [Task("the quick fox", "yes"), Task("the lazy dog", "no")]


def random_adapter(network, layout, spread=0.02):
    import torch

    from swarmd.models.adapters import Adapter

    torch.manual_seed(0)
    adapter = Adapter(network, layout, rank=8, alpha=16, start=None)
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn_like(weight) * spread
    return adapter


def write_adapter(model_path, path, spread=0.02):
    import torch

    from swarmd.models.network import load_network

    network, layout = load_network(model_path, torch.float32)
    random_adapter(network, layout, spread).write(path)
    return network


def test_a_gguf_adapters_logits_match_pefts(small_weights, empty_store, tmp_path, monkeypatch):
    import torch
    from transformers import LlamaForCausalLM

    from swarmd.models.chat import Chat
    from swarmd.models.engine import Model
    from swarmd.models.layout import Layout

    model = Model(pull(small_weights, quant="F16", report=quiet).path)
    network = LlamaForCausalLM.from_pretrained(small_weights, dtype=torch.float32)
    adapter = random_adapter(network, Layout(layers=30, head_size=64))
    tokens = Chat(model, "Classify the commit.").question("fix a crash in the parser", 0)
    expected = network(torch.tensor([tokens])).logits[0, -1].detach().numpy()

    def worst_difference():
        adapter.write(tmp_path / "adapter.gguf")
        return abs(model.next_logits(tokens, str(tmp_path / "adapter.gguf")) - expected).max()

    right = worst_difference()
    monkeypatch.setattr(Layout, "to_gguf", lambda self, name, rows: rows)
    unpermuted = worst_difference()
    model.close()
    print(f"worst logit difference: {right:.4f}; without the q/k permutation: {unpermuted:.4f}")
    assert right < 0.05
    assert unpermuted > 0.2


@pytest.mark.parametrize(("rank", "alpha"), [(8, 16), (4, 4), (16, 8)])
def test_a_continued_adapter_starts_where_the_last_ended(tiny_model, tmp_path, rank, alpha):
    import torch

    from swarmd.models.adapters import Adapter
    from swarmd.models.network import load_network

    earlier = write_adapter(tiny_model.path, tmp_path / "earlier.gguf", spread=0.1)
    network, layout = load_network(tiny_model.path, torch.float32)
    Adapter(network, layout, rank, alpha, start=str(tmp_path / "earlier.gguf"))
    tokens = torch.arange(5, 40)[None]
    torch.testing.assert_close(network(tokens).logits, earlier(tokens).logits, atol=0.01, rtol=0)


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
