"""The hub's pre-receive hook. It imports almost nothing: every push waits for it to start.

It hands the push to the daemon. Where no daemon answers, `swarmd.hooks.receive` judges it instead.
"""

import _socket
import posix
import sys

SOCKET = "swarmd/daemon.sock"  # relative, as a socket's path is limited to about 100 bytes
ACCEPTED, REFUSED = b"0", b"1"
SIGNED_ONLY = "SWARMD_SIGNED_ONLY"  # set where nothing but a signature vouches for the pusher
_TIMEOUT_S = 5


def _ask_daemon(request: bytes) -> bytes:
    reply = b""
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(_TIMEOUT_S)
        connection.connect(SOCKET)
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        while chunk := connection.recv(65536):
            reply += chunk
    except OSError:
        return b""
    return reply


def _judge_alone(request: bytes) -> bytes:
    import subprocess

    command = [sys.executable, "-P", "-m", "swarmd.hooks.receive"]
    return subprocess.run(command, input=request, stdout=subprocess.PIPE, check=False).stdout


if __name__ == "__main__":
    facts = (posix.environ.get(name.encode(), b"") for name in ("GIT_QUARANTINE_PATH", SIGNED_ONLY))
    request = b"\0".join((*facts, sys.stdin.buffer.read()))
    reply = _ask_daemon(request) or _judge_alone(request)
    sys.stderr.buffer.write(reply[1:])
    sys.stderr.buffer.flush()
    posix._exit(0 if reply[:1] == ACCEPTED else 1)
