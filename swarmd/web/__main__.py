"""The process that answers the daemon's port: `python -m swarmd.web SOCKET-FD SETTINGS`."""

import os
import sys
import threading


def _exit_with_daemon() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    # Before the slow imports, or a daemon that died now would leave its port held.
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    from swarmd.web.app import serve

    serve(int(sys.argv[1]), sys.argv[2])
