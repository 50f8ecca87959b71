"""The walkthroughs run as written. In what a command should print, `...` stands for any text."""

import re
import shlex
from pathlib import Path

import pytest
from support import commit, git, run

from swarmd.cli import swarmd
from swarmd.daemon import process
from swarmd.schema import events
from swarmd.schema.config import POLICY_PATH
from swarmd.schema.policy import Policy, Settings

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


@pytest.mark.needs("git", "ssh-keygen", "bwrap", "curl", "jq")
@pytest.mark.parametrize("pages", [("queue", "stock-git"), ("joining", "http")])
def test_the_walkthroughs(tmp_path, pages):
    git(tmp_path, "init", "-q", "-b", "master", "project")
    commit(tmp_path / "project", {"app.py": "print('hello')\n"})
    walk = [*steps("README.md"), *(step for page in pages for step in steps(f"docs/{page}.md"))]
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
    reference = (ROOT / "docs/policy.md").read_text()
    tables = [shape for shape in Settings.__subclasses__() if shape.__module__ == Policy.__module__]
    for key in (key for shape in tables for key in shape.__struct_fields__):
        assert re.search(rf"[`.[]{key}[`.\]]", reference), key


def test_the_example_policy_is_valid(swarm):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)[1]
    policy = f"{swarm.read(POLICY_PATH)}\n{example}"
    assert swarm.client.check_policy({POLICY_PATH: policy}).error is None


def test_the_formats_page_lists_the_events_in_order():
    page = (ROOT / "docs/formats.md").read_text()
    rows = re.findall(r"^\| `(.+?)`.*\| (?:Input|Outcome)", page, re.M)
    for kind, row in zip(events.KINDS, rows, strict=True):
        assert re.fullmatch(re.sub(r"\\{\w+\\}", r"\\S+", re.escape(kind.sentence)), row)


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            headings = (
                re.sub(r"[^\w -]", "", h).lower() for h in re.findall("^#+ (.*)", text, re.M)
            )
            assert anchor in ("", *(h.replace(" ", "-") for h in headings)), (page.name, anchor)
