"""The command line that builds a sandbox, and what its failures mean."""

import os
import resource
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from swarmd.sandbox import visible
from swarmd.sandbox.errors import NoSandbox
from swarmd.sandbox.syscalls import compiled_filter

MAX_TASKS = 4096  # processes and threads
WRITABLE = ("/sandbox", "/tmp", "/dev/shm")
LOW_PRIORITY = ("nice", "-n", "19")
SET_UP_ENV = {"PATH": "/usr/bin:/bin"}
MOUNTED, UNPACKED = b"swarmd: mounted\n", b"swarmd: unpacked\n"

_WORK, _HOME, _BWRAP = "/sandbox/work", "/sandbox/home", "/run/bwrap"
_NOBODY = 65534
_ENV = {"HOME": _HOME, "USER": "sandbox", "LANG": "C.UTF-8", "TERM": "dumb", "CI": "true"}
_FILES = {
    "/etc/passwd": f"sandbox:x:1000:1000::{_HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "/etc/group": "sandbox:x:1000:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "/etc/nsswitch.conf": "hosts: files\n",
}
_OWN_USER = ("--unshare-user", "--disable-userns", "--uid", "1000", "--gid", "1000")
# Standard input is an archive of the work, and standard error a socket to the runner. The command
# starts only on the runner's word: so every fault before it is the set-up's and none after it,
# and a runner that died before bwrap could tie itself to it starts nothing.
_SET_UP = f"""set -e
printf '{MOUNTED.decode()}' >&2
mkdir {_WORK} {_HOME}
cd {_WORK}
tar -xPf - # -P: or links that lead upward take a slow detour
printf '{UNPACKED.decode()}' >&2
read -r _ <&2
exec "$@" </dev/null 2>&1
"""


def command_line(
    command: str,
    *,
    folder_bytes: int,
    tools: Sequence[Path],
    hidden: Sequence[Path],
    env: Mapping[str, str],
    info_fd: int,
    fd_holding: Callable[[bytes], int],
) -> list[str]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise NoSandbox("bubblewrap is not installed; run `apt install bubblewrap`")
    # Even at the lowest priority, a check on every core delays each sync to disk, and so each vote.
    cores = sorted(os.sched_getaffinity(0))
    line = [*LOW_PRIORITY, "taskset", "-c", ",".join(map(str, cores[1:] or cores))]
    line += ["choom", "-n", "1000", "--", bwrap, "--info-fd", str(info_fd)]
    line += [f"--unshare-{space}" for space in ("pid", "net", "ipc", "uts", "cgroup-try")]
    line += ["--hostname", "sandbox", "--new-session", "--die-with-parent", "--chdir", "/"]
    line += ["--seccomp", str(fd_holding(compiled_filter())), "--cap-drop", "ALL"]
    line += ["--proc", "/proc", "--dev", "/dev"]
    if Path("/proc/keys").exists():
        line += ["--dev-bind", os.devnull, "/proc/keys"]
    for path in WRITABLE:
        line += ["--perms", "1777", "--size", str(folder_bytes), "--tmpfs", path]
    line += ["--dir", "/var", "--symlink", "/tmp", "/var/tmp"]
    for path, text in _FILES.items():
        line += ["--perms", "0644", "--file", str(fd_holding(text.encode())), path]
    line += visible.mounts(tools, hidden)

    # Files in / and /dev would escape the memory limit, and /proc/1/mem would give away process 1.
    seal = ["--remount-ro", "/", "--remount-ro", "/dev", "--remount-ro", "/proc", "--"]
    line += [*(_leave_root(bwrap) if os.geteuid() == 0 else ()), *_OWN_USER, *seal]

    # Set inside the user namespace, the limit counts this sandbox's tasks alone.
    allowed = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    tasks = MAX_TASKS if allowed == resource.RLIM_INFINITY else min(MAX_TASKS, allowed)
    line += ["prlimit", f"--nproc={tasks}", "--core=0", "--nice=0", "--rtprio=0", "--"]
    # The variables come last, so that none of them steers the set-up.
    variables = {**_ENV, "PATH": visible.search_path(tools), **env}
    line += ["sh", "-c", _SET_UP, "sh", "env", "-i", "--", *map("=".join, variables.items())]
    return [*line, "/bin/sh", "-c", "--", command]


def _leave_root(bwrap: str) -> list[str]:
    """Root only mounts, as it alone may reach its tools; nobody then runs a second bwrap.

    Without capabilities root still owns /dev and /proc/sys, and has no limit on processes.
    """
    return [
        *visible.show(Path(bwrap), Path(_BWRAP)),
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--"),
        *("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"),
        *("--inh-caps=-all", _BWRAP, "--dev-bind", "/", "/"),
    ]


def explain(complaint: str) -> NoSandbox:
    """`complaint` is what the set-up printed before it gave up."""
    cause = " ".join(complaint.split())[-400:] or "it ended without a word"
    if "Unknown option" in cause or "setuid" in cause:
        step = "install bubblewrap 0.8 or later, without the setuid bit"
    elif _setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        step = "AppArmor restricts user namespaces here, so load a profile that allows bwrap them"
    elif _setting("kernel/unprivileged_userns_clone") == "0":
        step = "user namespaces are off, so run `sysctl kernel.unprivileged_userns_clone=1`"
    elif _setting("user/max_user_namespaces") == "0":
        step = "user namespaces are off, so run `sysctl user.max_user_namespaces=10000`"
    else:
        step = (
            "if the daemon runs in a container or a restricted service, allow it to create"
            " namespaces and mount /proc"
        )
    return NoSandbox(f"the sandbox cannot start ({cause}); {step}")


def _setting(name: str) -> str | None:
    try:
        return Path("/proc/sys", name).read_text().strip()
    except OSError:
        return None
