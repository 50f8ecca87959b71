"""Guards are tried only on listeners, files and processes that the test itself sets up."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from support import run, until

from swarmd import sandbox
from swarmd.sandbox import Cancelled, Limits, NoSandbox, Run

pytestmark = pytest.mark.needs("bwrap")

MIB = 1024**2
LIMITS = Limits(120, 64 * MIB, MIB)
CALLER = Path(__file__).with_name("sandbox_caller.py")
# The sandbox is built one way for root and another way for everyone else.
USERS = {"root": None, "user": 54321} if os.geteuid() == 0 else {"user": None}


@pytest.fixture
def place():
    """Other users can enter it, unlike `tmp_path`."""
    with TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        Path(name, "work").mkdir()
        yield Path(name)


@pytest.fixture(params=USERS)
def caller(request, place):
    def line(command, limits=LIMITS, **options):
        options |= {"command": command, "folder": place / "work", "limits": limits}
        uid = USERS[request.param]
        return [sys.executable, CALLER, json.dumps(options | {"uid": uid}, default=str)]

    return line


@pytest.fixture
def check(caller):
    return lambda *arguments, **options: Run(
        *json.loads(run(*caller(*arguments, **options)).stdout)
    )


def python(code):
    return f"python3 -c {shlex.quote(code)}"


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def lingering(place):
    """A command that leaves its session, and a way to count the processes that it has started."""
    name = f"linger-{place.name}"

    def count():
        found = 0
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += file.read_bytes().startswith(f"./{name}\0".encode())
        return found

    return f"cp /bin/sleep {name}; setsid ./{name} 600 & ./{name} 600", count


def test_there_is_a_sandbox():
    assert sandbox.why_unavailable() is None


def test_the_command_works_on_a_copy(check, place):
    work = place / "work"
    write(work, {"script": "echo ran", "deep/\udcff": "odd\n"})
    (work / "script").chmod(0o755)
    (work / "link").symlink_to("/nowhere")
    done = check(
        "./script; cat deep/*; readlink link; printf '\\377\\n' >/dev/stderr; cat; whoami;"
        " touch new ~/new /tmp/new /dev/shm/new; rm script; chmod 0 deep .; exit 3"
    )
    assert done[:2] == ("exited with status 3", "ran\nodd\n/nowhere\n\ufffd\nsandbox\n")
    assert sorted(path.name for path in work.iterdir()) == ["deep", "link", "script"]
    assert (work / "deep/\udcff").read_text() == "odd\n"


def test_our_own_python_runs_tests_from_a_private_folder(tmp_path):
    write(tmp_path, {"test_it.py": "def test_it(tmp_path):\n    assert tmp_path.is_dir()\n"})
    tmp_path.chmod(0o700)
    done = sandbox.run("python -m pytest -q", tmp_path, Limits(120, 512 * MIB, MIB))
    assert done.failure is None and "1 passed" in done.output, done


def test_the_environment_is_cleared_and_steers_only_the_command(place, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    env = {"PATH": "/nowhere", "TAR_OPTIONS": "--no-such-option"}
    done = sandbox.run("/usr/bin/env; /bin/cat /proc/*/environ", place / "work", LIMITS, env=env)
    assert "PATH=/nowhere\n" in done.output and "TAR_OPTIONS" in done.output
    assert "secret" not in done.output


def test_files_are_out_of_reach_unless_shown_and_never_writable(check, place):
    secrets = ("private/key", "tool/hub/key", "tool/key", "tool/pip.conf", "tool/etc/npmrc")
    write(place, dict.fromkeys(secrets, "secret") | {"tool/bin/greet": "echo hello"})
    (place / "tool/bin/greet").chmod(0o777)
    (place / "tool/out").symlink_to(place / "private")
    (place / "alias").symlink_to("tool")
    (place / "hub").symlink_to("tool/hub")
    done = check(
        f"exec 2>/dev/null; greet; cd {place}; grep -R secret . alias/ tool/out/;"
        " for file in tool/bin/greet tool/hub/new /new /dev/new /etc/new /proc/self/comm;"
        " do echo > $file && echo wrote $file; done; test -e /etc/shadow || echo done",
        tools=[place / "alias"],
        hidden=[place / "hub", place / "alias/key", place / "absent"],
    )
    assert done.output == "hello\ndone\n"


def test_only_its_own_loopback_answers(check, place):
    abstract = f"\0{place}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        code = f"""from socket import *
print([name for _, name in if_nameindex()])
print(socket().connect_ex({tcp.getsockname()}) != 0, socket(AF_UNIX).connect_ex({abstract!r}) != 0)
own = create_server(("localhost", 0))
print(socket().connect_ex(own.getsockname()))"""
        assert check(python(code)).output == "['lo']\nTrue True\n0\n"


def test_it_has_no_privilege_terminal_or_view_of_the_caller(check):
    done = check(
        "exec 2>/dev/null; grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status; nice;"
        " ls /proc/$$/fd; unshare --user true && echo nested; test -t 0 && echo terminal;"
        " grep -l 'sandbox_calle[r]' /proc/*/cmdline; test -O /usr && echo root; cat /proc/keys"
    )
    none = "0" * 16
    assert done.output.split() == f"CapEff: {none} CapBnd: {none} NoNewPrivs: 1 19 0 1 2".split()


def test_calls_that_would_get_round_the_namespaces_fail(check):
    code = """import ctypes, errno
libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
# Where the filter is missing, these arguments give another error and do nothing.
for name, *arguments in (b"keyctl", -1), (b"memfd_create", 0, -1), (b"socket", 40, -1, 0):
    libc.syscall(seccomp.seccomp_syscall_resolve_name(name), *arguments)
    print(errno.errorcode[ctypes.get_errno()])
libc.ptrace(2, 1, 0, 0)
print(errno.errorcode[ctypes.get_errno()])"""
    assert check(python(code)).output.split() == ["ENOSYS", "ENOSYS", "EAFNOSUPPORT", "EPERM"]


def test_time_is_limited(place):
    done = sandbox.run("echo so far; exec sleep 600 >&- 2>&-", place, LIMITS._replace(seconds=1))
    assert done[:2] == ("ran over 1 s", "so far\n")


def test_output_is_limited_and_its_end_is_kept(place):
    assert sandbox.run("yes", place, LIMITS).failure == "printed over 1 MiB"
    done = sandbox.run("seq 100000", place, LIMITS)
    assert done.failure is None
    assert len(done.output) == 256 * 1024 and done.output.endswith("\n100000\n")


HOLD = python("import signal; held = b'x' * 25_000_000; signal.pause()")


@pytest.mark.parametrize(
    "command",
    [
        f"{HOLD} & {HOLD} & {HOLD}",
        f"head -c 25M /dev/zero | tee /tmp/file > /dev/shm/file; {HOLD}",
        "cat /dev/zero > file; true",
    ],
    ids=["processes", "files-and-a-process", "a-full-folder"],
)
def test_memory_is_limited_in_sum(check, command):
    assert check(command).failure == "used over 64 MiB of memory"


def test_reserved_and_shared_pages_are_not_held_against_it(check):
    code = """import mmap, os, time
reserved, shared = mmap.mmap(-1, 2**36, mmap.MAP_PRIVATE, prot=0), b"x" * 25_000_000
os.fork(), os.fork()
time.sleep(0.3)  # to be measured"""
    assert check(python(code)).failure is None


def test_files_too_big_to_copy_in_are_the_commands_failure(place):
    (place / "big").write_bytes(b"x" * 8 * MIB)
    done = sandbox.run("true", place, LIMITS._replace(memory_bytes=4 * MIB))
    assert done.failure == "used over 4 MiB of memory"


def test_processes_are_limited(check):
    done = check("for i in $(seq 40); do sleep 600 & echo $i; done", tasks=20)
    assert done.failure is not None and "\n10\n" in done.output and "\n20\n" not in done.output


def test_nothing_outlives_the_command(place):
    command, count = lingering(place)
    both_run = "until [ $(cat /proc/*/comm | grep -c ^linger) = 2 ]; do :; done"
    assert sandbox.run(f"{command} & {both_run}", place / "work", LIMITS).failure is None
    assert count() == 0


def test_nothing_outlives_a_cancel(place):
    (command, count), cancel = lingering(place), threading.Event()
    open_files = len(list(Path("/proc/self/fd").iterdir()))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, command, place / "work", LIMITS, cancel=cancel)
        until(lambda: count() == 2)
        cancel.set()
        with pytest.raises(Cancelled):
            running.result()
    assert count() == 0
    assert len(list(Path("/proc/self/fd").iterdir())) <= open_files


def test_nothing_outlives_a_killed_caller(caller, place):
    command, count = lingering(place)
    with subprocess.Popen(caller(command)) as process:
        try:
            until(lambda: count() == 2)
        finally:
            process.kill()
    assert until(lambda: count() == 0)


@pytest.mark.parametrize(
    ("command", "status"),
    [("echo 'bwrap: No permissions' >&2; exit 1", 1), ("--absent", 127), ("kill -9 0", 137)],
)
def test_a_command_cannot_pass_for_a_missing_sandbox(place, command, status):
    assert sandbox.run(command, place, LIMITS).failure == f"exited with status {status}"


def test_a_faulty_set_up_is_never_the_commands_failure(place):
    for folder, options, cause in (
        (place / "absent", {}, "cannot copy"),
        (place, {"tools": [place / "absent"]}, "not a folder"),
        (place, {"tools": [Path("/")]}, "would show all of"),
        (place, {"tools": [Path.home()]}, "would show all of"),
        (place, {"tools": [place / "work"], "hidden": [place]}, "must not see"),
    ):
        with pytest.raises(NoSandbox, match=cause):
            sandbox.run("true", folder, LIMITS, **options)


def test_it_says_why_there_is_no_sandbox(place, monkeypatch):
    no_namespaces = ["--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--uid", "1"]
    ask = "from swarmd import sandbox; print(sandbox.why_unavailable())"
    said = run(shutil.which("bwrap"), *no_namespaces, sys.executable, "-c", ask).stdout
    assert said.startswith("the sandbox cannot start (bwrap: ") and "namespace" in said

    monkeypatch.setenv("PATH", str(place))
    assert "apt install bubblewrap" in sandbox.why_unavailable()
