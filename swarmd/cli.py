"""The `swarmd` command. Each subcommand is imported only when it runs, to start quickly."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from swarmd.schema.errors import Misuse, SwarmError

_MODULES = {
    "hub": ("init",),
    "serving": ("run", "start", "stop", "restart", "status", "token"),
    "deciding": ("join", "propose", "vote", "veto", "withdraw", "wait", "ask", "revert"),
    "queue": ("queue", "pause", "resume", "retry", "check"),
    "reading": ("list", "show", "weights", "log", "watch", "verify"),
    "configuring": ("member", "role"),
    "suites": ("suite",),
    "policy": ("policy",),
    "keys": ("key", "node"),
    "agents": ("agent", "record", "gate", "health"),
    "models": ("model", "eval"),
    "jobs": ("train", "jobs"),
    "adapters": ("adapter",),
    "review": ("review",),
    "mcp": ("mcp",),
    "completion": ("completion",),
    "demo": ("demo",),
    "upkeep": ("doctor", "restore"),
}
_HOMES = {command: module for module, commands in _MODULES.items() for command in commands}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        # Imports make no garbage, and searching for it would cost a short command a tenth of its
        # time. Afterwards the collector must run: each push leaves the daemon a cycle in pygit2.
        gc.disable()
        defined = vars(import_module(f"swarmd.commands.{_HOMES[cmd_name]}")).values()
        gc.freeze()
        gc.enable()
        return next(c for c in defined if isinstance(c, click.Command) and c.name == cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run as if started in this hub or clone.",
)
@click.version_option(package_name="swarmd")
def swarmd(folder: Path | None) -> None:
    """Let many agents change one Git repository, by signed and weighted votes.

    Exit status: 0 for yes, 1 for no or failed, 2 for misuse.
    """
    if folder is not None:
        os.chdir(folder)


def main() -> None:
    try:
        swarmd(prog_name="swarmd")
    except UnicodeEncodeError as error:
        click.echo(f"error: {error.object[:200]!a} is not valid text; give it as UTF-8", err=True)
        sys.exit(2)
    except (SwarmError, OSError) as error:
        from swarmd.schema.values import printable

        click.echo(f"error: {printable(str(error))}", err=True)
        sys.exit(2 if isinstance(error, Misuse) else 1)
