import math
from statistics import fmean

import pytest
from msgspec.structs import replace
from tiny_models import CORPUS, quiet

from swarmd.models.jobs import EvaluationJob, LocalModel, Subject
from swarmd.schema.suite import Scoring, Task, choices, sample, split
from swarmd.workflows import demo_suite

pytestmark = pytest.mark.models

WORDS = CORPUS[0].split()
# More tasks than a group, and more tokens than a batch.
INPUTS = [" ".join((WORDS * 9)[n % 11 : n % 11 + 1 + n]) for n in range(70)]


def test_batched_choices_agree_with_scoring_each_alone(converted):
    from swarmd.models.chat import Chat
    from swarmd.models.evaluation import evaluate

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


def test_an_evaluation_does_not_depend_on_those_before_it(model_worker, tiny_subject):
    job = EvaluationJob(tiny_subject, [Task(text, "yes") for text in INPUTS])
    other = EvaluationJob(replace(tiny_subject, prompt="guess"), job.tasks[:5])
    first, between, again = (model_worker.evaluate(j, quiet) for j in (job, other, job))
    assert (first.correct, first.entropy) == (again.correct, again.entropy)
    assert between.entropy != first.entropy
    assert not first.adapter_applied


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
