import json
import os
import sys
from pathlib import Path

import pytest
from kill_storm import storm
from support import run

HERE = Path(__file__).parent
pytestmark = pytest.mark.needs("git", "ssh-keygen", "bwrap")


@pytest.fixture(autouse=True)
def scripts_find_support(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=os.pathsep)


@pytest.mark.needs("cc")
@pytest.mark.parametrize(("victim", "policy"), [("daemon", "checks"), ("client", "default")])
def test_a_kill_before_any_write_of_a_decision_loses_and_repeats_nothing(tmp_path, victim, policy):
    shim = tmp_path / "die_at_write.so"
    run("cc", "-shared", "-fPIC", "-o", shim, HERE / "die_at_write.c", "-ldl")
    script = (sys.executable, HERE / "every_write.py", tmp_path, victim, policy)
    left = json.loads(run(*script, env={"LD_PRELOAD": str(shim)}).stdout.splitlines()[-1])
    print(left)
    assert left["ref_locks"] and left["half_written_objects"]


@pytest.mark.parametrize(("policy", "gc"), [("checks", False), ("default", True)])
def test_kills_at_random_under_load_lose_and_repeat_nothing(tmp_path, policy, gc):
    figures = storm(tmp_path, kills=3, seed=3, policy=policy, gc=gc)
    assert figures["pusher_kills"] and figures["landed_once"]


@pytest.mark.needs("unshare", "mount")
def test_a_full_disk_refuses_pushes_and_all_goes_on_once_there_is_room(tmp_path):
    namespaces = ("unshare", "--user", "--map-root-user", "--mount")
    run(*namespaces, sys.executable, HERE / "full_disk.py", tmp_path, "default")
