import random
from decimal import Decimal
from pathlib import Path
from statistics import fmean

import pytest
from msgspec.structs import replace
from tiny_models import quiet, write_adapter

from swarmd.models.jobs import EvaluationJob, LocalModel, Note, Progress, TrainingJob
from swarmd.models.store import file_sha256
from swarmd.registry.significance import changed, is_gain
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task, split

pytestmark = pytest.mark.models

ANSWERS = ["the quick", "the lazy"]


def parts_about(*words):
    return split(
        Task(f"{number} {word}", answer)
        for number in range(80)
        for word, answer in zip(words, ANSWERS, strict=True)
    )


PARTS = parts_about("fox", "dog")


@pytest.fixture
def job(tiny_subject, tmp_path):
    output = str(tmp_path / "adapter.gguf")
    subject = replace(tiny_subject, choices=ANSWERS)
    return TrainingJob(
        subject, subject.model, PARTS.train, PARTS.held_out, 1, 8, 16, 1e-2, 5, 8, output
    )


@pytest.fixture
def short_job(job):
    return replace(job, train=job.train[:40], held_out=job.held_out[:2], epochs=1)


def run(job, report=quiet, step="train"):
    from swarmd.models import training
    from swarmd.models.engine import Model

    model = Model(job.subject.model.path)
    try:
        return getattr(training, step)(model, job, report)
    finally:
        model.close()


def adapter_of(job, report=quiet):
    run(job, report)
    return Path(job.output_path).read_bytes()


def local(path):
    return LocalModel(str(path), file_sha256(Path(path)))


def on(job, model):
    return replace(job, subject=replace(job.subject, model=model), base=model)


def gained(result):
    return is_gain(*changed(result.before, result.after), Decimal("0.05"))


def test_a_worker_trains_and_the_adapter_serves_as_scored(model_worker, job):
    job = replace(job, subject=replace(job.subject, scoring=Scoring("exact")))
    news = []
    result = model_worker.train(job, news.append)
    assert fmean(result.before) < 0.75 < 0.9 < fmean(result.after)
    losses = [step.loss for step in news if isinstance(step, Progress) and step.loss is not None]
    assert len(losses) == 5 * -(-len(job.train) // 8)
    adapted = replace(job.subject, adapter_path=job.output_path)
    served = model_worker.evaluate(EvaluationJob(adapted, job.held_out), quiet)
    assert served.adapter_applied and served.correct == result.after


@pytest.mark.parametrize(
    ("family", "method"), [("llama", "qlora"), ("qwen2", "lora"), ("qwen3", "qlora")]
)
def test_each_family_and_method_gains(families, job, family, method):
    result = run(replace(on(job, families[family][2]), method=method))
    assert gained(result) and fmean(result.after) > 0.9


def test_shuffled_labels_give_no_gain(job):
    targets = random.Random(0).sample([task.target for task in job.train], len(job.train))
    shuffled = [Task(task.input, target) for task, target in zip(job.train, targets, strict=True)]
    assert gained(run(job))
    assert not gained(run(replace(job, train=shuffled)))


def test_a_second_round_starts_from_the_first_adapter(job, tmp_path):
    first = run(job)
    adapted = replace(job.subject, adapter_path=job.output_path)
    second = replace(job, learning_rate=1e-3, output_path=str(tmp_path / "second.gguf"))

    too_short = replace(second, train=job.train[:8], epochs=1)
    alone, built = run(too_short), run(replace(too_short, subject=adapted))
    assert built.before == first.after
    assert fmean(alone.after) < 0.75 < 0.9 < fmean(built.after)

    later = parts_about("miles", "home")
    grown = replace(second, train=job.train + later.train, held_out=job.held_out + later.held_out)
    result = run(replace(grown, subject=adapted, epochs=3))
    assert gained(result) and fmean(result.after) > 0.9


def test_the_seed_decides_the_adapter(short_job):
    assert adapter_of(short_job) == adapter_of(short_job) != adapter_of(replace(short_job, seed=2))


def test_an_overlong_task_is_counted_and_not_taught(short_job):
    news = []
    longer = replace(short_job, train=[*short_job.train, Task("fox " * 9000, ANSWERS[0])])
    assert adapter_of(longer, news.append) == adapter_of(short_job)
    assert next(note for note in news if isinstance(note, Note)).facts["overlong"] == 1


def test_a_training_base_supplies_the_weights(short_job, converted):
    _, _, other_weights = converted(initializer_range=0.2)
    assert adapter_of(replace(short_job, base=local(other_weights))) != adapter_of(short_job)


class Stopped(Exception):
    pass


@pytest.fixture
def interrupted(short_job, tmp_path, monkeypatch):
    """A job that was stopped after three of its five steps."""
    monkeypatch.setattr("swarmd.models.fitting.CHECKPOINT_EVERY_S", 0)
    job = replace(short_job, checkpoint_path=str(tmp_path / "state" / "checkpoint"))

    def stop(news):
        if isinstance(news, Progress) and (news.stage, news.done) == ("training", 3):
            raise Stopped

    with pytest.raises(Stopped):
        run(job, stop)
    return job


def steps_taken(job):
    news = []
    assert adapter_of(job, news.append) == adapter_of(replace(job, checkpoint_path=None))
    assert not Path(job.checkpoint_path).exists()
    return [step.done for step in news if isinstance(step, Progress) and step.loss is not None]


def test_a_resumed_job_gives_the_uninterrupted_adapter(interrupted):
    assert steps_taken(interrupted) == [4, 5]


def test_a_foreign_or_damaged_checkpoint_is_ignored(interrupted):
    job, path = interrupted, Path(interrupted.checkpoint_path)
    saved = path.read_bytes()
    for other, content in [
        (replace(job, learning_rate=1e-3), saved),
        (replace(job, subject=replace(job.subject, prompt="guess.")), saved),
        (job, saved[: len(saved) // 2]),
        (job, saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:]),
    ]:
        path.write_bytes(content)
        assert steps_taken(other) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("method", "scorer"), [("lora", "choice"), ("qlora", "exact")])
def test_no_tensor_is_made_on_the_default_device(interrupted, tmp_path, method, scorer):
    """A stray tensor on `meta` fails here as one on the CPU would beside a GPU."""
    import torch

    if method == "qlora":
        write_adapter(interrupted.base.path, tmp_path / "earlier.gguf")
    earlier = str(tmp_path / "earlier.gguf") if method == "qlora" else None
    subject = replace(interrupted.subject, scoring=Scoring(scorer), adapter_path=earlier)
    job = replace(interrupted, subject=subject, method=method)
    expected = adapter_of(replace(job, checkpoint_path=None))
    with torch.device("meta"):
        assert adapter_of(job) == expected


def test_a_failed_training_writes_no_adapter(short_job, tmp_path):
    with pytest.raises(ModelError, match=r"diverged|not a number"):
        run(replace(short_job, learning_rate=1e30))
    assert not list(tmp_path.glob("adapter*"))


def refusal(job):
    """Training refuses as the preflight does, before it scores or loads anything."""
    news, reasons = [], []
    for step in ("preflight", "train"):
        with pytest.raises(ModelError) as refused:
            run(job, news.append, step)
        reasons.append(str(refused.value))
    assert {step.stage for step in news} == {"preparing to train"} and reasons[0] == reasons[1]
    return reasons[0]


def test_another_architecture_is_refused(job, tmp_path):
    # The two share their tensors, and names of one length keep the file's offsets.
    path = tmp_path / "other.gguf"
    path.write_bytes(Path(job.base.path).read_bytes().replace(b"llama", b"gemma"))
    assert "gemma architecture is not trained" in refusal(replace(job, base=local(path)))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"family": "qwen2"}, "architecture is qwen2, and the serving model's is llama"),
        ({"num_hidden_layers": 3}, "num_hidden_layers is 3, and the serving model's is 2"),
        ({"rope_theta": 5e5}, "rope_theta is 500000, and the serving model's is 10000"),
        ({"mlp_bias": True}, "blk.0.ffn_down.bias is 64, and the serving model's is absent"),
        ({"style": "llama3"}, "its token 2"),
    ],
)
def test_a_base_that_is_another_network_is_refused(job, converted, options, named):
    assert named in refusal(replace(job, base=local(converted(**options)[2])))


