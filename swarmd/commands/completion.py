"""Completion in a shell, of commands, options, and the names of proposals and agents."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import click

from swarmd.client import SwarmConsensus
from swarmd.consensus.state import State
from swarmd.schema.errors import SwarmError

_Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completing(names: Callable[[State], Iterable[str]]) -> _Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        with (
            suppress(SwarmError, OSError),
            closing(SwarmConsensus(context.find_root().params.get("folder") or ".")) as client,
            # What was last read here: a key press must not wait for a fetch.
            client.connection.index.state() as state,
        ):
            return (
                [name for name in names(state) if name.startswith(start)] if state.founded else []
            )
        return []

    return complete


_undecided = _completing(lambda state: dict(state.undecided.items()))
undecided_argument = click.argument("name", shell_complete=_undecided)
_proposals = _completing(lambda state: dict(state.proposals.items()))
proposal_argument = click.argument("name", shell_complete=_proposals)
_agents = _completing(lambda state: state.registry.ids())
agent_argument = click.argument("agent_id", metavar="ID", shell_complete=_agents)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script, as for: eval "$(swarmd completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "swarmd", "_SWARMD_COMPLETE", f"{shell}_source")
