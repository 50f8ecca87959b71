import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from support import LEDGER, cli, cli_json, commit, git

from swarmd.models import extras, store
from swarmd.schema.config import AgentFile
from swarmd.workflows.doctor import diagnose
from swarmd.workflows.doctor.models import check_models


def faults(path):
    """Without what this machine, or the lack of a daemon, adds to every case."""
    ignored = ("daemon", "disk", "inference", "training")
    found = [f for f in diagnose(path) if f.level != "ok" and f.subject not in ignored]
    assert all(finding.next_step for finding in found)
    return "\n".join(f"{f.level} {f.subject}: {f.detail}; {f.next_step}" for f in found)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_sound_hub_and_clone_pass_once_the_daemon_runs(swarm):
    assert "problem  daemon" in cli(swarm.hub, "doctor", status=1).stdout
    clone = swarm.clone("a")
    swarm.start()
    assert faults(swarm.hub) == faults(clone) == ""
    signs = {"level": "ok", "subject": "key", "detail": "signs as a", "next_step": None}
    assert signs in cli_json(clone, "doctor")


def old_lock(hub):
    (hub / "packed-refs.lock").touch()
    os.utime(hub / "packed-refs.lock", (0, 0))


def empty_object(hub):
    (hub / "objects/00").mkdir(exist_ok=True)
    (hub / "objects/00" / ("1" * 38)).touch()


KEY, HOOK = "swarmd/node.key", "hooks/pre-receive"
BROKEN_HUBS = {
    "problem node key: cannot read": lambda hub: (hub / KEY).unlink(),
    "problem node key: other users": lambda hub: (hub / KEY).chmod(0o644),
    "node.key.pub is missing": lambda hub: (hub / f"{KEY}.pub").unlink(),
    "any push passes": lambda hub: (hub / HOOK).chmod(0o644),
    "so every push fails": lambda hub: edit(hub / HOOK, sys.executable, "/gone/python"),
    "lack core.fsync=": lambda hub: git(hub, "config", "core.fsync", "none"),
    "bad config line": lambda hub: edit(hub / "config", "[core]", "[core"),
    "does not extend": lambda hub: git(hub, "update-ref", LEDGER, f"{LEDGER}^"),
    "has lost refs/heads/swarm/ledger": lambda hub: (hub / LEDGER).unlink(),
    "problem branch: main is at": lambda hub: git(hub, "update-ref", "HEAD", "main^2"),
    "warning locks: left by a crash: packed-refs.lock": old_lock,
    "warning objects: empty or cut short": empty_object,
}


@pytest.mark.parametrize("finding", BROKEN_HUBS)
def test_a_broken_hub(swarm, finding):
    swarm.land()
    BROKEN_HUBS[finding](swarm.hub)
    assert finding in faults(swarm.hub)


def test_a_node_key_that_the_policy_does_not_name(swarm):
    shutil.copy(swarm.keys / "outsider", swarm.hub / KEY)
    assert "not the key that the policy names" in faults(swarm.hub)


def test_a_restart_mends_hooks_and_settings_as_advised(swarm):
    shutil.rmtree(swarm.hub / "hooks")
    git(swarm.hub, "config", "core.hooksPath", "elsewhere")
    assert faults(swarm.hub).count("swarmd restart") == 2
    cli(swarm.hub, "restart")
    assert faults(swarm.hub) == ""


def test_a_clock_behind_the_ledger(swarm, monkeypatch):
    an_hour_ago = time.time() - 3600
    monkeypatch.setattr(time, "time", lambda: an_hour_ago)
    for place in (swarm.hub, swarm.clone("a")):
        assert "problem clock" in faults(place)


def test_broken_clones(swarm):
    swarm.land()
    assert "has not joined" in faults(swarm.clone(name="plain"))
    assert "is no member's key" in faults(swarm.clone("outsider"))
    clone = swarm.clone("a")
    git(clone, "config", "user.signingkey", shutil.copy(swarm.keys / "a.pub", swarm.folder))
    assert "cannot sign" in faults(clone)
    git(clone, "remote", "set-url", "origin", swarm.folder / "nowhere")
    assert "problem hub: cannot reach" in faults(clone)
    forged = commit(clone, {"forged": "x"}, "Forged", "--no-gpg-sign")
    git(clone, "update-ref", "refs/remotes/origin/main", forged)
    assert "the ledger did not land" in faults(clone)
    for option, finding in (("--depth=1", "shallow"), ("--single-branch", "set-branches")):
        git(swarm.folder, "clone", option, f"file://{swarm.hub}", finding[:3])
        assert finding in faults(swarm.folder / finding[:3])


def test_outside_any_repository_and_without_a_usable_git(tmp_path):
    assert "neither a hub nor a clone" in cli(tmp_path, "doctor").stdout
    path = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}"}
    assert "git is not on PATH" in cli(tmp_path, "doctor", env=path, status=1).stdout
    (tmp_path / "git").write_text('#!/bin/sh\n[ "$3" = version ] && echo git version 2.30.2\n')
    (tmp_path / "git").chmod(0o755)
    assert "install Git 2.36" in cli(tmp_path, "doctor", env=path, status=1).stdout


def test_models_that_are_missing_different_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMD_MODELS", str(tmp_path))

    def about_model(sha256, in_hub=True):
        agents = {"coder": AgentFile("swarm", "suite", "prompt", "tiny", sha256)}
        [found] = [f for f in check_models(agents, in_hub) if f.subject == "model"]
        return f"{found.level}: {found.detail}"

    assert about_model("0" * 64) == "problem: tiny, the model of coder, is not pulled"
    assert about_model("0" * 64, in_hub=False).startswith("warning")
    with store.staging() as scratch:
        (scratch / "file").write_text("weights")
        model = store.add(scratch / "file", store.Origin("source", "tiny"))
    assert about_model(model.sha256).startswith("ok")
    assert f"has SHA-256 {model.sha256} here" in about_model("0" * 64)
    os.truncate(model.path, 1)
    assert "is damaged" in about_model(model.sha256)

    monkeypatch.setattr(extras, "find_spec", lambda _module: None)
    missing = [
        (f.level, f.subject) for f in check_models({}, in_hub=True) if "install" in f.next_step
    ]
    assert missing == [("warning", "inference"), ("warning", "training")]
