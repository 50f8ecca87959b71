"""`watch`, and completion in a shell."""

import json
import subprocess

import pytest
from support import run


def test_watch_prints_each_entry_once_from_where_it_is_told(swarm):
    swarm.land("first")
    command = ["swarmd", "-C", swarm.hub, "watch", "--after=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watching:
        try:
            seen = [json.loads(watching.stdout.readline())]
            swarm.land("second")
            entries = swarm.client.log()[::-1][1:]
            seen += [json.loads(watching.stdout.readline()) for _ in entries[1:]]
        finally:
            watching.terminate()
    assert [entry["id"] for entry in seen] == [entry.id for entry in entries]
    assert seen[-1]["events"][-1]["text"].startswith("merged second")


@pytest.mark.needs("bash")
def test_bash_completes_commands_and_names(swarm):
    swarm.land("landed")
    swarm.propose("later")
    swarm.advance()
    script = """
        eval "$(swarmd completion bash)"
        for line in "wat" "vote la" "show la" "vote later ap"; do
            COMP_WORDS=(swarmd -C hub $line) COMPREPLY=()
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _swarmd_completion swarmd
            echo "${COMPREPLY[*]}"
        done
    """
    completed = run("bash", "-c", script, cwd=swarm.folder).stdout.splitlines()
    assert completed == ["watch", "later", "landed later", "approve"]
