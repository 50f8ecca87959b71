import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from tiny_models import quiet

from swarmd.models.jobs import EvaluationJob, LocalModel
from swarmd.models.worker import Worker
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task

PARENT = """
import sys, msgspec
from swarmd.models.jobs import EvaluationJob
from swarmd.models.worker import Worker
worker = Worker()
def report(progress):
    print(worker._process._child.pid, flush=True)
    sys.stdin.read()
worker.evaluate(msgspec.json.decode(sys.argv[1], type=EvaluationJob), report)
"""


@pytest.fixture
def job(tiny_subject):
    return EvaluationJob(tiny_subject, [Task("the fox", "yes")])


@pytest.fixture
def stuck_job(job, tmp_path):
    """Reports once and then blocks for good, opening a model that is a pipe with no writer."""
    os.mkfifo(tmp_path / "pipe")
    return replace(
        job,
        subject=replace(
            job.subject, model=LocalModel(str(tmp_path / "pipe"), job.subject.model.sha256)
        ),
    )


def test_the_interface_imports_no_model_library():
    code = (
        "import sys; from swarmd.models import extras, jobs, pull, store, suite_files, worker; "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "llama_cpp", "gguf", "huggingface_hub"} & set(loaded)


@pytest.mark.models
def test_a_crash_is_an_error_and_the_next_job_runs(job, stuck_job, capfd):
    with Worker() as worker:
        with pytest.raises(ModelError, match=r"crashed \(Segmentation fault"):
            worker.evaluate(stuck_job, lambda _: worker._process._child.send_signal(signal.SIGSEGV))
        assert len(worker.evaluate(job, quiet).correct) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.models
def test_closing_from_another_thread_ends_the_job(stuck_job):
    worker = Worker()
    with pytest.raises(ModelError, match="stopped"):
        worker.evaluate(stuck_job, lambda _: threading.Thread(target=worker.close).start())


@pytest.mark.models
def test_an_abandoned_job_does_not_answer_the_next(model_worker, job):
    with pytest.raises(ZeroDivisionError):
        model_worker.evaluate(job, lambda _: 1 / 0)
    assert len(model_worker.evaluate(replace(job, tasks=job.tasks * 3), quiet).correct) == 3


@pytest.mark.models
@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_the_worker_runs_at_low_priority_and_dies_with_its_parent(stuck_job):
    command = [sys.executable, "-c", PARENT, msgspec.json.encode(stuck_job)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        priority, death = os.getpriority(os.PRIO_PROCESS, pid), os.pidfd_open(pid)
        parent.kill()
    assert select.select([death], [], [], 60)[0]
    os.close(death)
    assert priority == min(19, os.nice(0) + 10)


@pytest.mark.models
def test_the_current_directory_cannot_supply_modules(job, tmp_path, monkeypatch):
    (tmp_path / "msgspec.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    with Worker() as worker:
        assert len(worker.evaluate(job, quiet).correct) == 1


@pytest.mark.models
def test_a_model_corrupted_even_after_loading_is_an_error(model_worker, job, tmp_path):
    path = Path(shutil.copy(job.subject.model.path, tmp_path))
    job = replace(
        job, subject=replace(job.subject, model=LocalModel(str(path), job.subject.model.sha256))
    )
    model_worker.evaluate(job, quiet)
    with path.open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"rot")
    with pytest.raises(ModelError, match=r"is corrupt.*swarmd model pull"):
        model_worker.evaluate(job, quiet)
    path.unlink()
    with pytest.raises(ModelError, match="cannot read the model"):
        model_worker.evaluate(job, quiet)
