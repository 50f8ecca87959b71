"""Signing with a secret that only OpenSSH can reach: in an agent, encrypted, or in hardware."""

import os
import subprocess
from pathlib import Path

from swarmd.schema.errors import SwarmError

_UNATTENDED_TIMEOUT_S = 60


class NotSigned(SwarmError):
    """Its message is the cause alone."""


def can_prompt() -> bool:
    """Whether standard input is our terminal. A job in the background would be stopped by it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def agent_holds(public: str) -> bool:
    try:
        listed = _run(["ssh-add", "-L"], attended=False)
    except NotSigned:
        return False
    return any(line.split()[:2] == public.split() for line in listed.splitlines())


def sign(payload: bytes, public: str, key_file: Path | None) -> str:
    """The armored signature. ssh-keygen tries the agent first, and then `key_file`."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as scratch:
        if key_file is None:
            key_file = Path(scratch, "key.pub")
            key_file.write_text(public)
        # In a file, since ssh-keygen asks for a passphrase only if its input is the terminal.
        message = Path(scratch, "payload")
        message.write_bytes(payload)
        line = ["ssh-keygen", "-q", "-Y", "sign", "-n", "git", "-f", str(key_file), str(message)]
        _run(line, attended=can_prompt())
        return message.with_suffix(".sig").read_text()


def _run(line: list[str], *, attended: bool) -> str:
    """Unattended, it has no terminal and no askpass, so it fails where it would ask."""
    try:
        done = subprocess.run(
            line,
            stdin=None if attended else subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=None if attended else os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=not attended,
            timeout=None if attended else _UNATTENDED_TIMEOUT_S,
        )
    except OSError as error:
        raise NotSigned(f"{line[0]} of openssh-client cannot run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise NotSigned(f"no answer came in {_UNATTENDED_TIMEOUT_S} s") from None
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2].rpartition(": ")[2]
        raise NotSigned(f"{line[0]}: {last_words or 'it failed'}")
    return done.stdout
