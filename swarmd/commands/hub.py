"""Creating a hub and running its daemon."""

import shlex
from collections.abc import Container, Sequence
from pathlib import Path

import click
from msgspec import structs

from swarmd.client import SwarmConsensus
from swarmd.client.transports import Direct
from swarmd.commands.common import counted, json_option, print_json, say, to_decimal
from swarmd.consensus.advice import spare_key_advice
from swarmd.daemon import process
from swarmd.ledger.hub import Hub, is_hub
from swarmd.schema.errors import Misuse, SwarmError

port_option = click.option(
    "--port", type=click.IntRange(0, 65535), help="Also answer GET /healthz on this loopback port."
)


def local_hub() -> Hub:
    """This folder, or the hub of this clone if that is on this machine."""
    if is_hub(Path.cwd()):
        return Hub(Path.cwd())
    with SwarmConsensus() as client:
        if isinstance(transport := client.connection.transport, Direct):
            return transport.hub
    raise SwarmError("this is not a hub, nor a clone of one of yours; name the hub with -C")


def _by_name(
    option: str, pairs: Sequence[str], known: Container[str] | None = None
) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and value):
            raise Misuse(f"{option} takes NAME=VALUE, not {pair!r}")
        if known is not None and name not in known:
            raise Misuse(f"{option} names {name}, who has no --member {name}=KEY.pub")
        values.setdefault(name, []).append(value)
    return values


@click.command()
@click.argument("hub", type=click.Path(path_type=Path))
@click.option(
    "--member",
    "members",
    metavar="NAME=KEY.pub",
    multiple=True,
    required=True,
    help="A founding member. Repeat it for each.",
)
@click.option("--from", "source", metavar="URL", help="Import this repository with its history.")
@click.option(
    "--threshold",
    default="supermajority",
    show_default=True,
    help="Or majority, unanimous, or a percentage.",
)
@click.option(
    "--email",
    "emails",
    metavar="NAME=ADDRESS",
    multiple=True,
    help="Credit this author's imported commits to a member.",
)
@click.option(
    "--base",
    "bases",
    metavar="NAME=WEIGHT",
    multiple=True,
    help="Start a member below 1.0, on probation.",
)
@click.option(
    "--role",
    "roles",
    metavar="NAME=ROLE",
    multiple=True,
    help="Give a member a role beside voter, such as veto.",
)
@json_option
def init(
    hub: Path,
    members: Sequence[str],
    source: str | None,
    threshold: str,
    emails: Sequence[str],
    bases: Sequence[str],
    roles: Sequence[str],
    as_json: bool,
) -> None:
    """Create a hub: the repository that members push to."""
    from swarmd.client.config_edits import read_public_key
    from swarmd.commands.reading import print_weights
    from swarmd.workflows.init import Founder, create_hub

    keys = _by_name("--member", members)
    addresses, weights = _by_name("--email", emails, keys), _by_name("--base", bases, keys)
    granted = _by_name("--role", roles, keys)
    founders = {
        name: Founder(
            [read_public_key(path) for path in paths],
            addresses.get(name, ()),
            to_decimal(weights[name][-1]) if name in weights else None,
            list(dict.fromkeys(["voter", *granted.get(name, ())])),
        )
        for name, paths in keys.items()
    }
    created = create_hub(hub, founders, source=source, threshold=threshold)
    with SwarmConsensus(created.hub) as client:
        advice = spare_key_advice(client.config())
    if as_json:
        print_json(structs.asdict(created) | {"advice": advice})
        return
    imported = f", with {created.imported_commits} imported commits" if source else ""
    say(
        f"Created {created.hub}, governing {created.branch}{imported}.",
        f"Genesis: {created.genesis}",
        "",
    )
    print_weights(created.weights)
    say(*(f"Left out {ref}: its name collides with swarmd's." for ref in created.left_out))
    say(*(["", f"Advice: {advice}."] if advice else []))
    say("", f"Next: swarmd -C {shlex.quote(str(hub))} start")


@click.command()
@port_option
@click.option("--ready-fd", type=int, hidden=True)
def run(port: int | None, ready_fd: int | None) -> None:
    """Run the daemon in the foreground, logging to standard error."""
    from swarmd.workflows.serve import serve

    serve(local_hub(), port, ready_fd)


@click.command()
@port_option
@json_option
def start(port: int | None, as_json: bool) -> None:
    """Start the daemon in the background, and return once it serves."""
    _start(local_hub(), port, as_json)


@click.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the daemon. The hub still accepts valid pushes."""
    stopped = process.stop(local_hub().folder)
    if as_json:
        print_json({"running": False, "stopped_pid": stopped and stopped.pid})
    else:
        say(f"Stopped the daemon (pid {stopped.pid})." if stopped else "No daemon was running.")


@click.command()
@port_option
@json_option
def restart(port: int | None, as_json: bool) -> None:
    """Stop the daemon if it runs, then start it."""
    hub = local_hub()
    stopped = process.stop(hub.folder)
    _start(hub, stopped.port if stopped and port is None else port, as_json)


def _start(hub: Hub, port: int | None, as_json: bool) -> None:
    daemon = process.start(hub.path, hub.folder, port)
    if as_json:
        print_json({"running": True, "pid": daemon.pid, "port": daemon.port})
    else:
        say(f"Serving {hub.path} (pid {daemon.pid}). Log: {hub.folder / process.LOG}")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the daemon, the ledger and any model job. Exits 1 if no daemon runs."""
    from swarmd.commands.progress import describe
    from swarmd.workflows.status import status

    now = status(local_hub())
    if as_json:
        print_json(now)
    else:
        activity, port = now.activity, f", port {now.port}" if now.port else ""
        daemon = f"running (pid {now.pid}{port})" if now.running else "stopped; run `swarmd start`"
        say(
            f"daemon     {daemon}",
            f"hub        {now.hub}",
            f"log        {now.log}",
            f"genesis    {now.genesis}",
            f"branch     {now.branch} at {now.head[:10]}",
            f"ledger     {counted(now.entries, 'entry')}, {counted(now.decisions, 'decision')},"
            f" {counted(now.unrecorded, 'event')} waiting",
            f"proposals  {now.open} open, {now.queued} queued",
        )
        say(
            *(
                [f"paused     by {now.queue.paused_by}; `swarmd resume` ends it"]
                if now.queue.paused_by
                else []
            )
        )
        say(*(f"checks     {line}" for line in now.queue.waiting_for))
        for job in activity.running:
            step = f": {describe(job.progress)}" if job.progress else ""
            say(f"working    {job.job} {job.owner}{step}")
        if activity.waiting:
            say(f"waiting    {counted(activity.waiting, 'job')}; see `swarmd jobs`")
        say(*(f"stuck      {agent_id}: {why}" for agent_id, why in activity.stuck.items()))
    raise SystemExit(0 if now.running else 1)
