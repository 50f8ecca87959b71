from pathlib import Path
from statistics import fmean

import pytest
from msgspec.structs import replace
from tiny_models import quiet

from swarmd.models.jobs import EvaluationJob, LocalModel, TrainingJob
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task, split

pytestmark = pytest.mark.models

ANSWERS = ["the quick", "the lazy"]
PARTS = split(
    Task(f"{number} {animal}", answer)
    for number in range(80)
    for animal, answer in zip(("fox", "dog"), ANSWERS, strict=True)
)


@pytest.fixture
def job(tiny_subject, tmp_path):
    output = str(tmp_path / "adapter.gguf")
    subject = replace(tiny_subject, choices=ANSWERS)
    return TrainingJob(
        subject, subject.model, PARTS.train, PARTS.held_out, 1, 8, 16, 1e-2, 5, 8, output
    )


def test_packed_examples_give_the_logits_of_each_alone(converted):
    import torch

    from swarmd.models.packing import Example, answer_logits

    network, _, _ = converted()
    examples = [Example([9, 8, 7, 6], [5]), Example([9, 8, 7], [4, 5, 6]), Example([9, 8, 5], [7])]
    alone = [network(torch.tensor([q + a])).logits[0, len(q) - 1 : -1] for q, a, _ in examples]
    torch.testing.assert_close(answer_logits(network, examples), torch.cat(alone))


@pytest.mark.parametrize("scorer", ["choice", "exact"])
def test_training_gains_and_the_next_builds_on_it(model_worker, job, tmp_path, scorer):
    job = replace(job, subject=replace(job.subject, scorer=scorer))
    progress = []
    first = model_worker.train(job, progress.append)
    assert fmean(first.before) < 0.75 < 0.9 < fmean(first.after)
    losses = [step.loss for step in progress if step.loss is not None]
    assert len(losses) == 5 * -(-len(job.train) // 8)

    adapted = replace(job.subject, adapter_path=job.output_path)
    served = model_worker.evaluate(EvaluationJob(adapted, job.held_out), quiet)
    assert served.adapter_applied and served.correct == first.after

    output = str(tmp_path / "second.gguf")
    nudge = replace(job, subject=adapted, learning_rate=1e-6, epochs=1, output_path=output)
    second = model_worker.train(nudge, quiet)
    assert second.before == second.after == first.after


def test_the_seed_decides_the_adapter(model_worker, job):
    def adapter(seed):
        model_worker.train(replace(job, seed=seed, train=job.train[:16], epochs=1), quiet)
        return Path(job.output_path).read_bytes()

    assert adapter(1) == adapter(1) != adapter(2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_long_tasks_train_in_either_precision(tiny_model, job, dtype):
    import torch

    from swarmd.models.adapters import Adapter
    from swarmd.models.network import load_network
    from swarmd.models.packing import Example
    from swarmd.models.training import fit

    network, layout = load_network(tiny_model.path, getattr(torch, dtype))
    adapter = Adapter(network, layout, 8, 16, None)
    examples = [Example([token] * 1100, [token + 1]) for token in (10, 20)]
    progress = []
    last = fit(network, adapter.parameters(), examples, job, progress.append)
    assert last < progress[1].loss - 1
    assert {weight.dtype for weight in adapter.parameters()} == {torch.float32}


def test_a_failed_training_writes_no_adapter(model_worker, job, tmp_path):
    with pytest.raises(ModelError, match=r"diverged|not a number"):
        model_worker.train(replace(job, learning_rate=1e30), quiet)
    assert not list(tmp_path.glob("adapter*"))


def test_another_architecture_is_refused_before_training(model_worker, job, tmp_path):
    from swarmd.models.store import file_sha256

    # The two share their tensors, and names of one length keep the file's offsets.
    path = tmp_path / "qwen2.gguf"
    path.write_bytes(Path(job.subject.model.path).read_bytes().replace(b"llama", b"qwen2"))
    subject = replace(job.subject, model=LocalModel(str(path), file_sha256(path)))
    model_worker.evaluate(EvaluationJob(subject, job.held_out), quiet)
    progress = []
    with pytest.raises(ModelError, match="qwen2 architecture is not trained"):
        model_worker.train(replace(job, subject=subject, base=subject.model), progress.append)
    assert "training" not in {step.stage for step in progress}
