"""The walkthroughs run as written. In what a command should print, `...` stands for any text."""

import re
import shlex
from pathlib import Path

import pytest
from support import commit, git, run

from swarmd.cli import swarmd
from swarmd.daemon import process
from swarmd.schema.policy import Policy

ROOT = Path(__file__).parent.parent
MARK = "--- next command"


def steps(page):
    """Each command with the lines that it must print. A command's later lines are indented."""
    text = (ROOT / page).read_text()
    for language, block in re.findall(r"```(console|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            yield f"python -c {shlex.quote(block)}", []
            continue
        for command, printed in re.findall(r"^\$ (.*\n(?:  .*\n)*)((?:[^$].*\n)*)", block, re.M):
            yield command.replace("\n  ", "\n"), printed.splitlines()


@pytest.mark.usefixtures("keys")
def test_the_walkthroughs(tmp_path):
    git(tmp_path, "init", "-q", "-b", "master", "project")
    commit(tmp_path / "project", {"app.py": "print('hello')\n"})
    walk = [*steps("README.md"), *steps("docs/stock-git.md")]
    script = "exec 2>&1\n" + "".join(f"{command}\necho {MARK}\n" for command, _ in walk)
    try:
        outputs = run("sh", "-ec", script, cwd=tmp_path).stdout.split(MARK)
    finally:
        process.stop(tmp_path / "hub/swarmd")
    assert len(walk) > 20
    for (command, expected), output in zip(walk, outputs[:-1], strict=True):
        for line in expected:
            pattern = re.escape(line).replace(r"\.\.\.", ".*")
            assert re.search(f"^{pattern} *$", output, re.M), f"{command}{output}"


def test_every_command_and_policy_key_is_documented():
    commands = (ROOT / "docs/commands.md").read_text()
    assert [name for name in swarmd.list_commands(None) if f"`{name}" not in commands] == []
    rules, policy = (
        (ROOT / "docs/rules.md").read_text(),
        Policy({"n": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43}),
    )
    for table in policy.__struct_fields__:
        for key in getattr(getattr(policy, table), "__struct_fields__", ()):
            assert f"`{table}.{key}`" in rules or f"`{key}`" in rules, key
