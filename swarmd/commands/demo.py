"""The guided tour."""

from pathlib import Path

import click

from swarmd.commands.progress import showing_progress


@click.command()
@click.option("--no-models", is_flag=True, help="Run only the first act, which needs no model.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(path_type=Path),
    help="A new folder to work in; else a temporary one.",
)
def demo(no_models: bool, folder: Path | None) -> None:
    """Run a real hub and daemon through a vote, then through evaluation and training."""
    from swarmd.workflows.demo import run_demo

    run_demo(folder, with_models=not no_models, showing_progress=showing_progress)
