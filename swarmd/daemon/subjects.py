"""Gathering what a model job needs of an agent: its model, adapter and tasks."""

import shlex
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from swarmd.client.connection import Connection
from swarmd.ledger import trees
from swarmd.ledger.objects import BLOB
from swarmd.ledger.view import View
from swarmd.models import extras, store
from swarmd.models.jobs import Endpoint, LocalModel, Note, Program, Report, Subject
from swarmd.schema import suite
from swarmd.schema.config import AgentFile, Config, tasks_path
from swarmd.schema.errors import Misuse, ModelError, Refused
from swarmd.schema.statements import NONE


def gather(
    connection: Connection,
    view: View,
    agent_id: str,
    report: Report = lambda _: None,
    as_of: tuple[str, Config] | None = None,
    command: str | None = None,
) -> tuple[Subject, suite.Parts]:
    """`as_of` is an earlier head with its configuration. `command` consents to a program."""
    view.state.registry.agent(agent_id)
    head, config = as_of or (view.state.position.head, view.state.config)
    file = config.agents.get(agent_id)
    if file is None:
        raise Refused(f"{agent_id} has records but no model or suite; see `swarmd agent add`")
    if file.suite not in config.suites:
        raise Refused(f"the suite {file.suite} of {agent_id} is not merged; see `swarmd suite add`")
    model, scoring = _model_of(agent_id, file, command), config.suites[file.suite].scoring
    tasks = read_tasks(view, head, file.suite)
    adapter = str(adapter_file(connection, file.adapter)) if file.adapter else None
    report(Note("adapter_resolution", {"adapter": file.adapter or NONE, "path": adapter or NONE}))
    tools, hidden = connection.sandbox_paths()
    choices = suite.choices(tasks) if scoring.scorer == "choice" else []
    paths = list(map(str, tools)), list(map(str, hidden))
    return Subject(model, file.prompt, scoring, choices, adapter, *paths), suite.split(tasks)


def read_tasks(view: View, head: str, name: str) -> list[suite.Task]:
    tree = view.objects.commit(head).tree
    return suite.decode_tasks(trees.read_file(view.objects, tree, tasks_path(name)) or b"")


def _model_of(
    agent_id: str, file: AgentFile, command: str | None
) -> LocalModel | Endpoint | Program:
    """A vote alone must not run a program on this machine, so its owner has to give `command`."""
    if command != file.command:
        if file.command is None:
            raise Misuse(f"{agent_id} runs on {file.model}, not on a command; leave out --command")
        raise Refused(
            f"{agent_id} is an outside program, which runs only when you ask for it, outside any"
            f" sandbox: pass --command {shlex.quote(file.command)}"
        )
    if file.command is not None:
        return Program(file.command)
    if file.endpoint is not None:
        return Endpoint(file.endpoint, file.model or "")
    return local_model(file.model, file.model_hash)


def local_model(name: str | None, digest: str) -> LocalModel:
    extras.require("inference")
    model = store.find(digest)
    if model is None:
        raise ModelError(
            f"this machine lacks the model {name} with SHA-256 {digest};"
            " get it with `swarmd model pull`"
        )
    return LocalModel(model.path, model.sha256)


def adapter_file(connection: Connection, digest: str) -> Path:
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
