"""Putting the hooks and the Git settings that swarmd relies on into a hub."""

import os
import shlex
import sys
from pathlib import Path

from swarmd.hooks import pre_receive
from swarmd.ledger import disk
from swarmd.ledger.git import git
from swarmd.ledger.leftovers import is_stale
from swarmd.schema.limits import MAX_PUSH_BYTES

SETTINGS = {
    "core.hooksPath": "hooks",  # or a global setting would switch the hook off
    "core.fsync": "objects,reference",  # an acknowledged push is on disk
    "core.fsyncMethod": "fsync",
    # Or `git gc --prune=now` deletes what is pushed or merged while it runs.
    "extensions.preciousObjects": "true",
    "receive.fsckObjects": "true",
    "receive.maxInputSize": str(MAX_PUSH_BYTES),
    "receive.autogc": "false",  # the daemon packs, so that no push waits for it
}
_HEADER = "#!/bin/sh\n# Written by swarmd, and again at each start.\n"
_SYNC_REF_FOLDERS = """\
# Git syncs a ref's file, but not the folders that name it. This runs before it acknowledges.
[ "$1" = committed ] || exit 0
set --
while read -r _ _ path; do
    while [ "$path" != "${path%/*}" ]; do
        path=${path%/*}
        set -- "$@" "$path"
    done
done
[ $# = 0 ] || exec sync "$@" 2>/dev/null
"""


def install(hub: Path) -> None:
    """The hook names this Python, so the daemon does this again whenever it starts."""
    if changed := changed_settings(hub):
        if is_stale(hub, lock := hub / "config.lock", grace_s=0):
            lock.unlink()
        for key in changed:
            git(hub, "config", "--file=config", "--replace-all", key, SETTINGS[key])
        disk.sync(hub / "config")
    for path, script in changed_hooks(hub).items():
        disk.make_folders(path.parent)
        disk.replace(path, script, mode=0o755)


def changed_settings(hub: Path) -> list[str]:
    listed = git(hub, "config", "--file=config", "--list", "-z").split("\0")
    found = {key: value for key, _, value in (item.partition("\n") for item in listed)}
    return [key for key, value in SETTINGS.items() if found.get(key.lower()) != value]


def changed_hooks(hub: Path) -> dict[Path, bytes]:
    """The hooks that are not as this swarmd writes them, each with its due content."""
    judge = shlex.join([sys.executable, "-IS", pre_receive.__file__])
    scripts = {"pre-receive": f"exec {judge}\n", "reference-transaction": _SYNC_REF_FOLDERS}
    due = {hub / "hooks" / name: os.fsencode(_HEADER + text) for name, text in scripts.items()}
    return {
        path: script
        for path, script in due.items()
        if not os.access(path, os.X_OK) or path.read_bytes() != script
    }
