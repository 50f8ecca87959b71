"""Run an agent whose model is not swarmd's to load: an endpoint or a program."""

import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from msgspec.structs import replace

from swarmd.models import grading
from swarmd.models.answers import Answer, Overlong, brief
from swarmd.models.endpoint_agent import EndpointAgent
from swarmd.models.jobs import (
    Decision,
    DecisionJob,
    Endpoint,
    Evaluation,
    EvaluationJob,
    Program,
    Progress,
    Report,
    Subject,
)
from swarmd.models.program_agent import ProgramAgent
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task


def evaluate(job: EvaluationJob, report: Report) -> Evaluation:
    grading.require_gradable(job)
    agent, count = _agent(job.subject), len(job.tasks)
    errors: list[Exception] = []

    def ask(task: Task) -> Answer | Overlong:
        try:
            if errors:
                raise errors[0]
            return agent.answer(task)
        except Overlong as error:
            return error
        except Exception as error:
            errors.append(error)
            agent.stop()
            raise errors[0] from None

    report(Progress("evaluating", 0, count))
    started = time.perf_counter()
    with ThreadPoolExecutor(agent.tasks_at_once) as pool:
        asked = [pool.submit(ask, task) for task in job.tasks]
        for done, future in enumerate(as_completed(asked), 1):
            future.result()
            report(Progress("evaluating", done, count))
    seconds = time.perf_counter() - started
    answers = [future.result() for future in asked]
    grading.require_any_fit(answers, count)
    return grading.grade(job, answers, seconds, agent.engine)


def decide(job: DecisionJob) -> Decision:
    grading.require_choices(job.subject.choices)
    decision = _agent(job.subject).decide(job.input)
    return replace(decision, reason=brief(decision.reason))


def _agent(subject: Subject) -> EndpointAgent | ProgramAgent:
    if subject.adapter_path:
        raise ModelError("only an agent on a local GGUF takes an adapter; detach it")
    if isinstance(subject.model, Endpoint):
        return EndpointAgent(subject.model, subject)
    assert isinstance(subject.model, Program)
    return ProgramAgent(subject.model, subject)
