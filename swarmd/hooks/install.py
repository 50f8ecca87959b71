"""Putting the hook and the Git settings that it relies on into a hub."""

import shlex
import sys
from pathlib import Path

from swarmd.hooks import pre_receive
from swarmd.ledger.git import git
from swarmd.schema.limits import MAX_PUSH_BYTES

_SETTINGS = {
    "core.hooksPath": "hooks",  # or a global setting would switch the hook off
    "core.fsync": "objects,reference",  # an acknowledged push is on disk
    "receive.fsckObjects": "true",
    "receive.maxInputSize": str(MAX_PUSH_BYTES),
    "receive.autogc": "false",  # the daemon packs, so that no push waits for it
}


def configure(hub: Path) -> None:
    for key, value in _SETTINGS.items():
        git(hub, "config", key, value)


def install_hook(hub: Path) -> None:
    """The hook names this Python, so the daemon writes it again whenever it starts."""
    command = shlex.join([sys.executable, "-IS", pre_receive.__file__])
    draft = hub / "hooks" / "pre-receive.new"
    draft.parent.mkdir(exist_ok=True)
    draft.write_text(f"#!/bin/sh\n# Written by swarmd, and again at each start.\nexec {command}\n")
    draft.chmod(0o755)
    draft.replace(draft.with_suffix(""))
