"""Running a hub's daemon, and the tokens of its HTTP port."""

import ipaddress
import shlex
from pathlib import Path
from typing import TypedDict, Unpack

import click
from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.commands.common import F, json_option, print_json, say
from swarmd.commands.hub import local_hub
from swarmd.daemon import process, tokens
from swarmd.daemon.process import DEFAULT_PORT, Http
from swarmd.ledger.hub import Hub, is_hub
from swarmd.schema.errors import Misuse, SwarmError
from swarmd.schema.values import counted
from swarmd.web import visit_settings
from swarmd.workflows import personal


class HttpOptions(TypedDict):
    port: int | None
    host: str | None
    signer: str | None
    key: str | None
    no_http: bool


def _address(text: str) -> str:
    return str(ipaddress.ip_address("127.0.0.1" if text == "localhost" else text))


def http_options(command: F) -> F:
    options = (
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            help=f"For HTTP. The default is {DEFAULT_PORT}, or a free one if that is taken.",
        ),
        click.option(
            "--host",
            type=_address,
            metavar="ADDRESS",
            help="Listen here and not on 127.0.0.1. Beyond loopback, reading takes a token too.",
        ),
        click.option("--as", "signer", metavar="NAME", help="Sign the dashboard's actions so."),
        click.option("--key", metavar="KEY", help="That member's key file."),
        click.option("--no-http", is_flag=True, help="Open no port."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _served_hub(*, create: bool = False) -> Hub:
    """Outside any swarm, and with no -C, it is the user's own."""
    if click.get_current_context().find_root().params["folder"] or personal.is_in_a_swarm(Path()):
        return local_hub()
    path = personal.hub_path()
    if create and personal.create():
        say(f"There is no hub here, so this made one for you alone: {path}", err=True)
    if not is_hub(path):
        raise SwarmError("this is not a hub or a clone; name one with -C, or run `swarmd start`")
    return Hub(path)


def _http(hub: Hub, options: HttpOptions, earlier: Http) -> Http | None:
    if options["no_http"]:
        if any(options.get(name) is not None for name in ("port", "host", "signer", "key")):
            raise Misuse("--no-http opens no port, so leave out --port, --host, --as and --key")
        return None
    visit_settings.from_environment()
    port = earlier.port if options["port"] is None else options["port"]
    http = replace(earlier, host=options["host"] or earlier.host, port=port)
    member, key = options["signer"], options["key"]
    if not (member or key or http.key) and hub.path == personal.hub_path().resolve():
        key = str(personal.key_path())
    if not (member or key):
        return http
    with SwarmConsensus(hub.path) as client:
        member, signing_key = client.connection.keyring.signer(client.config(), member, key)
    if not signing_key.can_sign():
        raise SwarmError(f"the daemon cannot sign with the key of {member}; `ssh-add` it first")
    return replace(http, member=member, key=str(signing_key.path))


@click.command()
@http_options
@click.option("--ready-fd", type=int, hidden=True)
def run(ready_fd: int | None, **options: Unpack[HttpOptions]) -> None:
    """Run the daemon in the foreground, logging to standard error."""
    from swarmd.workflows.serve import serve

    hub = _served_hub(create=True)
    serve(hub, _http(hub, options, Http()), ready_fd)


@click.command()
@http_options
@json_option
def start(as_json: bool, **options: Unpack[HttpOptions]) -> None:
    """Start the daemon and its dashboard in the background, and return once it serves.

    Outside any swarm, it makes and serves a hub for you alone.
    """
    hub = _served_hub(create=True)
    _start(hub, _http(hub, options, Http()), as_json)


@click.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the daemon. The hub still accepts valid pushes."""
    stopped = process.stop(_served_hub().folder)
    if as_json:
        print_json({"running": False, "stopped_pid": stopped and stopped.pid})
    else:
        say(f"Stopped the daemon (pid {stopped.pid})." if stopped else "No daemon was running.")


@click.command()
@http_options
@json_option
def restart(as_json: bool, **options: Unpack[HttpOptions]) -> None:
    """Stop the daemon if it runs, then start it with the options that it had."""
    hub = _served_hub()
    daemon = process.running(hub.folder)
    if daemon and daemon.http is None and all(v is None or v is False for v in options.values()):
        options["no_http"] = True
    http = _http(hub, options, (daemon and daemon.http) or Http())
    if http and not (daemon and daemon.port == http.port):
        from swarmd.daemon.http_port import listen

        listen(http).close()  # A port that is taken must not cost the daemon that runs.
    process.stop(hub.folder)
    _start(hub, http, as_json)


def _start(hub: Hub, http: Http | None, as_json: bool) -> None:
    daemon = process.start(hub.path, hub.folder, http)
    if as_json:
        print_json({"running": True, "pid": daemon.pid, "port": daemon.port, "url": daemon.url})
        return
    say(f"Serving {hub.path} (pid {daemon.pid}). Log: {hub.folder / process.LOG}")
    if daemon.http and daemon.http.member:
        say(f"Dashboard, as {daemon.http.member}: {daemon.url}/#{tokens.read(hub.folder).operator}")
    elif daemon.http:
        command = shlex.join(["swarmd", "-C", str(hub.path), "token"])
        say(f"Dashboard: {daemon.url}/  (its actions take the token from `{command}`)")


@click.command()
@click.option("--member", is_flag=True, help="The token that reads and pushes, but signs nothing.")
@click.option("--renew", is_flag=True, help="Replace both tokens, at once.")
@json_option
def token(member: bool, renew: bool, as_json: bool) -> None:
    """Print the operator's token for the dashboard and the HTTP API."""
    found = tokens.read(_served_hub().folder, renew=renew)
    shown = found.member if member else found.operator
    if as_json:
        print_json({"token": shown})
    else:
        say(shown)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the daemon, the ledger and any model job. Exits 1 if no daemon runs."""
    from swarmd.commands.progress import describe
    from swarmd.workflows.status import status

    now = status(_served_hub())
    if as_json:
        print_json(now)
    else:
        activity, url = now.activity, f" at {now.url}" if now.url else ""
        daemon = f"running (pid {now.pid}){url}" if now.running else "stopped; run `swarmd start`"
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
