import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import settings
from support import MEMBERS, Swarm

from swarmd.models import extras

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell ignores Ctrl-C for a background job, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"


def pytest_runtest_setup(item):
    programs = {program for mark in item.iter_markers("needs") for program in mark.args}
    if "keys" in item.fixturenames:
        programs |= {"git", "ssh-keygen"}
    missing = sorted(name for name in programs if not shutil.which(name, path=SEARCH_PATH))
    if item.get_closest_marker("models") and not extras.installed("training"):
        missing.append("the training extra")
    if missing:
        give_up = pytest.fail if os.environ.get("SWARMD_NO_SKIPS") == "1" else pytest.skip
        give_up(f"needs {', '.join(missing)}")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Nothing reads the user's Git settings, keys or models, and `swarmd` is this one."""
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text(
        "[user]\nname = tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
        patch.setenv("SWARMD_MODELS", str(home / "models"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        patch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
        if "PYTEST_XDIST_WORKER" in os.environ:  # Threads that share a core with a test crawl.
            patch.setenv("SWARMD_THREADS", "1")
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{SEARCH_PATH}")
        for name in ("SSH_AUTH_SOCK", "SWARMD_KEYS", "VISITLOG_SERVICE_URL"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def small_model(isolated):
    from swarmd.models.pull import pull

    return pull(MODEL, report=lambda _: None)


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in (*MEMBERS, "outsider"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    return folder


@pytest.fixture
def make_swarm(tmp_path, keys):
    made = []

    def make(members="abcde", **options):
        made.append(Swarm(tmp_path / f"swarm{len(made)}", keys, members, **options))
        return made[-1]

    yield make
    for swarm in made:
        swarm.close()


@pytest.fixture
def swarm(make_swarm):
    """Five members of weight 1.0, and no daemon: `advance` runs one round of it."""
    return make_swarm()


@pytest.fixture
def skip(monkeypatch):
    """Move this process's clock forward by some seconds. From the first call on it stands still."""

    def forward(seconds):
        now = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: now)

    return forward
