"""Creating a hub, and finding the one that a command means."""

import shlex
from collections.abc import Container, Sequence
from pathlib import Path

import click
from msgspec import structs

from swarmd.client import SwarmConsensus
from swarmd.client.transports import Direct
from swarmd.commands.common import json_option, print_json, say, to_decimal
from swarmd.consensus.advice import spare_key_advice
from swarmd.ledger.hub import Hub, is_hub
from swarmd.schema.errors import Misuse, SwarmError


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
