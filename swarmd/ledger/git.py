"""Running the `git` program, for what libgit2 does not do: transport, patches and clones' refs."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from swarmd.schema.errors import SwarmError

OLDEST_GIT = (2, 36)  # the first with `core.fsync`
# A hub is SHA-1 with its refs in files, whatever the user's defaults are.
HUB_FORMATS = {"GIT_DEFAULT_HASH": "sha1", "GIT_DEFAULT_REF_FORMAT": "files"}
# Left by a Git that runs us, these would point every call at another repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitFailed(SwarmError):
    def __init__(self, command: str, stderr: str) -> None:
        super().__init__(f"git {command} failed: {stderr}")
        self.stderr = stderr


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if key not in _INHERITED}
    return kept | {"GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C", **settings}


def setting_paths(git_dir: Path, key: str) -> list[Path]:
    """Every value of a setting that may be given many times."""
    try:
        listed = git(git_dir, "config", "-z", "--type=path", "--get-all", key)
    except GitFailed:
        return []
    return [Path(path) for path in listed.split("\0") if path]


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    want_stderr: bool = False,
    timeout_s: float | None = None,
) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=stdin,
            capture_output=True,
            env=environment(env or {}),
            check=False,
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(arguments[0], f"no answer in {timeout_s} s") from None
    except FileNotFoundError:
        raise SwarmError("git is not on PATH; install Git 2.36 or newer") from None
    if done.returncode:
        raise GitFailed(arguments[0], done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stderr if want_stderr else done.stdout).removesuffix("\n")
