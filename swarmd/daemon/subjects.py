"""Gathering what a model job needs of an agent: its model, adapter and tasks."""

from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from swarmd.client.connection import Connection
from swarmd.ledger import trees
from swarmd.ledger.objects import BLOB
from swarmd.ledger.view import View
from swarmd.models import extras, store
from swarmd.models.jobs import LocalModel, Subject
from swarmd.schema import suite
from swarmd.schema.config import tasks_path
from swarmd.schema.errors import ModelError, Refused


def gather(connection: Connection, view: View, agent_id: str) -> tuple[Subject, suite.Parts]:
    state = view.state
    state.registry.agent(agent_id)
    file = state.config.agents.get(agent_id)
    if file is None:
        raise Refused(f"{agent_id} has records but no model or suite; see `swarmd agent add`")
    if file.suite not in state.config.suites:
        raise Refused(f"the suite {file.suite} of {agent_id} is not merged; see `swarmd suite add`")
    model = local_model(file.model, file.model_hash)
    tree = view.objects.commit(state.position.head).tree
    tasks = suite.decode_tasks(trees.read_file(view.objects, tree, tasks_path(file.suite)) or b"")
    scoring = state.config.suites[file.suite].scoring
    choices = suite.choices(tasks) if scoring.scorer == "choice" else []
    adapter = str(_adapter_file(connection, file.adapter)) if file.adapter else None
    subject = Subject(model, file.prompt, scoring, choices, adapter)
    return subject, suite.split(tasks)


def local_model(name: str | None, digest: str) -> LocalModel:
    extras.require("inference")
    model = store.find(digest)
    if model is None:
        raise ModelError(
            f"this machine lacks the model {name} with SHA-256 {digest};"
            " get it with `swarmd model pull`"
        )
    return LocalModel(model.path, model.sha256)


def _adapter_file(connection: Connection, digest: str) -> Path:
    """llama.cpp reads only files, so the blob is copied out, and checked on every use."""
    transport = connection.transport
    blob = transport.adapter(digest)
    content = None if blob is None else transport.objects.read(blob, BLOB)
    if content is None or sha256(content).hexdigest() != digest:
        raise ModelError(
            f"the adapter {digest} is missing from the hub or corrupt; push it there again, or"
            " propose removing `adapter` from the agent's file"
        )
    path = connection.folder / "adapters" / f"{digest}.gguf"
    if not path.exists() or store.file_sha256(path) != digest:
        path.parent.mkdir(exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as copy:
            copy.write(content)
        Path(copy.name).replace(path)
    return path
