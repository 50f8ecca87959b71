import math
from contextlib import closing
from statistics import fmean

import pytest
from msgspec.structs import replace
from tiny_models import CORPUS, quiet

from swarmd.models.jobs import DecisionJob, EvaluationJob, LocalModel, Note, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task, Turn, choices, sample, split
from swarmd.workflows import demo_suite

pytestmark = pytest.mark.models

WORDS = CORPUS[0].split()
# More tasks than a group, and more tokens than a batch.
INPUTS = [" ".join((WORDS * 9)[n % 11 : n % 11 + 1 + n]) for n in range(70)]


def test_batched_choices_agree_with_scoring_each_alone(converted, monkeypatch):
    from swarmd.models.chat import Chat
    from swarmd.models.evaluation import evaluate

    monkeypatch.setenv("SWARMD_THREADS", "1")  # More would spin, waiting for a busy core.
    _, model, path = converted(initializer_range=0.15)
    options = ["the dog", "the fox", "the fox jumps", "the fox is lazy", "miles", "Zz"]
    chat = Chat(model, "answer")
    answers = [chat.answer(option) for option in options]

    def chance(question, answer):
        result = 1.0
        for depth, token in enumerate(answer):
            allowed = {other[depth] for other in answers if other[:depth] == answer[:depth]}
            if len(allowed) > 1:
                logits = model.next_logits(question + answer[:depth])
                result *= math.exp(logits[token]) / sum(math.exp(logits[t]) for t in allowed)
        return result

    chances = [[chance(chat.question(text, 0), answer) for answer in answers] for text in INPUTS]
    best = [options[row.index(max(row))] for row in chances]
    assert len(set(best)) > 2
    subject = Subject(LocalModel(path, ""), "answer", Scoring("choice"), options)
    result = evaluate(model, EvaluationJob(subject, list(map(Task, INPUTS, best))), quiet)
    near_ties = [sorted(row)[-2] > 0.97 * max(row) for row in chances]
    assert all(right or tie for right, tie in zip(result.correct, near_ties, strict=True))
    entropy = fmean(-sum(p * math.log(p, len(row)) for p in row) for row in chances)
    assert result.entropy == pytest.approx(entropy, abs=0.002)


def test_an_overlong_task_is_wrong_and_listed(model_worker, tiny_subject):
    fitting = [Task(text, "yes", alternatives=("no",)) for text in INPUTS[:3]]
    long, huge = Task("fox " * 5000, "yes"), Task("x" * 20_000_000, "no")
    job = EvaluationJob(tiny_subject, [long, *fitting, huge])
    result = model_worker.evaluate(job, quiet)
    assert (result.correct, result.overlong) == ([False, True, True, True, False], [0, 4])
    with pytest.raises(ModelError, match="no task fits"):
        model_worker.evaluate(replace(job, tasks=[long]), quiet)
    with pytest.raises(ModelError, match="does not fit"):
        model_worker.decide(DecisionJob(tiny_subject, long.input), quiet)


def test_a_decision_is_the_choice_that_an_evaluation_scores(model_worker, tiny_subject):
    subject = replace(tiny_subject, choices=["the dog", "the fox", "miles", "Zz"])
    news, texts = [], INPUTS[:24]
    decisions = [model_worker.decide(DecisionJob(subject, text), news.append) for text in texts]
    assert len({decision.choice for decision in decisions}) > 1
    tasks = [Task(text, d.choice) for text, d in zip(texts, decisions, strict=True)]
    assert all(model_worker.evaluate(EvaluationJob(subject, tasks), quiet).correct)
    assert all(0.25 <= decision.confidence <= 1 for decision in decisions)
    assert {note.event for note in news if isinstance(note, Note)} == {"gguf_inference_ok"}


def test_training_is_given_solutions_and_no_overlong_task(tiny_subject):
    from swarmd.models.engine import Model
    from swarmd.models.scorers import lessons

    tasks = [
        Task("fox", "d.g", history=(Turn("user", "hi"), Turn("assistant", "yo")), solution="dog"),
        Task("dog", "f.x"),
        Task("fox " * 5000, "d.g", solution="dog"),
    ]
    with closing(Model(tiny_subject.model.path)) as model:
        found, overlong = lessons(model, replace(tiny_subject, scoring=Scoring("regex")), tasks)
        ((question, answer, _),) = found
        assert model.text(question).endswith("user\nhi\nassistant\nyo\nuser\nfox\nassistant\n")
        assert (model.text(answer), overlong) == ("dog", 1)


def test_a_real_model_decides_and_says_why(model_worker, small_model):
    model = LocalModel(small_model.path, small_model.sha256)
    subject = Subject(model, "Name the city.", Scoring("choice"), ["Madrid", "Paris"])
    decision = model_worker.decide(DecisionJob(subject, "What is the capital of France?"), quiet)
    assert decision.choice == "Paris" and decision.confidence > 0.8
    assert "capital" in decision.reason and "\n" not in decision.reason


def test_free_text_is_judged_whole_or_in_part(model_worker, small_model):
    question = "What is the capital of France?"
    targets = ["The capital of France is Paris.", "PARIS", "Madrid"]
    tasks = [Task(question, target) for target in targets]

    def correct(scorer):
        subject = Subject(
            LocalModel(small_model.path, small_model.sha256), "Be brief.", Scoring(scorer), []
        )
        return model_worker.evaluate(EvaluationJob(subject, tasks), quiet).correct

    assert correct("exact") == [True, False, False]
    assert correct("contains") == [True, True, False]


def test_the_demos_prompts_are_far_from_its_gate(model_worker, small_model):
    tasks = demo_suite.tasks()
    part = split(tasks).evaluation

    def fitnesses(prompt):
        subject = Subject(
            LocalModel(small_model.path, small_model.sha256),
            prompt,
            Scoring("choice"),
            choices(tasks),
        )
        result = model_worker.evaluate(EvaluationJob(subject, part), quiet)
        right = dict(zip(part, result.correct, strict=True))
        return [fmean(map(right.get, sample(part, 32, str(seed)))) for seed in range(100)]

    weak, strong = fitnesses(demo_suite.WEAK_PROMPT), fitnesses(demo_suite.STRONG_PROMPT)
    assert fmean(weak) + 0.1 < float(demo_suite.GATE_THRESHOLD) < fmean(strong) - 0.1
    assert min(strong) > float(demo_suite.GATE_FLOOR) + 0.05
