"""Train a LoRA adapter, and score held-out tasks through llama.cpp before and after."""

import math
import random
import time
from pathlib import Path
from statistics import fmean

import torch
from msgspec.structs import replace
from transformers import LlamaForCausalLM

from swarmd.models.adapters import Adapter
from swarmd.models.chat import shared_length
from swarmd.models.cores import thread_count
from swarmd.models.engine import Model
from swarmd.models.evaluation import evaluate, runs
from swarmd.models.jobs import EvaluationJob, Progress, Report, Subject, Training, TrainingJob
from swarmd.models.network import fastest_dtype, load_network
from swarmd.models.packing import Example, summed_loss
from swarmd.models.scorers import lessons
from swarmd.schema.errors import ModelError

_PACK_TOKENS = 1024
_WARMUP_SHARE = 0.1
_MAX_GRADIENT_NORM = 1.0


def train(model: Model, job: TrainingJob, report: Report) -> Training:
    started = time.perf_counter()
    subject = job.subject
    if not job.train or not job.held_out:
        raise ModelError("the suite's training or held-out part is empty; add more tasks to it")
    examples = [Example(*lesson) for lesson in lessons(model, subject, job.train)[0]]
    if not examples:
        raise ModelError("no training task has an answer to teach and fits the model; add some")

    def score(subject: Subject, stage: str) -> list[bool]:
        return evaluate(model, EvaluationJob(subject, job.held_out), report, stage).correct

    report(Progress("preparing to train", 0, 1))
    torch.set_num_threads(thread_count())
    torch.manual_seed(job.seed % 2**64)
    network, layout = load_network(job.base.path, fastest_dtype())
    before = score(subject, "scoring before training")
    adapter = Adapter(network, layout, job.rank, job.alpha, subject.adapter_path)
    loss = fit(network, adapter.parameters(), examples, job, report)

    draft = Path(f"{job.output_path}.draft")
    try:
        adapter.write(draft)
        after = score(replace(subject, adapter_path=str(draft)), "scoring after training")
        draft.replace(job.output_path)
    finally:
        draft.unlink(missing_ok=True)
    return Training(before, after, loss, time.perf_counter() - started)


def fit(
    network: LlamaForCausalLM,
    parameters: list[torch.nn.Parameter],
    examples: list[Example],
    job: TrainingJob,
    report: Report,
) -> float:
    """Returns the mean loss over the last tenth of the steps."""
    shuffler = random.Random(job.seed)
    batches = []
    for _ in range(job.epochs):
        order = shuffler.sample(examples, len(examples))
        batches += [order[at : at + job.batch_size] for at in range(0, len(order), job.batch_size)]
    steps = len(batches)
    warmup = math.ceil(_WARMUP_SHARE * steps)
    optimiser = torch.optim.AdamW(parameters, job.learning_rate, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))
    )
    if max(len(question) + len(answer) for question, answer, _ in examples) > _PACK_TOKENS:
        # Keeping every activation of a long task takes more memory than the model.
        network.activation_checkpointing_enable()
    network.train()

    losses = []
    report(Progress("training", 0, steps))
    for batch in batches:
        losses.append(_backward(network, batch))
        if not math.isfinite(losses[-1]):
            raise ModelError("training diverged; lower the policy's learning rate")
        torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        report(Progress("training", len(losses), steps, losses[-1]))
    return fmean(losses[-warmup:])


def _backward(network: LlamaForCausalLM, batch: list[Example]) -> float:
    """Accumulate the gradient of the batch's mean loss per answer token, a pack at a time."""
    shared = shared_length([example.question for example in batch])
    sizes = [len(question) - shared + len(answer) for question, answer, _ in batch]
    count = sum(len(example.answer) for example in batch)
    total = 0.0
    for run in runs(sizes, len(batch), _PACK_TOKENS):
        with torch.autocast("cpu", enabled=network.dtype == torch.bfloat16):
            loss = summed_loss(network, batch[run.start : run.stop]) / count
        torch.autograd.backward(loss)
        total += loss.item()
    return total
