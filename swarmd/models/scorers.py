"""Get a local model's answers to a group of tasks, and say what training should teach it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from swarmd.models import grading
from swarmd.models.answers import Answer, Overlong
from swarmd.models.chat import Chat
from swarmd.models.engine import Logits, Model, Session
from swarmd.models.jobs import Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task


class Asked(NamedTuple):
    """A task whose question is in `sequence`. The scorer may use `spare` as it likes."""

    task: Task
    logits: Logits
    sequence: int
    spare: int


class Lesson(NamedTuple):
    """The answer tokens that decide a task, and what each must beat: by default, every token."""

    answer: list[int]
    rivals: list[list[int]] | None = None


class Judge(Protocol):
    def lesson(self, task: Task) -> Lesson:
        """What training should teach, so that it improves just what is judged."""

    def answer_tokens(self, task: Task) -> int:
        """The most tokens that judging this task appends to its question."""

    def answer(self, session: Session, group: list[Asked]) -> list[Answer]: ...


def judge_for(subject: Subject, model: Model, chat: Chat) -> Judge:
    if subject.scoring.scorer == "choice":
        return ChoiceJudge(subject.choices, chat)
    return TextJudge(subject.scoring, model, chat)


def lessons(
    model: Model, subject: Subject, tasks: Sequence[Task]
) -> tuple[list[tuple[list[int], list[int], list[list[int]] | None]], int]:
    """Each teachable task's question, answer and rivals, and how many were too long to teach."""
    chat = Chat(model, subject.prompt)
    judge = judge_for(subject, model, chat)
    found, overlong = [], 0
    for task in tasks:
        if task.answer_to_teach(subject.scoring):
            try:
                answer, rivals = judge.lesson(task)
                room = max(len(answer), judge.answer_tokens(task))
                found.append((chat.question(task.input, room, task.history), answer, rivals))
            except Overlong:
                overlong += 1
    return found, overlong


class ChoiceJudge:
    """The answer is the likeliest choice when the model may write nothing but a choice.

    The choices' tokens form a tree, and the model is consulted only where it forks. A long choice
    is thus at no disadvantage, and choices with different first tokens cost no further decoding.
    """

    def __init__(self, choices: list[str], chat: Chat) -> None:
        grading.require_choices(choices)
        self._choices, self._chat = choices, chat
        answers = [chat.answer(choice) for choice in choices]
        self._longest = max(map(len, answers))
        branches: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(dict)
        for index, answer in enumerate(answers):
            for depth, token in enumerate(answer):
                branches[tuple(answer[:depth])].setdefault(token, []).append(index)
        # For each stem where choices part, the choices that lie behind each next token.
        self._forks = {stem: ways for stem, ways in branches.items() if len(ways) > 1}

    def lesson(self, task: Task) -> Lesson:
        if task.target not in self._choices:
            raise ModelError(f"the target {task.target!r} is not among the suite's choices")
        answer = self._chat.answer(task.target)
        rivals = [list(self._forks.get(tuple(answer[:at]), [t])) for at, t in enumerate(answer)]
        while len(rivals) > 1 and len(rivals[-1]) == 1:
            rivals.pop()
        return Lesson(answer[: len(rivals)], rivals)

    def answer_tokens(self, task: Task) -> int:
        return self._longest

    def answer(self, session: Session, group: list[Asked]) -> list[Answer]:
        log_odds = np.zeros((len(group), len(self._choices)))
        for stem, ways in self._forks.items():
            for row, logits in zip(log_odds, _after(stem, session, group), strict=True):
                shares = _log_softmax(logits[list(ways)])
                for behind, share in zip(ways.values(), shares, strict=True):
                    row[behind] += share
        return [
            Answer(self._choices[row.argmax()], True, _entropy(row), float(np.exp(row.max())))
            for row in log_odds
        ]


class TextJudge:
    """The model writes freely, until it ends its turn or no more text could change the verdict."""

    def __init__(self, scoring: Scoring, model: Model, chat: Chat) -> None:
        self._scoring, self._model, self._chat = scoring, model, chat

    def lesson(self, task: Task) -> Lesson:
        return Lesson(self._chat.answer(task.answer_to_teach(self._scoring)))

    def answer_tokens(self, task: Task) -> int:
        return grading.answer_tokens(self._scoring, task, lambda text: len(self._chat.answer(text)))

    def answer(self, session: Session, group: list[Asked]) -> list[Answer]:
        tasks = {asked.sequence: asked.task for asked in group}
        written = write(
            self._model,
            session,
            {asked.sequence: asked.logits for asked in group},
            {asked.sequence: self.answer_tokens(asked.task) for asked in group},
            lambda sequence, text: grading.is_settled(self._scoring, tasks[sequence], text),
        )
        return [written[asked.sequence] for asked in group]


def write(
    model: Model,
    session: Session,
    writing: dict[int, Logits],
    room: dict[int, int],
    is_enough: Callable[[int, str], bool],
) -> dict[int, Answer]:
    """Continue sequences from their logits, always taking the likeliest token."""
    written: dict[int, bytes] = defaultdict(bytes)
    entropies: dict[int, list[float]] = defaultdict(list)
    answers = {}
    while writing:
        additions: dict[int, Sequence[int]] = {}
        for sequence, logits in writing.items():
            token = int(logits.argmax())
            entropies[sequence].append(_entropy(logits))
            ended = model.ends_answer(token)
            written[sequence] += b"" if ended else model.piece(token)
            # The last character may still lack some of its bytes.
            text = written[sequence].decode(errors="ignore")
            if ended or len(entropies[sequence]) >= room[sequence] or is_enough(sequence, text):
                answers[sequence] = Answer(text, ended, float(np.mean(entropies[sequence])))
            else:
                additions[sequence] = [token]
        writing = session.extend(additions)
    return answers


def _after(stem: tuple[int, ...], session: Session, group: list[Asked]) -> list[Logits]:
    if not stem:
        return [asked.logits for asked in group]
    for asked in group:
        session.fork(asked.sequence, asked.spare)
    logits = session.extend({asked.spare: stem for asked in group})
    return [logits[asked.spare] for asked in group]


def _log_softmax(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    shifted = logits - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def _entropy(logits: NDArray[np.floating]) -> float:
    log_shares = _log_softmax(logits)
    entropy = -(np.exp(log_shares) * log_shares).sum() / np.log(len(logits))
    return min(1.0, max(0.0, float(entropy)))
