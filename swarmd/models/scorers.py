"""Get a group of tasks answered, and judge the answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from swarmd.models.chat import Chat
from swarmd.models.engine import Logits, Model, Session
from swarmd.models.jobs import Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

_SPARE_ANSWER_TOKENS = {"exact": 8, "contains": 64}


class Verdict(NamedTuple):
    correct: bool
    entropy: float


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

    def judge(self, session: Session, group: list[Asked]) -> list[Verdict]: ...


def judge_for(subject: Subject, model: Model, chat: Chat) -> Judge:
    if subject.scoring.scorer == "choice":
        return ChoiceJudge(subject.choices, chat)
    return TextJudge(subject.scoring.scorer, model, chat)


class ChoiceJudge:
    """The answer is the likeliest choice when the model may write nothing but a choice.

    The choices' tokens form a tree, and the model is consulted only where it forks. A long choice
    is thus at no disadvantage, and choices with different first tokens cost no further decoding.
    """

    def __init__(self, choices: list[str], chat: Chat) -> None:
        if len(set(choices)) < 2:
            raise ModelError("the choice scorer needs two or more different targets in the suite")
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

    def judge(self, session: Session, group: list[Asked]) -> list[Verdict]:
        log_odds = np.zeros((len(group), len(self._choices)))
        for stem, ways in self._forks.items():
            for row, logits in zip(log_odds, _after(stem, session, group), strict=True):
                shares = _log_softmax(logits[list(ways)])
                for behind, share in zip(ways.values(), shares, strict=True):
                    row[behind] += share
        return [
            Verdict(self._choices[row.argmax()] == asked.task.target, _entropy(row))
            for asked, row in zip(group, log_odds, strict=True)
        ]


class TextJudge:
    """The model writes freely, always taking its likeliest token."""

    def __init__(self, scorer: str, model: Model, chat: Chat) -> None:
        self._scorer, self._model, self._chat = scorer, model, chat

    def lesson(self, task: Task) -> Lesson:
        return Lesson(self._chat.answer(task.target))

    def answer_tokens(self, task: Task) -> int:
        return len(self._chat.answer(task.target)) + _SPARE_ANSWER_TOKENS[self._scorer]

    def judge(self, session: Session, group: list[Asked]) -> list[Verdict]:
        room = {asked.sequence: self.answer_tokens(asked.task) for asked in group}
        written: dict[int, list[int]] = defaultdict(list)
        entropies: dict[int, list[float]] = defaultdict(list)
        writing = {asked.sequence: asked.logits for asked in group}
        while writing:
            additions: dict[int, Sequence[int]] = {}
            for sequence, logits in writing.items():
                token = int(logits.argmax())
                written[sequence].append(token)
                entropies[sequence].append(_entropy(logits))
                if not self._model.ends_answer(token) and len(written[sequence]) < room[sequence]:
                    additions[sequence] = [token]
            writing = session.extend(additions)
        return [
            Verdict(
                self._matches(written[asked.sequence], asked.task.target),
                float(np.mean(entropies[asked.sequence])),
            )
            for asked in group
        ]

    def _matches(self, tokens: list[int], target: str) -> bool:
        text = self._model.text(tokens)
        if self._scorer == "exact":
            return self._model.ends_answer(tokens[-1]) and text.strip() == target.strip()
        return target.strip().casefold() in text.casefold()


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
