"""Checks of the model set-up. What is missing is a problem only where agents must run."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from swarmd.models import extras, store
from swarmd.schema.config import AgentFile
from swarmd.schema.errors import MissingExtra
from swarmd.workflows.doctor.findings import Finding, ok, problem, warning


def check_models(agents: Mapping[str, AgentFile], in_hub: bool) -> Iterator[Finding]:
    lacking = problem if in_hub and agents else warning
    for extra in get_args(extras.Extra):
        try:
            extras.require(extra)
        except MissingExtra as error:
            report = lacking if extra == "inference" else warning
            yield report(extra, "the extra is not installed", str(error).partition("; ")[2])
        else:
            yield ok(extra, "the extra is installed")

    local = {(a.model, a.model_sha256) for a in agents.values() if a.model and a.model_sha256}
    for name, due in sorted(local):
        users = ", ".join(id_ for id_, agent in agents.items() if agent.model_sha256 == due)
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
