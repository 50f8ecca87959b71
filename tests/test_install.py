"""Each way to install swarmd, into a fresh environment without the model libraries."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PULL = ("model", "pull", "HuggingFaceTB/SmolLM2-135M-Instruct")

pytestmark = pytest.mark.needs("git", "ssh-keygen")


def run(*command, cwd, status=0, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture
def checkout(tmp_path):
    """A repository holding what an installation needs, as it is in the work tree now."""
    copy = tmp_path / "a checkout"
    for folder in ("swarmd", "requirements"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE", "launch.sh", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    settings = ("-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    run("git", *settings, "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMD_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("PIP_COMPILE", "0")  # Most of what is installed is never imported.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere"


def advised_command(swarmd, cwd):
    refusal = run(swarmd, *PULL, cwd=cwd, status=1, COLUMNS="1000").stderr
    assert "inference extra" in refusal
    return shlex.split(refusal.partition("get it with:")[2])


def test_each_way_installs_a_working_copy(checkout, elsewhere, tmp_path):
    """In one environment, since installing the libraries takes most of the time."""
    launch_twice_and_change_the_lock(checkout, elsewhere)
    scripts = checkout / ".venv/bin"
    # By way of the sdist, so that both are shown to be complete.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=checkout)
    for package in (*(tmp_path / "dist").glob("*.whl"), f"git+{checkout.as_uri()}"):
        run(scripts / "pip", "uninstall", "--yes", "swarmd", cwd=elsewhere)
        run(scripts / "pip", "install", package, cwd=elsewhere)
        use_installed_copy(scripts / "swarmd", elsewhere)


def launch_twice_and_change_the_lock(checkout, elsewhere):
    launcher = checkout / "launch.sh"
    first, second = (run(launcher, "--help", cwd=elsewhere) for _ in range(2))
    assert "Installing" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert advised_command(launcher, elsewhere) == [str(launcher), "install"]
    assert "no C++ compiler" in run(launcher, "install", cwd=elsewhere, status=1, CXX="none").stderr

    with (checkout / "requirements/lock.txt").open("a") as lock:
        lock.write("# changed\n")
    assert "Installing" in run(launcher, "--help", cwd=elsewhere).stderr


def use_installed_copy(swarmd, elsewhere):
    assert "3.2" in run(swarmd, "demo", "--no-models", cwd=elsewhere).stdout
    url = json.loads(run(swarmd, "start", "--port=0", "--json", cwd=elsewhere).stdout)["url"]
    try:
        for path in ("/", "/static/live.js"):
            httpx.get(url + path, timeout=60).raise_for_status()
    finally:
        run(swarmd, "stop", cwd=elsewhere)
    python, *arguments = advised_command(swarmd, elsewhere)
    assert (Path(python).parent, arguments[:3]) == (swarmd.parent, ["-m", "pip", "install"])
    inference = PROJECT["optional-dependencies"]["inference"]
    assert set(map(pinned, arguments[3:])) == set(map(pinned, inference))


def test_the_launcher_says_when_python_is_missing(checkout):
    result = run(checkout / "launch.sh", "status", cwd=checkout, status=1, PYTHON="/no/python")
    assert "no Python 3.11 or newer" in result.stderr


def test_the_lock_pins_every_declared_library():
    lines = (ROOT / "requirements/lock.txt").read_text().splitlines()
    locked = dict(pinned(line) for line in lines if not line.startswith("#"))
    extras = [line for extra in PROJECT["optional-dependencies"].values() for line in extra]
    for name, allowed in map(pinned, PROJECT["dependencies"] + extras):
        if name != "swarmd":
            (pin,) = locked[name]
            assert pin.version in allowed, f"{name}: run requirements/update"


def pinned(line):
    requirement = Requirement(line)
    return canonicalize_name(requirement.name), requirement.specifier
