"""Checks of the model set-up. What is missing is a problem only where agents must run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from swarmd.models import endpoints, extras, store
from swarmd.schema.config import AgentFile
from swarmd.schema.errors import MissingExtra
from swarmd.workflows.doctor.findings import Finding, ok, problem, warning


def check_models(agents: Mapping[str, AgentFile], in_hub: bool) -> Iterator[Finding]:
    lacking = problem if in_hub and agents else warning
    local: dict[tuple[str, str], list[str]] = {}
    for id_, a in agents.items():
        for name, due in (a.model, a.model_sha256), (a.training_base_model, a.training_base_sha256):
            if name and due:
                local.setdefault((name, due), []).append(id_)
    for extra in get_args(extras.Extra):
        try:
            extras.require(extra)
        except MissingExtra as error:
            report = lacking if extra == "inference" and local else warning
            yield report(extra, "the extra is not installed", str(error).partition("; ")[2])
        else:
            yield ok(extra, "the extra is installed")

    for url in sorted({agent.endpoint for agent in agents.values() if agent.endpoint}):
        if endpoints.is_connected(url):
            yield ok("endpoint", f"{url} is connected")
        else:
            yield lacking(
                "endpoint", f"{url} is not connected", f"run `swarmd model connect {url}`"
            )

    for (name, due), ids in sorted(local.items()):
        users = ", ".join(ids)
        what, pull = f"{name}, the model of {users},", f"run `swarmd model pull {name}`"
        if model := store.find(due):
            if store.file_sha256(Path(model.path)) == due:
                yield ok("model", f"{what} is intact")
            else:
                yield lacking("model", f"{what} is damaged in {model.path}", pull)
        elif other := store.find(name):
            step = "pull the very file that the agent was added with, or add the agent again"
            yield lacking("model", f"{what} has SHA-256 {other.sha256} here, not {due}", step)
        else:
            yield lacking("model", f"{what} is not pulled", pull)
