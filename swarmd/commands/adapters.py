"""Users' own adapters. Attaching or detaching one opens a proposal."""

from pathlib import Path
from typing import Unpack

import click

from swarmd.client import SwarmConsensus
from swarmd.commands.common import json_option, print_json, proposal_options, say
from swarmd.commands.completion import agent_argument
from swarmd.commands.configuring import ProposalOptions, propose_edit
from swarmd.commands.progress import showing_progress
from swarmd.workflows import adapters

_source = click.argument("source", metavar="PATH", type=click.Path(exists=True, path_type=Path))


@click.group()
def adapter() -> None:
    """Check, attach or detach a LoRA adapter of your own."""


@adapter.command("validate")
@agent_argument
@_source
@json_option
def validate_adapter(agent_id: str, source: Path, as_json: bool) -> None:
    """Check a PEFT folder or a GGUF adapter against an agent's model. Exits 0 only if it fits."""
    checked, _ = _validate(SwarmConsensus(), agent_id, source)
    if as_json:
        print_json(checked)
    else:
        say(
            f"It fits {agent_id}: rank {checked.rank}, {checked.tensors} tensors, "
            f"{checked.size / 1e6:.1f} MB, and logits change by up to {checked.logit_change:.3g}.",
            f"As a GGUF its SHA-256 is {checked.sha256}",
        )


@adapter.command("attach")
@agent_argument
@_source
@proposal_options
def attach_adapter(agent_id: str, source: Path, **options: Unpack[ProposalOptions]) -> None:
    """Check a PEFT folder or a GGUF adapter, store it in the hub, and propose it."""
    client = SwarmConsensus()
    change = adapters.attachment(client, *_validate(client, agent_id, source))
    propose_edit(client, *change, options)


@adapter.command("detach")
@agent_argument
@proposal_options
def detach_adapter(agent_id: str, **options: Unpack[ProposalOptions]) -> None:
    """Propose running an agent without its adapter."""
    client = SwarmConsensus()
    propose_edit(client, *adapters.detachment(client, agent_id), options)


def _validate(
    client: SwarmConsensus, agent_id: str, source: Path
) -> tuple[adapters.AdapterReport, bytes]:
    with showing_progress() as report:
        checked, content = adapters.validate(client, agent_id, source, report)
    say(*(f"warning: {warning}" for warning in checked.warnings), err=True)
    return checked, content
