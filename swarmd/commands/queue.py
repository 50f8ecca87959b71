"""The merge queue: looking at it, pausing it, and its checks."""

from collections.abc import Sequence
from typing import BinaryIO

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import (
    json_option,
    print_json,
    print_notes,
    print_proposed,
    reason_option,
    say,
    signer_options,
)
from swarmd.commands.completion import proposal_argument

_LOG_CHUNK_BYTES = 1024 * 1024


@click.command()
@json_option
def queue(as_json: bool) -> None:
    """Show what has passed and waits to land, and what is being checked."""
    now = SwarmConsensus().queue()
    if as_json:
        print_json(now)
        return
    if now.paused_by:
        reason = " ".join((now.pause_reason or "no reason given").split())
        say(f"paused    by {now.paused_by}: {reason}")
    say(f"queued    {', '.join(now.queued) or 'nothing'}")
    if not now.paused_by:
        say(*(f"held      {name}: {'; '.join(why)}" for name, why in now.held.items()))
    if now.checking:
        say(f"checking  {', '.join(now.checking)}", f"tree      {now.tree}")
        say(*(f"waiting   {line}" for line in now.waiting_for))


@click.command()
@reason_option
@signer_options
@json_option
def pause(reason: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Stop all landing at once. Takes the veto role, or runs in the hub."""
    print_notes(SwarmConsensus().pause(signer, reason=reason, key=key), as_json)


@click.command()
@reason_option
@signer_options
@json_option
def resume(reason: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """End a pause."""
    print_notes(SwarmConsensus().resume(signer, reason=reason, key=key), as_json)


@click.command()
@proposal_argument
@signer_options
@json_option
def retry(name: str, signer: str | None, key: str | None, as_json: bool) -> None:
    """Check a proposal again after a failure. It keeps its votes."""
    print_proposed(SwarmConsensus().retry(name, signer, key=key), as_json)


@click.group()
def check() -> None:
    """Run the policy's checks here, or report one that ran elsewhere."""


commit_option = click.option(
    "--commit", default="HEAD", show_default=True, metavar="REV", help="The commit or tree checked."
)


@check.command("run")
@click.argument("names", metavar="[CHECK]...", nargs=-1)
@commit_option
@click.option("--report", is_flag=True, help="Also sign and send the results, as a checker.")
@signer_options
@json_option
def run_checks(
    names: Sequence[str],
    commit: str,
    report: bool,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Run checks in the sandbox, as the daemon would. Exits 0 only if all pass."""
    client = SwarmConsensus()
    outcomes = client.run_checks(commit, tuple(names))
    for outcome in outcomes:
        if not as_json:
            result = "passed" if outcome.passed else "failed"
            say(*outcome.log.splitlines(), f"{outcome.check}: {result} on the tree {outcome.tree}")
        if report:
            say(*client.send_outcome(outcome, signer, key=key), err=as_json)
    if as_json:
        print_json(outcomes)
    raise SystemExit(0 if all(outcome.passed for outcome in outcomes) else 1)


@check.command("report")
@click.argument("name", metavar="CHECK")
@click.argument("result", type=click.Choice(["pass", "fail"], case_sensitive=False))
@commit_option
@click.option(
    "--log", type=click.File("rb"), help="A file whose end to keep; - for standard input."
)
@click.option("--coverage", metavar="SHARE", help="Test coverage, such as 0.83 or 83%.")
@click.option("--quality", metavar="SHARE", help="Code quality, on the same scale.")
@signer_options
@json_option
def report_check(
    name: str,
    result: str,
    commit: str,
    log: BinaryIO | None,
    coverage: str | None,
    quality: str | None,
    signer: str | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Sign the result of outside CI, on a checkout of the branch swarm/candidate."""
    end = b""
    while log and (chunk := log.read(_LOG_CHUNK_BYTES)):
        end = (end + chunk)[-_LOG_CHUNK_BYTES:]
    text = end.decode("utf-8-sig", "replace")
    notes = SwarmConsensus().report_check(
        name,
        result == "pass",
        commit,
        signer,
        log=text,
        coverage=coverage,
        quality=quality,
        key=key,
    )
    print_notes(notes, as_json)
