"""Which of the host's files a command sees. All of them are read-only."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from swarmd.sandbox.errors import NoSandbox

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
# What toolchains need of /etc. The rest of it may hold secrets.
_ETC = (
    "alternatives", "debian_version", "fonts", "java-*-openjdk", "ld.so.cache", "ld.so.conf",
    "ld.so.conf.d", "localtime", "maven/logging", "maven/m2.conf", "mime.types", "os-release",
    "protocols", "python3*", "services", "ssl/certs", "ssl/openssl.cnf", "terminfo",
)  # fmt: skip
# Not the whole prefix, which may be a home folder or a project.
_PYTHON_PARTS = ("bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg")
# Where package managers keep their tokens, relative to a folder that is shown.
_CREDENTIALS = (
    ".condarc", ".netrc", ".npmrc", ".pypirc", "credentials", "credentials.toml", "etc/npmrc",
    "gradle.properties", "local/etc", "local/pip.conf", "management/jmxremote.password",
    "pip.conf", "settings.xml",
)  # fmt: skip
_NEVER_WHOLE = ("/dev", "/etc", "/proc", "/run", "/sys", "/tmp")
_READABLE_BY_ALL = stat.S_IROTH | stat.S_IXOTH


def search_path(tools: Sequence[Path]) -> str:
    bins = (str(folder.absolute() / "bin") for folder in (*tools, Path(sys.prefix)))
    return ":".join(dict.fromkeys((*bins, *_SYSTEM_PATH)))


def mounts(tools: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    """bwrap's arguments. Each file shows at its real path alone, so one cover hides it."""
    wanted = [*_defaults(), *map(_require_tool, tools)]
    real = {path.resolve() for path in wanted}
    shown = _outermost(real)
    secrets = {Path(os.path.realpath(path)) for path in hidden}
    for path in real:
        if around := next(filter(path.is_relative_to, secrets), None):
            raise NoSandbox(f"checks need {path} but must not see {around}; move one of them")
        # Or every command would fail for the lack of its tools, as if that were its own fault.
        if os.geteuid() == 0 and path.is_dir() and ~path.stat().st_mode & _READABLE_BY_ALL:
            raise NoSandbox(f"checks run as nobody, who cannot read {path}; `chmod -R o+rX` it")
    tokens = (f"{path}/{name}" for path in real for name in _CREDENTIALS)
    secrets |= {Path(token).resolve() for token in tokens if os.path.exists(token)}  # noqa: PTH110

    arguments = [argument for path in shown for argument in show(path, path)]
    for link in sorted({link for path in wanted for link in _links_on_the_way(path)}):
        if not _is_within(link, shown):
            arguments += ["--dir", str(link.parent), "--symlink", str(link.resolve()), str(link)]
    for path in _outermost(path for path in secrets if _is_within(path, shown)):
        if path.is_dir():
            arguments += ["--tmpfs", str(path), "--remount-ro", str(path)]
        elif path.exists():
            arguments += ["--dev-bind", os.devnull, str(path)]
    return arguments


def show(source: Path, at: Path) -> list[str]:
    # The parents that bwrap makes unasked are closed to other users.
    return ["--dir", str(at.parent), "--ro-bind", str(source), str(at)]


def _defaults() -> list[Path]:
    paths = [
        *(Path("/", name) for name in _SYSTEM),
        *(path for pattern in _ETC for path in Path("/etc").glob(pattern)),
        *(Path(prefix, part) for prefix in {sys.prefix, sys.base_prefix} for part in _PYTHON_PARTS),
        Path(sys.executable),
    ]
    return [path for path in paths if path.exists()]


def _require_tool(folder: Path) -> Path:
    if not folder.is_dir():
        raise NoSandbox(f"the sandbox path {folder} is not a folder; correct swarmd.sandboxPath")
    for private in (*_NEVER_WHOLE, os.path.expanduser("~")):  # noqa: PTH111
        if Path(private).resolve().is_relative_to(folder.resolve()):
            raise NoSandbox(
                f"the sandbox path {folder} would show all of {private} to checks; name only the"
                " tool's own folder in swarmd.sandboxPath"
            )
    return folder.absolute()


def _links_on_the_way(path: Path) -> Iterator[Path]:
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link
            yield from _links_on_the_way(link.parent / link.readlink())


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(paths):
        if not _is_within(path, kept[-1:]):
            kept.append(path)
    return kept
