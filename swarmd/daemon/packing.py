"""Packing a hub's objects without ever dropping one, which is safe beside any push."""

from pathlib import Path
from tempfile import TemporaryDirectory

from swarmd.ledger.git import HUB_FORMATS, git

# The thresholds of `git gc --auto`, which also judges by one folder of the 256.
_MAX_LOOSE_IN_A_FOLDER = 27
_MAX_PACKS = 50


def pack_if_due(hub: Path) -> None:
    loose, packs = (len([*hub.glob(files)]) for files in ("objects/17/*", "objects/pack/*.pack"))
    if loose > _MAX_LOOSE_IN_A_FOLDER or packs > _MAX_PACKS:
        pack(hub)


def pack(hub: Path) -> None:
    """A geometric repack keeps every object, reachable or not, and so reads no refs.

    Git refuses it all the same where objects are precious, so it runs from an empty repository.
    """
    with TemporaryDirectory() as empty:
        git(hub, "init", "--quiet", "--bare", "--template=", empty, env=HUB_FORMATS)
        env = {"GIT_DIR": empty, "GIT_OBJECT_DIRECTORY": str(hub / "objects")}
        git(hub, "repack", "--geometric=2", "-d", "-n", "-q", "--no-write-bitmap-index", env=env)
