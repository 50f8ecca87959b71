"""Train a LoRA adapter, and score held-out tasks through llama.cpp before and after."""

import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from msgspec.structs import replace

from swarmd.models.adapter_file import Updates, highest_rank, read_adapter
from swarmd.models.adapters import Adapter
from swarmd.models.blueprint import Blueprint
from swarmd.models.checkpoints import Checkpoint
from swarmd.models.cores import thread_count
from swarmd.models.devices import Device, choose_device
from swarmd.models.engine import Model
from swarmd.models.evaluation import evaluate
from swarmd.models.fitting import draw_batches, fit
from swarmd.models.footprint import Footprint
from swarmd.models.forward import Forward
from swarmd.models.gguf_file import GgufFile
from swarmd.models.jobs import (
    EvaluationJob,
    LocalModel,
    Note,
    Prepared,
    Progress,
    Report,
    Subject,
    Training,
    TrainingJob,
)
from swarmd.models.network import load_network
from swarmd.models.packing import Example
from swarmd.models.residency import release_file, release_heap
from swarmd.models.scorers import lessons
from swarmd.models.store import file_sha256
from swarmd.schema.errors import ModelError


class _Plan(NamedTuple):
    blueprint: Blueprint
    earlier: Updates
    batches: list[list[Example]]
    device: Device
    needed_bytes: int
    overlong: int


def preflight(model: Model, job: TrainingJob, report: Report) -> Prepared:
    """Refuse a job that could not finish, without loading the network."""
    _plan(model, job, report)
    return Prepared()


def train(model: Model, job: TrainingJob, report: Report) -> Training:
    started = time.perf_counter()
    plan = _plan(model, job, report)
    facts: dict[str, str | int | float] = {
        "method": job.method,
        "device": str(plan.device.place),
        "dtype": str(plan.device.dtype).removeprefix("torch."),
        "estimated_mb": round(plan.needed_bytes / 1e6),
        "steps": len(plan.batches),
        "overlong": plan.overlong,
    }
    report(Note("training_plan", facts))

    def score(subject: Subject, stage: str) -> list[bool]:
        return evaluate(model, EvaluationJob(subject, job.held_out), report, stage).correct

    before = score(job.subject, "scoring before training")
    draft = Path(f"{job.output_path}.draft")
    try:
        release_file(_serving(job).path)
        loss = _learn(plan, job, draft, report)
        release_heap()
        after = score(replace(job.subject, adapter_path=str(draft)), "scoring after training")
        draft.replace(job.output_path)
    finally:
        draft.unlink(missing_ok=True)
    if job.checkpoint_path:
        Path(job.checkpoint_path).unlink(missing_ok=True)
    return Training(before, after, loss, time.perf_counter() - started)


def examples_for(model: Model, job: TrainingJob) -> tuple[list[Example], int]:
    """Also how many tasks are left out as too long."""
    found, overlong = lessons(model, job.subject, job.train)
    if not found:
        raise ModelError("no training task has an answer to teach and fits the model; add some")
    return [Example(*lesson) for lesson in found], overlong


def _plan(model: Model, job: TrainingJob, report: Report) -> _Plan:
    report(Progress("preparing to train", 0, 1))
    if not job.train or not job.held_out:
        raise ModelError("the suite's training or held-out part is empty; add more tasks to it")
    device = choose_device()
    blueprint = _base(job)
    earlier = _earlier(job.subject.adapter_path, blueprint)
    examples, overlong = examples_for(model, job)
    batches = draw_batches(examples, job)
    footprint = Footprint(blueprint, max(job.rank, highest_rank(earlier)), batches, device)
    footprint.require_room(job.method)
    return _Plan(blueprint, earlier, batches, device, footprint.bytes(job.method), overlong)


def _serving(job: TrainingJob) -> LocalModel:
    assert isinstance(job.subject.model, LocalModel)
    return job.subject.model


def _base(job: TrainingJob) -> Blueprint:
    serving = _serving(job)
    blueprint = Blueprint(GgufFile(serving.path))
    if job.base.sha256 != serving.sha256:
        path = Path(job.base.path)
        if not path.is_file() or file_sha256(path) != job.base.sha256:
            raise ModelError(
                f"the training base {path} is missing or corrupt; pull it again with "
                "`swarmd model pull`"
            )
        blueprint, served = Blueprint(GgufFile(job.base.path)), blueprint
        blueprint.require_same_network(served)
    blueprint.require_readable()
    return blueprint


def _earlier(path: str | None, blueprint: Blueprint) -> Updates:
    try:
        return read_adapter(path, blueprint.file) if path else {}
    except ModelError as error:
        raise ModelError(
            f"training cannot continue the agent's adapter ({error}); see `swarmd adapter detach`"
        ) from None


def _learn(plan: _Plan, job: TrainingJob, output: Path, report: Report) -> float:
    report(Progress("loading the network", 0, 1))
    torch.set_num_threads(thread_count())
    network = load_network(plan.blueprint, plan.device, job.method)
    torch.manual_seed(job.seed % 2**64)
    adapter = Adapter(network, plan.blueprint.layout, job.rank, job.alpha, plan.earlier)
    checkpoint = None
    if job.checkpoint_path:
        checkpoint = Checkpoint(Path(job.checkpoint_path), _identity(plan, job))
    forward, parameters = Forward(network), adapter.parameters()
    release_heap()
    loss = fit(forward, parameters, plan.batches, job.learning_rate, checkpoint, report)
    adapter.write(output)
    return loss


def _identity(plan: _Plan, job: TrainingJob) -> bytes:
    """All that decides the adapter. Paths are left out: a job may resume on another machine."""
    start = job.subject.adapter_path and file_sha256(Path(job.subject.adapter_path))
    settings = (job.method, job.seed, job.rank, job.alpha, job.learning_rate)
    return msgspec.json.encode((job.base.sha256, start, settings, plan.batches))