def test_a_damaged_base_or_earlier_adapter_is_refused(job, families, tmp_path):
    assert "corrupt" in refusal(replace(job, base=replace(job.base, sha256="0" * 64)))
    write_adapter(families["qwen2"][2].path, tmp_path / "earlier.gguf")
    subject = replace(job.subject, adapter_path=str(tmp_path / "earlier.gguf"))
    assert "for the qwen2 architecture" in refusal(replace(job, subject=subject))


@pytest.mark.parametrize(
    ("listed", "limit", "used", "cached"),
    [
        ("0::/", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/",
            "memory/memory.limit_in_bytes",
            "memory/memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_job_must_fit_its_control_group(
    short_job, tmp_path, monkeypatch, listed, limit, used, cached
):
    monkeypatch.setenv("SWARMD_DEVICE", "cpu")
    monkeypatch.setattr("swarmd.models.devices._CGROUPS", tmp_path)
    monkeypatch.setattr("swarmd.models.devices._OWN_CGROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(f"{listed}pod/job\n")
    (tmp_path / limit).parent.mkdir(exist_ok=True)
    (tmp_path / used).write_text("3000000000\n")
    (tmp_path / limit).with_name("memory.stat").write_text(f"{cached} 1000000000\n")

    def leave(room):
        (tmp_path / limit).write_text(f"{2_000_000_000 + room}\n")

    from swarmd.models.footprint import Footprint

    estimates, estimate = {}, Footprint.bytes
    monkeypatch.setattr(Footprint, "bytes", lambda f, m: estimates.setdefault(m, estimate(f, m)))
    leave(10_000_000)
    assert "0.01 GB is free; free some" in refusal(short_job)
    leave(estimates["qlora"])
    assert "training.method=qlora" in refusal(short_job)
    run(replace(short_job, method="qlora"), step="preflight")


def test_the_device_follows_the_machine_and_the_environment(monkeypatch):
    import torch

    from swarmd.models.devices import choose_device

    def chosen(setting, gpus, generation=8):
        monkeypatch.setenv("SWARMD_DEVICE", setting)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
        return choose_device()

    assert chosen("", 0).place.type == chosen("CPU", 2).place.type == "cpu"
    assert chosen("", 2) == (torch.device("cuda:0"), torch.bfloat16)
    assert chosen("cuda:1", 2, generation=7) == (torch.device("cuda:1"), torch.float32)
    for setting, cause in {"cuda:2": "sees 2 GPUs", "tpu": "set it to cpu, cuda"}.items():
        with pytest.raises(ModelError, match=cause):
            chosen(setting, 2)
