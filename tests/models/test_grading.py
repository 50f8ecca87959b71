from decimal import Decimal
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import cli, cli_json

from swarmd import sandbox
from swarmd.client import config_edits
from swarmd.models import grading
from swarmd.models.answers import Answer
from swarmd.models.jobs import EvaluationJob, Program, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task

NUMERIC = Scoring("numeric")


@pytest.mark.parametrize(
    ("scoring", "target", "right", "wrong"),
    [
        (Scoring("exact"), "Yes", [" Yes\n"], ["yes", "Yes."]),
        (Scoring("contains"), "Paris", ["in PARIS."], ["Par is"]),
        (Scoring("regex"), r"^\d+ (cat|dog)s$", ["12 cats\n"], ["12 Cats", "a 1 dogs"]),
        (Scoring("regex"), "^(a+)+$", ["a" * 9999], ["a" * 9999 + "!"]),
        (NUMERIC, "1234.5", ["2 x 617.25 = $1,234.50.", "1.2345e3"], ["1234.5 or 7", "none"]),
        (NUMERIC, "-3", ["x = -3", "\u22123.0", "-$3"], ["3", "5-3", "9" * 9999]),
        (NUMERIC, "0.5", ["1/2", "about .5"], ["5", "1/0"]),
        (NUMERIC, "3", ["1,2,3", "so...3"], ["33"]),
        (replace(NUMERIC, tolerance=Decimal("0.1")), "1", ["1.1", "0.9"], ["1.11"]),
        (replace(NUMERIC, relative_tolerance=Decimal("0.1")), "-50", ["-55"], ["-56"]),
    ],
)
def test_answers_are_judged(scoring, target, right, wrong):
    verdicts = [grading.matches(scoring, Task("?", target), Answer(t)) for t in right + wrong]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize("scorer", ["exact", "numeric"])
def test_an_answer_that_was_cut_short_is_no_final_answer(scorer):
    assert not grading.matches(Scoring(scorer), Task("?", "12"), Answer("12", finished=False))


@given(st.sampled_from(["exact", "contains"]), *[st.text("aA \n", max_size=3)] * 3)
def test_stopping_early_never_changes_a_verdict(scorer, target, start, rest):
    scoring, task = Scoring(scorer), Task("?", target)
    if grading.is_settled(scoring, task, start):
        early = grading.matches(scoring, task, Answer(start, finished=False))
        assert early == grading.matches(scoring, task, Answer(start + rest))


def code_job(command, count):
    subject = Subject(
        Program("true"), "", Scoring("command", command=command, timeout_seconds=1), []
    )
    return EvaluationJob(subject, [Task("double it", 'test "$(double 4)" = 8')] * count)


@pytest.mark.needs("bwrap")
def test_code_is_judged_in_the_sandbox(tmp_path):
    good = "double() { echo $(($1 * 2)); }"
    answers = {
        f"Here:\n```sh\n{good}\n```\nEnjoy!": True,
        f"```\n{good}": True,
        f"touch {tmp_path}/escaped; {good}": True,
        "double() { echo 9; }": False,
        "sleep 60": False,
    }
    job = code_job("cat answer target | sh", len(answers))
    assert grading.grade(job, [*map(Answer, answers)], 0, "").correct == [*answers.values()]
    assert not (tmp_path / "escaped").exists()
    with pytest.raises(ModelError, match="a program that the sandbox lacks"):
        grading.grade(code_job("no-such-judge answer", 1), [Answer(good)], 0, "")


def test_having_no_sandbox_is_an_error_not_a_fitness(monkeypatch):
    monkeypatch.setattr(sandbox.runner.sys, "platform", "darwin")
    with pytest.raises(ModelError, match="needs the sandbox"):
        grading.require_gradable(code_job("true", 1))
    with pytest.raises(ModelError, match="needs the sandbox"):
        grading.grade(code_job("true", 1), [Answer("")], 0, "")


def test_a_suites_settings_are_merged_and_hashed(swarm, tmp_path):
    (tmp_path / "a.csv").write_text("input,target\n" + "".join(f"{n},{n}\n" for n in range(40)))
    add = ("suite", "add", "sums", tmp_path / "a.csv")
    for options, cause in [
        (["--scorer=exact", "--tolerance=1"], "takes no tolerance"),
        (["--scorer=command"], "needs a command"),
        (["--scorer=exact", "--max-tokens=0"], "--max-tokens"),
    ]:
        assert cause in cli(swarm.hub, *add, *options, status=2).stderr
    name = cli_json(swarm.hub, *add, "--scorer=numeric", "--tolerance=0.50", "--max-tokens=9")[
        "name"
    ]
    swarm.vote(name, "abcd")
    swarm.advance()
    merged = swarm.client.config().suites["sums"]
    hashed = 'numeric {"max_tokens":"9","tolerance":"0.5"}\n' + swarm.read(
        ".swarm/suites/sums.jsonl"
    )
    assert merged.sha256 == sha256(f"{hashed}\n".encode()).hexdigest()
    assert merged.teachable
    patterns = [Task(str(number), "a+") for number in range(40)]
    swarm.land("patterns", config_edits.add_suite("patterns", patterns, Scoring("regex")))
    assert not swarm.client.config().suites["patterns"].teachable
