import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import until
from tiny_models import quiet

from swarmd.models import outside, program_agent
from swarmd.models.jobs import Decision, DecisionJob, EvaluationJob, Program, Subject
from swarmd.models.worker import Worker
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task, Turn


def agent(command, scorer="choice"):
    return Subject(Program(command), "Review it.", Scoring(scorer), ["approve", "reject"])


def decide(command, text="a diff"):
    return outside.decide(DecisionJob(agent(command), text))


def is_gone(pid_file):
    try:
        stat = Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
    return stat.rpartition(")")[2].split()[0] == "Z"


@pytest.mark.parametrize(
    ("printed", "choice", "reason"),
    [
        (r"approve", "approve", ""),
        (r"\n  REJECT.\r\nNo tests.\r\n", "reject", "No tests."),
        (r"Approve: fine\nand small", "approve", "fine\nand small"),
        (r"abstain:\nnot my field", "abstain", "not my field"),
    ],
)
def test_the_first_line_is_the_choice_and_the_rest_its_reason(printed, choice, reason):
    assert decide(f"printf '{printed}'") == Decision(choice, None, reason)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo I approve", "began with 'I approve'"),
        ("echo approve? no", "began with"),
        ("echo approved", "began with"),
        ("true", "began with ''"),
        ("echo approve; echo out of credit >&2; exit 3", "status 3: out of credit"),
        ("yes approve", "printed over 1 MiB"),
        ("echo approve; sleep 60", "ran over"),
    ],
)
def test_anything_else_is_no_decision(command, cause, monkeypatch):
    if "sleep" in command:
        monkeypatch.setattr(program_agent, "TIMEOUT_S", 0.2)
    with pytest.raises(ModelError, match=cause):
        decide(command, "unread " * 100_000)


def test_an_evaluation_counts_only_the_right_choice():
    tasks = [Task(said, "approve") for said in ("approve", "reject", "abstain", "I approve")]
    result = outside.evaluate(EvaluationJob(agent("tail -n 1"), tasks), quiet)
    assert (result.correct, result.entropy) == ([True, False, False, False], None)


def test_it_reads_the_prompt_and_the_task_and_holds_no_keys(monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", "socket")
    monkeypatch.setenv("SWARMD_KEYS", "keys")
    history = (Turn("user", "a"), Turn("assistant", "b"))
    tasks = [
        Task("$(x) é", "Review it.\n\n$(x) é"),
        Task("c", "Review it.\n\nuser: a\n\nassistant: b\n\nuser: c", history),
    ]
    subject = agent("cat; echo $SSH_AUTH_SOCK $SWARMD_KEYS", "exact")
    assert outside.evaluate(EvaluationJob(subject, tasks), quiet).correct == [True, True]


def test_nothing_outlives_the_program_or_its_worker(tmp_path):
    left, running = tmp_path / "left", tmp_path / "running"
    assert decide(f"sleep 60 & echo $! > {left}; echo approve").choice == "approve"
    until(lambda: is_gone(left), 10)

    def close_once_running():
        until(lambda: running.exists() and running.read_text())
        worker.close()

    with Worker() as worker, pytest.raises(ModelError, match="stopped"):
        threading.Thread(target=close_once_running).start()
        worker.decide(DecisionJob(agent(f"echo $$ > {running}; exec sleep 60"), "a"), quiet)
    until(lambda: is_gone(running), 10)


def test_outside_agents_need_no_model_library():
    code = "import sys; from swarmd.models import outside, worker_process; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "llama_cpp", "jinja2"} & set(loaded)
