"""Jobs on a real Ray cluster of a head and two machines."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from job_support import in_training, recorded_outcomes, tiny_swarm, workers, workers_under
from ray_cluster import AUTHENTICATION, Cluster, free_port
from support import cli, cli_json, git, until

from swarmd.models import cluster_files, extras
from swarmd.models.cluster import WAITING_FOR_ROOM, ClusterWorker
from swarmd.models.jobs import EvaluationJob, Program, Subject
from swarmd.models.store import file_sha256
from swarmd.schema.errors import MissingExtra, ModelError
from swarmd.schema.suite import Scoring, Task
from swarmd.workflows.jobs import cancel, list_jobs, request_training, retry

pytestmark = pytest.mark.models
MACHINES = ("one", "two")


@pytest.fixture
def cluster(monkeypatch):
    for name, value in AUTHENTICATION.items():
        monkeypatch.setenv(name, value)
    cluster = Cluster()
    yield cluster
    cluster.close()


def trainers(cluster):
    """By machine. Only a worker that trains loads torch."""
    found = {}
    for name in MACHINES:
        for worker in workers(cluster.processes(name)):
            with suppress(psutil.Error):
                if any("libtorch" in mapped.path for mapped in worker.memory_maps()):
                    found[name] = worker
    return found


def test_jobs_run_side_by_side_and_outlive_a_machine(cluster, make_swarm, tiny_model, monkeypatch):
    settings = ("training.automatic=false", "training.epochs=10", "training.batch_size=1")
    swarm = tiny_swarm(make_swarm, tiny_model, monkeypatch, ["agent", "other"], *settings)
    log = swarm.hub / "swarmd/daemon.log"
    git(swarm.hub, "config", "swarmd.ray", cluster.address)
    with monkeypatch.context() as patch:
        patch.setenv("A_SECRET", "of the node")
        pid = swarm.start()
    until(lambda: len(list_jobs(swarm.client).stuck) == 2)
    assert "cannot reach the Ray cluster" in cli(swarm.hub, "status").stdout
    for agent_id in ("agent", "other"):
        cancel(swarm.client, agent_id)

    cluster.start_head()
    for name in MACHINES:
        cluster.start_machine(name)
    for agent_id in ("agent", "other"):
        retry(swarm.client, agent_id)
    until(lambda: all(agent.records for agent in swarm.client.agents()))

    request_training(swarm.client, "other")
    in_training(swarm, "other")
    [(survivor, held)] = trainers(cluster).items()
    held.suspend()
    assert "A_SECRET" not in held.environ()
    request_training(swarm.client, "agent")
    in_training(swarm, "agent")
    assert (len(list_jobs(swarm.client).running), workers_under(pid)) == (2, [])
    for name in MACHINES:
        received = cluster.folder / name / "received" / Path(tiny_model.path).name
        assert file_sha256(received) == tiny_model.sha256

    cluster.kill(next(name for name in MACHINES if name != survivor))
    [waiting] = until(lambda: list_jobs(swarm.client).waiting)
    assert (waiting.agent_id, waiting.progress.stage) == ("agent", WAITING_FOR_ROOM)
    cancel(swarm.client, "other")
    with suppress(psutil.NoSuchProcess):
        held.resume()
    until(lambda: not workers([held]))
    [proposal] = until(swarm.client.proposals, 120)
    until(lambda: recorded_outcomes(swarm) == ["started", "started", "cancelled", "gain"])
    assert log.read_text().count("event=cluster_machine_lost") >= 1

    # The adapter that came back goes out again, and does there what it does here.
    swarm.vote(proposal, "a")
    swarm.client.merge(proposal)
    [record] = until(lambda: swarm.client.agent("agent").records)
    assert record.fitness > 0.8
    assert log.read_text().count(f"sha256={tiny_model.sha256} bytes=") == 2

    cluster.kill("head")
    assert "cannot reach" in cli(swarm.hub, "eval", "agent", status=1).stderr
    swarm.client.merge(swarm.propose())
    git(swarm.hub, "config", "--unset", "swarmd.ray")
    assert cli_json(swarm.hub, "eval", "agent", "--recheck")["adapter"] == "applied"


def test_an_outside_agent_never_leaves_this_machine():
    subject = Subject(Program(f"echo {os.getpid()}"), "p", Scoring("exact"), [])
    with ClusterWorker(f"127.0.0.1:{free_port()}") as worker:
        job = EvaluationJob(subject, [Task("which", str(os.getpid()))])
        assert worker.evaluate(job, lambda _: None).correct == [True]


def test_a_wrong_address_or_a_missing_extra_is_named(tiny_subject, monkeypatch):
    job = EvaluationJob(tiny_subject, [Task("the fox", "yes")])
    with ClusterWorker("local") as worker:  # to Ray, an order to start a cluster
        with pytest.raises(ModelError, match="set it to HOST:PORT"):
            worker.evaluate(job, print)
        monkeypatch.setitem(extras._MODULES, "cluster", ("no_such_module",))
        with pytest.raises(MissingExtra, match="cluster extra"):
            worker.evaluate(job, print)


def test_a_file_arrives_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_files, "CHUNK_BYTES", 7)
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(bytes(range(100)))
    with source.open("rb") as file:
        chunks = list(cluster_files.chunks(file))
    assert max(map(len, chunks)) == 7
    for sent, intact in ((chunks[:-1], False), (chunks[::-1], False), (chunks, True)):
        arrival = cluster_files.Arrival(target)
        for chunk in sent:
            arrival.write(chunk)
        assert arrival.keep_if(file_sha256(source)) == target.exists() == intact
    assert target.read_bytes() == source.read_bytes()
    assert sorted(tmp_path.iterdir()) == [source, target]
