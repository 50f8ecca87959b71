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


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(checkout, elsewhere, tmp_path, way):
    if way == "wheel":
        # By way of the sdist, so that both are shown to be complete.
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=checkout)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        package = f"git+{checkout.rename(tmp_path / 'source').as_uri()}"
    scripts = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", scripts.parent, cwd=elsewhere)
    lock = ROOT / "requirements/lock.txt"
    run(scripts / "pip", "install", "--constraint", lock, package, cwd=elsewhere)

    assert "3.2" in run(scripts / "swarmd", "demo", "--no-models", cwd=elsewhere).stdout
    url = json.loads(run(scripts / "swarmd", "start", "--port=0", "--json", cwd=elsewhere).stdout)[
        "url"
    ]
    try:
        assert all(
            httpx.get(url + path, timeout=60).is_success for path in ("/", "/static/live.js")
        )
    finally:
        run(scripts / "swarmd", "stop", cwd=elsewhere)
    python, *arguments = advised_command(scripts / "swarmd", elsewhere)
    assert (Path(python).parent, arguments[:3]) == (scripts, ["-m", "pip", "install"])
    inference = PROJECT["optional-dependencies"]["inference"]
    assert set(map(pinned, arguments[3:])) == set(map(pinned, inference))


def test_the_launcher_installs_once_and_again_when_the_lock_changes(checkout, elsewhere):
    launcher = checkout / "launch.sh"
    first, second = (run(launcher, "--help", cwd=elsewhere) for _ in range(2))
    assert "Installing" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert advised_command(launcher, elsewhere) == [str(launcher), "install"]
    assert "no C++ compiler" in run(launcher, "install", cwd=elsewhere, status=1, CXX="none").stderr

    with (checkout / "requirements/lock.txt").open("a") as lock:
        lock.write("# changed\n")
    assert "Installing" in run(launcher, "--help", cwd=elsewhere).stderr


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
