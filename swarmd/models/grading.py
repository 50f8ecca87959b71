"""The scorers: whether an answer is right, whichever kind of model gave it."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import re2

from swarmd import sandbox
from swarmd.models.answers import Answer, Overlong
from swarmd.models.jobs import Evaluation, EvaluationJob, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import TARGET_IS_A_TEST, Scoring, Task

MAX_PATTERN_CHARS = 2000
COMMAND_TIMEOUT_S = 10
COMMAND_MEMORY_MIB = 1024

_MIB = 1024**2
_SPARE_TOKENS = {"exact": 8, "contains": 64, "regex": 128, "numeric": 256, "command": 512}
_NOT_FOUND = "exited with status 127"
_NUMBER = re.compile(
    r"(?:(?<![\w)])(?P<minus>[-\u2212])[$€£]?|(?<![0-9]))"
    r"(?P<digits>(?:[0-9]{1,3}(?:,[0-9]{3}){1,30}|[0-9]{1,100})(?:\.[0-9]{1,100})?"
    r"|(?<![\w.])\.[0-9]{1,100})"
    r"(?:(?P<exponent>[eE][-+]?[0-9]{1,3})|/(?P<divisor>[1-9][0-9]{0,99}))?(?![0-9])"
)
_FENCED = re.compile(r"^ {0,3}(`{3,}|~{3,})[^`\n]*+\n(.*?)(?:^ {0,3}\1|\Z)", re.M | re.S)


def require_choices(choices: Sequence[str]) -> None:
    if len(set(choices)) < 2:
        raise ModelError("the choice scorer needs two or more different targets in the suite")


def check_target(scorer: str, target: str) -> None:
    """Raises ValueError, with the cause, for a target that the scorer cannot use."""
    if scorer == "regex":
        _pattern(target)
    elif scorer == "numeric":
        _target_number(target)


def require_gradable(job: EvaluationJob) -> None:
    """Before any model is asked, and so that no fault of the suite or machine reads as 0."""
    if not job.tasks:
        raise ModelError("there are no tasks to evaluate; add more to the suite")
    scorer = job.subject.scoring.scorer
    try:
        for task in job.tasks:
            for target in task.targets:
                check_target(scorer, target)
    except ValueError as error:
        raise ModelError(f"the suite cannot be used: {error}") from None
    if scorer == "choice":
        require_choices(job.subject.choices)
    if scorer == "command" and (why := sandbox.why_unavailable(**_folders(job.subject))):
        raise ModelError(f"the command scorer needs the sandbox: {why}")


def require_any_fit(answers: Sequence[Answer | Overlong], tasks: int) -> None:
    if sum(isinstance(answer, Overlong) for answer in answers) == tasks:
        raise Overlong(f"no task fits the model; for one, {answers[0]}")


def answer_tokens(scoring: Scoring, task: Task, count: Callable[[str], int]) -> int:
    """How many tokens a free answer may take."""
    if scoring.max_tokens:
        return scoring.max_tokens
    known = (task.solution,) if scoring.scorer in TARGET_IS_A_TEST else task.targets
    return max(map(count, known)) + _SPARE_TOKENS[scoring.scorer]


def is_settled(scoring: Scoring, task: Task, text: str) -> bool:
    """Whether an answer that starts with `text` gets the same verdict however it goes on."""
    if scoring.scorer == "exact":
        return not any(target.strip().startswith(text.strip()) for target in task.targets)
    return scoring.scorer == "contains" and matches(scoring, task, Answer(text))


def matches(scoring: Scoring, task: Task, answer: Answer) -> bool:
    """The verdict of every scorer but `command`."""
    text, targets = answer.text.strip(), [target.strip() for target in task.targets]
    match scoring.scorer:
        case "contains":
            return any(target.casefold() in text.casefold() for target in targets)
        case "regex":
            return any(_pattern(target).search(text) for target in task.targets)
        case "numeric":
            last = [*_NUMBER.finditer(text)][-1:] if answer.finished else []
            return any(_is_near(scoring, _value(said), t) for said in last for t in targets)
        case _:
            return answer.finished and text in targets


def grade(
    job: EvaluationJob, answers: Sequence[Answer | Overlong], seconds: float, engine: str
) -> Evaluation:
    subject = job.subject
    given = {i: answer for i, answer in enumerate(answers) if isinstance(answer, Answer)}
    if subject.scoring.scorer == "command":
        failures = {i: _failure(subject, job.tasks[i], answer) for i, answer in given.items()}
        if set(failures.values()) == {_NOT_FOUND}:
            raise ModelError(
                "the suite's command needs a program that the sandbox lacks; install it, and if "
                "it is outside /usr, add its folder to the Git setting swarmd.sandboxPath"
            )
        right = {i for i, failure in failures.items() if failure is None}
    else:
        right = {i for i, answer in given.items() if matches(subject.scoring, job.tasks[i], answer)}
    entropies = [answer.entropy for answer in given.values() if answer.entropy is not None]
    return Evaluation(
        correct=[index in right for index in range(len(answers))],
        seconds=seconds,
        entropy=fmean(entropies) if entropies else None,
        adapter_applied=False,
        engine=engine,
        overlong=[index for index in range(len(answers)) if index not in given],
    )


@lru_cache(64)
def _pattern(source: str) -> Any:
    """RE2 never backtracks, so no pattern can hang a worker."""
    if len(source) > MAX_PATTERN_CHARS:
        raise ValueError(f"a pattern may have at most {MAX_PATTERN_CHARS} characters; shorten it")
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _MIB
    try:
        return re2.compile(source, options)
    except re2.error as error:
        raise ValueError(
            f"the target {source[:60]!r} is not a pattern ({error.args[0].decode()[:80]}); use "
            "RE2's syntax, which has no lookaround or back-references"
        ) from None


def _target_number(target: str) -> Fraction:
    found = _NUMBER.fullmatch(target.strip().removeprefix("+"))
    if not found or re.fullmatch("[0-9]+,[0-9]+", found["digits"]):
        cause = "could be read in two ways" if found else "is not a plain number"
        raise ValueError(f"the target {target[:60]!r} {cause}; write it like 1234 or -1.5")
    return _value(found)


def _value(number: re.Match[str]) -> Fraction:
    size = Fraction(number["digits"].replace(",", "") + (number["exponent"] or ""))
    return (-size if number["minus"] else size) / int(number["divisor"] or 1)


def _is_near(scoring: Scoring, said: Fraction, target: str) -> bool:
    wanted = _target_number(target)
    relative = Fraction(scoring.relative_tolerance or 0) * abs(wanted)
    return abs(said - wanted) <= max(Fraction(scoring.tolerance or 0), relative)


def _failure(subject: Subject, task: Task, answer: Answer) -> str | None:
    """How the suite's command failed on the answer's code, or None if it passed."""
    scoring = subject.scoring
    assert scoring.command
    fenced = _FENCED.search(answer.text)
    code = fenced[2] if fenced else answer.text
    limits = sandbox.Limits(
        scoring.timeout_seconds or COMMAND_TIMEOUT_S,
        (scoring.memory_mib or COMMAND_MEMORY_MIB) * _MIB,
        16 * _MIB,
    )
    failure = None
    with TemporaryDirectory() as folder:
        for target in task.targets:
            for name, text in {"input": task.input, "target": target, "answer": code}.items():
                Path(folder, name).write_bytes(text.rstrip().encode() + b"\n")
            try:
                run = sandbox.run(scoring.command, Path(folder), limits, **_folders(subject))
            except sandbox.NoSandbox as error:
                raise ModelError(f"the command scorer needs the sandbox: {error}") from None
            if (failure := run.failure) is None:
                break
    return failure


def _folders(subject: Subject) -> dict[str, Any]:
    return {
        "tools": [*map(Path, subject.sandbox_tools)],
        "hidden": [*map(Path, subject.sandbox_hidden)],
    }
