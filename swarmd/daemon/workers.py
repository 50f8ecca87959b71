"""Where model jobs run: on this machine, or on the cluster that its owner has named."""

from swarmd.client.connection import Connection
from swarmd.ledger.git import git
from swarmd.models.cluster import ClusterWorker, scores_anywhere
from swarmd.models.worker import Worker
from swarmd.schema.config import Config


def cluster_address(connection: Connection) -> str | None:
    """From Git's settings and never the policy, so that no vote can send jobs elsewhere."""
    git_dir = connection.transport.git_dir
    return git(git_dir, "config", "--default=", "--get", "swarmd.ray").strip() or None


def open_worker(connection: Connection) -> Worker:
    return worker_at(cluster_address(connection))


def worker_at(address: str | None, *, programs: bool = True) -> Worker:
    return ClusterWorker(address, programs=programs) if address else Worker(programs=programs)


def can_travel(config: Config, agent_id: str | None) -> bool:
    """Whether a cluster, if there is one, takes the jobs of this agent, or of a whole swarm."""
    if agent_id is None:
        return True
    file = config.agents.get(agent_id)
    suite = config.suites.get(file.suite) if file and file.model_sha256 else None
    return suite is not None and scores_anywhere(suite.scoring)
