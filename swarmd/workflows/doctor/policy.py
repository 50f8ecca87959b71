"""Whether the policy can be met, and its checks can run here."""

from collections.abc import Iterator
from pathlib import Path

from swarmd import sandbox
from swarmd.client import SwarmConsensus
from swarmd.consensus.advice import warnings
from swarmd.consensus.checks import may_report
from swarmd.consensus.state import State
from swarmd.schema.config import Config
from swarmd.workflows.doctor.findings import Finding, ok, problem, warning


def check_policy(state: State) -> Iterator[Finding]:
    found = warnings(state.config)
    for text in found:
        yield warning("policy", text, "try a change with `swarmd policy check`")
    if (pause := state.position.pause) is not None:
        yield warning("policy", f"{pause.by} has paused all landing", "run `swarmd resume`")
    elif not found:
        yield ok("policy", "no lock-out found")


def check_sandbox(path: Path, config: Config, in_hub: bool) -> Iterator[Finding]:
    """Only where the node has checks to run."""
    checks = [name for name in config.policy.checks if may_report(config, config.node[0], name)]
    if not (checks and in_hub):
        return
    with SwarmConsensus(path) as client:
        tools, hidden = client.connection.sandbox_paths()
    if reason := sandbox.why_unavailable(tools=tools, hidden=hidden):
        yield problem("sandbox", f"{', '.join(checks)} cannot run, so the queue waits", reason)
    else:
        yield ok("sandbox", f"bubblewrap can run {', '.join(checks)}")
