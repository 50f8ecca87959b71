"""Building a hub beside its place, so that it appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from swarmd.hooks.install import install
from swarmd.hooks.ref_names import why_not_branch, why_not_tag
from swarmd.ledger import disk, refs
from swarmd.ledger.git import HUB_FORMATS, git
from swarmd.schema.errors import SwarmError

NODE = "swarmd"


@contextmanager
def scaffold(path: Path) -> Iterator[Path]:
    """Yields where to make the repository, in a scratch folder that is the caller's to use."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise SwarmError(f"{path} exists and is not empty; name a new folder (--from imports one)")
    disk.make_folders(path.parent)
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        building = Path(scratch, "hub")
        yield building
        install(building)
        disk.sync_tree(building)
        building.rename(path)
    disk.sync(path.parent)


def create_bare(hub: Path) -> None:
    options = ("--quiet", "--bare", "--template=", "--initial-branch=main")
    git(hub.parent, "init", *options, str(hub), env=HUB_FORMATS)


def locate(source: str) -> str:
    """A path or an address, in a form that holds from any folder."""
    return os.path.realpath(source) if Path(source).exists() else source


def colliding_refs(names: Iterable[str], protected: str) -> list[str]:
    """The branches and tags among `names` that the hook would refuse for their names."""
    names = sorted(names)
    branches = {name.removeprefix(refs.HEADS) for name in names if name.startswith(refs.HEADS)}
    tags = [name.removeprefix(refs.TAGS) for name in names if name.startswith(refs.TAGS)]
    return [
        *(refs.HEADS + b for b in sorted(branches - {protected}) if why_not_branch(b, protected)),
        *(refs.TAGS + t for t in tags if why_not_tag(t, protected, branches.__contains__)),
    ]
