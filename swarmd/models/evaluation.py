"""Run an agent on a local model: an evaluation's tasks, or one decision.

With a unified KV cache, rounding depends on what shares a batch. So each job starts from an empty
cache and is grouped by its own tasks alone, and the same job always gives the same answers.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from swarmd.models import grading
from swarmd.models.answers import Answer, Overlong, brief
from swarmd.models.chat import Chat, shared_length
from swarmd.models.engine import SEQUENCES, Model, Session
from swarmd.models.jobs import (
    Decision,
    DecisionJob,
    Evaluation,
    EvaluationJob,
    Note,
    Progress,
    Report,
    Subject,
)
from swarmd.models.scorers import Asked, ChoiceJudge, judge_for, write
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

_SHARED = SEQUENCES - 1
"""The sequence of the shared prefix. Below it, each task of a group has its own and a spare."""
_GROUP_TASKS = _SHARED // 2
_GROUP_TOKENS = 4096
_ATTENTION_STEP = 256
_REASON_TOKENS = 64
_REASON_LEAD = ", because"
_END_OF_REASON = re.compile(r"(?<=[.!?])\s|(?<=\S)\s*\n")


def evaluate(
    model: Model, job: EvaluationJob, report: Report, stage: str = "evaluating"
) -> Evaluation:
    subject, tasks = job.subject, job.tasks
    grading.require_gradable(job)
    chat = Chat(model, subject.prompt)
    judge = judge_for(subject, model, chat)
    answers: dict[int, Answer | Overlong] = {}
    questions, cells = {}, {}
    for index, task in enumerate(tasks):
        try:
            room = judge.answer_tokens(task)
            questions[index] = chat.question(task.input, room, task.history)
            cells[index] = len(questions[index]) + room
        except Overlong as error:
            answers[index] = error
    grading.require_any_fit([*answers.values()], len(tasks))

    fitting = list(questions)
    shared = shared_length([*questions.values()])
    sizes = [cells[index] - shared for index in fitting]
    if subject.scoring.scorer == "choice":
        # Little is decoded after the questions, and attention scans every step of cells in use.
        to_next_step = _ATTENTION_STEP // 2 + (_ATTENTION_STEP // 2 - shared) % _ATTENTION_STEP
        groups = list(
            runs([len(questions[i]) - shared for i in fitting], _GROUP_TASKS, to_next_step)
        )
    else:
        groups = list(runs(sizes, _GROUP_TASKS, _GROUP_TOKENS))
    most_cells = shared + max(sum(sizes[at] for at in group) for group in groups)
    report(Progress(stage, 0, len(tasks)))
    with _session(model, subject, most_cells, len(fitting), report) as session:
        started = time.perf_counter()
        session.begin(_SHARED, questions[fitting[0]][:shared])
        for group in groups:
            slots = dict(enumerate(fitting[group.start : group.stop]))
            for slot in slots:
                session.fork(_SHARED, slot)
            logits = session.extend({slot: questions[i][shared:] for slot, i in slots.items()})
            asked = [Asked(tasks[i], logits[s], s, _GROUP_TASKS + s) for s, i in slots.items()]
            answers.update(zip(slots.values(), judge.answer(session, asked), strict=True))
            for sequence in range(_SHARED):
                session.drop(sequence)
            report(Progress(stage, len(answers), len(tasks)))
        seconds = time.perf_counter() - started
    graded = grading.grade(
        job, [answers[index] for index in range(len(tasks))], seconds, model.engine
    )
    return replace(graded, adapter_applied=bool(subject.adapter_path))


def decide(model: Model, job: DecisionJob, report: Report) -> Decision:
    """The reason is written after the choice, so asking for one cannot change the choice."""
    subject, task = job.subject, Task(job.input, "")
    chat = Chat(model, subject.prompt)
    judge = ChoiceJudge(subject.choices, chat)
    room = judge.answer_tokens(task)
    question = chat.question(job.input, room)
    report(Progress("deciding", 0, 1))
    cells = len(question) + 2 * room + len(_REASON_LEAD) + _REASON_TOKENS
    with _session(model, subject, cells, 1, report) as session:
        (choice,) = judge.answer(session, [Asked(task, session.extend({0: question})[0], 0, 1)])
        lead = chat.answer(choice.text + _REASON_LEAD)[:-1]
        reason = ""
        if (left := min(_REASON_TOKENS, chat.limit - len(question) - len(lead))) > 0:
            logits = session.extend({0: lead})
            reason = write(model, session, logits, {0: left}, _is_whole_reason)[0].text
    return Decision(choice.text, choice.confidence, brief(_END_OF_REASON.split(reason)[0]))


def runs(sizes: Sequence[int], most_items: int, most_size: int) -> Iterator[range]:
    """Cut items into consecutive runs within both limits. An oversized item is a run by itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        if index > start and (index - start == most_items or total + size > most_size):
            yield range(start, index)
            start, total = index, 0
        total += size
    yield range(start, len(sizes))


def _is_whole_reason(_: int, text: str) -> bool:
    return bool(_END_OF_REASON.search(text))


@contextmanager
def _session(
    model: Model, subject: Subject, cells: int, tasks: int, report: Report
) -> Iterator[Session]:
    adapter = subject.adapter_path
    if adapter and not model.adapter_changes_logits(adapter, cells):
        raise ModelError("the adapter loads but changes nothing; detach it or train a new one")
    with model.session(cells, adapter) as session:
        if adapter:
            report(Note("llama_constructor_with_adapter", {"adapter": Path(adapter).stem}))
        yield session
    report(Note("gguf_inference_ok", {"tasks": tasks, "adapter": "applied" if adapter else "none"}))
