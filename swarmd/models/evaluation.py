"""Run an agent on tasks.

With a unified KV cache, rounding depends on what shares a batch. So each evaluation gets a session
of its own, grouped by its tasks alone, and the same job always gives the same answers.
"""

import time
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from swarmd.models import engine
from swarmd.models.chat import Chat, shared_length
from swarmd.models.engine import Model
from swarmd.models.jobs import Evaluation, EvaluationJob, Progress, Report
from swarmd.models.scorers import Asked, Verdict, judge_for
from swarmd.schema.errors import ModelError

_GROUP_TASKS = 32
_GROUP_TOKENS = 2048
_PROBE_TOKENS = 8
_SHARED = 2 * _GROUP_TASKS
"""The sequence of the shared prefix. Below it, each task of a group has its own and a spare."""


def evaluate(
    model: Model, job: EvaluationJob, report: Report, stage: str = "evaluating"
) -> Evaluation:
    subject, tasks = job.subject, job.tasks
    if not tasks:
        raise ModelError("there are no tasks to evaluate; add more to the suite")
    chat = Chat(model, subject.prompt)
    judge = judge_for(subject, model, chat)
    rooms = [judge.answer_tokens(task) for task in tasks]
    questions = [chat.question(task.input, room) for task, room in zip(tasks, rooms, strict=True)]
    shared = shared_length(questions)
    sizes = [len(question) - shared + room for question, room in zip(questions, rooms, strict=True)]
    groups = list(runs(sizes, _GROUP_TASKS, _GROUP_TOKENS))
    cells = shared + max(sum(sizes[index] for index in group) for group in groups)
    if subject.adapter_path:
        _require_effect(model, subject.adapter_path, questions[0][-_PROBE_TOKENS:])

    verdicts: list[Verdict] = []
    report(Progress(stage, 0, len(tasks)))
    with model.session(cells, _SHARED + 1, subject.adapter_path) as session:
        started = time.perf_counter()
        session.extend({_SHARED: questions[0][:shared]})
        for group in groups:
            slots = dict(enumerate(group))
            for slot in slots:
                session.fork(_SHARED, slot)
            logits = session.extend({slot: questions[i][shared:] for slot, i in slots.items()})
            asked = [Asked(tasks[i], logits[s], s, _GROUP_TASKS + s) for s, i in slots.items()]
            verdicts += judge.judge(session, asked)
            for sequence in range(_SHARED):
                session.drop(sequence)
            report(Progress(stage, len(verdicts), len(tasks)))
        seconds = time.perf_counter() - started
    return Evaluation(
        correct=[verdict.correct for verdict in verdicts],
        seconds=seconds,
        entropy=fmean(verdict.entropy for verdict in verdicts),
        adapter_applied=bool(subject.adapter_path),
        engine=f"{engine.DESCRIPTION}, groups of {_GROUP_TASKS} tasks",
    )


def runs(sizes: Sequence[int], most_items: int, most_size: int) -> Iterator[range]:
    """Cut items into consecutive runs within both limits. An oversized item is a run by itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        if index > start and (index - start == most_items or total + size > most_size):
            yield range(start, index)
            start, total = index, 0
        total += size
    yield range(start, len(sizes))


def _require_effect(model: Model, adapter_path: str, probe: list[int]) -> None:
    if np.array_equal(model.next_logits(probe, adapter_path), model.next_logits(probe)):
        raise ModelError("the adapter loads but changes nothing; detach it or train a new one")
