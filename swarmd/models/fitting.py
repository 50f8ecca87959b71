"""The training loop."""

import math
import random
import time
from statistics import fmean

import torch

from swarmd.models.checkpoints import Checkpoint
from swarmd.models.forward import Forward
from swarmd.models.jobs import Note, Progress, Report, TrainingJob
from swarmd.models.packing import Example, packs
from swarmd.schema.errors import ModelError

CHECKPOINT_EVERY_S = 30

_WARMUP_SHARE = 0.1
_MAX_GRADIENT_NORM = 1.0


def draw_batches(examples: list[Example], job: TrainingJob) -> list[list[Example]]:
    shuffler = random.Random(job.seed)
    batches = []
    for _ in range(job.epochs):
        order = shuffler.sample(examples, len(examples))
        batches += [order[at : at + job.batch_size] for at in range(0, len(order), job.batch_size)]
    return batches


def rate_share(step: int, steps: int) -> float:
    """The learning rate rises over the first steps, and then falls linearly."""
    warmup = math.ceil(_WARMUP_SHARE * steps)
    return min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))


def fit(
    forward: Forward,
    parameters: list[torch.nn.Parameter],
    batches: list[list[Example]],
    learning_rate: float,
    checkpoint: Checkpoint | None,
    report: Report,
) -> float:
    """Returns the mean loss over the last tenth of the steps."""
    steps = len(batches)
    optimiser = torch.optim.AdamW(parameters, weight_decay=0.0, fused=True)
    losses = checkpoint.restore(optimiser) if checkpoint else []
    if losses:
        report(Note("training_resumed", {"step": len(losses), "steps": steps}))
    report(Progress("training", len(losses), steps))
    saved_at = time.monotonic()
    for step in range(len(losses), steps):
        losses.append(_backward(forward, batches[step]))
        norm = torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        if not math.isfinite(losses[-1] + norm.item()):
            raise ModelError("training diverged; lower the policy's learning rate")
        optimiser.param_groups[0]["lr"] = learning_rate * rate_share(step, steps)
        optimiser.step()
        optimiser.zero_grad()
        if checkpoint and time.monotonic() - saved_at >= CHECKPOINT_EVERY_S:
            checkpoint.save(optimiser, losses)
            saved_at = time.monotonic()
        report(Progress("training", len(losses), steps, losses[-1]))
    return fmean(losses[-math.ceil(steps / 10) :])


def _backward(forward: Forward, batch: list[Example]) -> float:
    """Accumulate the gradient of the batch's mean loss per answer token, a pack at a time."""
    count = sum(len(example.answer) for example in batch)
    total = 0.0
    for pack in packs(batch):
        loss = forward.summed_loss(pack) / count
        torch.autograd.backward(loss)
        total += loss.item()
    return total
