"""The demo: a real hub and daemon, driven only through what users have."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import click
import msgspec

from swarmd.client import SwarmConsensus
from swarmd.ledger.hub import Hub
from swarmd.models import extras
from swarmd.models.jobs import Report
from swarmd.schema.errors import MissingExtra, SwarmError
from swarmd.schema.suite import encode_tasks
from swarmd.workflows import demo_suite
from swarmd.workflows.status import status

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ShowingProgress = Callable[[], AbstractContextManager[Report]]

_HISTORY = """
git init -q -b main project && cd project
git config user.name c && git config user.email c@example.com
for n in $(seq 15); do
  echo "ROUTE_$n = '/v1/$n'" >> routes.py && git add routes.py
  git commit -q -m "Add route $n" --date "@$(( $(date +%s) - (51 - n) * 86400 - 3600 )) +0000"
done"""
_STOCK_VOTE = """\
git fetch -q && tip=$(git rev-parse origin/proposals/rate-limit)
vote=$(git commit-tree -S $(git mktree </dev/null) <<EOF
approve rate-limit

Genesis: $(git rev-list --first-parent --max-parents=0 origin/swarm/ledger)
Proposal: rate-limit
Revision: $(git merge-base origin/main $tip)..$tip
Vote: approve
EOF
) && git push -q origin $vote:refs/swarm/inbox/$vote"""


class _Stage:
    """Runs shell lines in the demo's folder, showing each as a user would type it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def narrate(self, text: str) -> None:
        click.secho(f"\n{text}", bold=True)

    def run(self, line: str, where: str = ".", *, status: int = 0) -> None:
        prompt = "$" if where == "." else f"{where} $"
        click.secho(f"{prompt} {line}", fg="cyan")
        self._shell(line, where, status, quiet=False)

    def quietly(self, line: str, where: str = ".") -> None:
        self._shell(line, where, 0, quiet=True)

    def approve(self, name: str, voters: str = "bce") -> None:
        click.echo(f"({', '.join(voters)} each run: swarmd vote {name} approve)")
        for voter in voters:
            self.quietly(f"swarmd vote {name} approve", voter)
        self.run(f"swarmd wait {name} --timeout 60", "a")

    def _shell(self, line: str, where: str, status: int, quiet: bool) -> None:
        swarmd = f'swarmd() {{ {shlex.quote(sys.executable)} -P -m swarmd "$@"; }}'
        done = subprocess.run(
            ["sh", "-ec", f"{swarmd}\n{line}"],
            cwd=self.folder / where,
            env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if quiet else None,
            stderr=subprocess.PIPE if quiet else sys.stdout,  # the hook speaks on standard error
            text=True,
            check=False,
        )
        if done.returncode != status:
            cause = f": {done.stderr.strip()}" if quiet else ""
            raise SwarmError(f"the demo stopped at `{line.strip().splitlines()[0]}`{cause}")


def run_demo(folder: Path | None, with_models: bool, showing_progress: ShowingProgress) -> None:
    if not shutil.which("ssh-keygen"):
        raise SwarmError("the demo needs ssh-keygen; install OpenSSH's client")
    if folder is not None and folder.exists() and any(folder.iterdir()):
        raise SwarmError(f"{folder} is not empty; name a new folder")
    folder = (folder or Path(tempfile.mkdtemp(prefix="swarmd-demo-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    stage, skipped = _Stage(folder), None
    _found_swarm(stage)
    try:
        stage.run("swarmd -C hub start")
        _act_one(stage)
        if with_models:
            try:
                extras.require("training")
            except MissingExtra as error:
                skipped = f"Act two did not run: {error}"
            else:
                _act_two(stage, showing_progress)
    finally:
        stage.quietly("swarmd -C hub stop")

    stage.narrate("Anyone can re-check all of it from a plain clone.")
    stage.run("git clone -q hub audit && swarmd -C audit verify --full")
    stage.narrate("The daemon is stopped, and the files are yours to look around:")
    tour = [
        f"cd {shlex.quote(str(folder / 'audit'))}",
        *(f"{_own_command()} {words}" for words in ("list --all", "show rate-limit", "weights")),
        "git log --first-parent origin/swarm/ledger",
    ]
    click.echo("\n".join(f"  {line}" for line in tour))
    if skipped:
        stage.narrate(skipped)


def _own_command() -> str:
    script = Path(sys.executable).with_name("swarmd")
    return "swarmd" if shutil.which("swarmd") or not script.exists() else shlex.quote(str(script))


def _found_swarm(stage: _Stage) -> None:
    stage.narrate(
        "Five agents, a to e, take over a project that c has worked on. d is on probation."
    )
    stage.quietly(
        "mkdir keys; for m in a b c d e; do ssh-keygen -qt ed25519 -N '' -C $m -f keys/$m; done"
    )
    stage.quietly(_HISTORY)
    members = " ".join(f"--member {name}=keys/{name}.pub" for name in "abcde")
    stage.run(
        f"swarmd init hub --from project --email c=c@example.com --base d=0.8 \\\n    {members}"
    )
    stage.run(
        "for m in a b c d e; do\n"
        "  git clone -q hub $m && swarmd -C $m join --as $m --key ../keys/$m\n"
        "done"
    )


def _act_one(stage: _Stage) -> None:
    stage.narrate("Act one: a proposes a change.")
    stage.run("echo 'REQUESTS_PER_MINUTE = 60' > limits.py && git add limits.py", "a")
    stage.run("git commit -qm 'Limit the request rate' && swarmd propose rate-limit", "a")
    stage.narrate("b approves from Python.")
    click.secho(
        '>>> SwarmConsensus(repo="b").vote("rate-limit", vote="approve", voter="b")', fg="cyan"
    )
    with SwarmConsensus(repo=stage.folder / "b") as client:
        click.echo("\n".join(client.vote("rate-limit", vote="approve", voter="b").notes))
    stage.narrate("c approves with stock Git alone.")
    stage.run(_STOCK_VOTE, "c")
    stage.narrate("d rejects and e approves, on the command line. The daemon merges.")
    stage.run("swarmd vote rate-limit reject -m 'Too low for batch jobs.'", "d")
    stage.run("swarmd vote rate-limit approve", "e")
    stage.run("swarmd wait rate-limit --timeout 60 && swarmd show rate-limit", "a")


def _act_two(stage: _Stage, showing_progress: ShowingProgress) -> None:
    stage.narrate(
        "Act two: the swarm votes in a suite, a gate that suits a tiny model, and two agents."
    )
    stage.run(f"swarmd model pull {MODEL}")
    (stage.folder / "commits.jsonl").write_bytes(encode_tasks(demo_suite.tasks()))
    gate = f"gate.f_threshold={demo_suite.GATE_THRESHOLD} gate.f_floor={demo_suite.GATE_FLOOR}"
    agent = (
        "swarmd agent add {0} --swarm triage --niche {0} --suite commits \\\n"
        f"    --model {MODEL} \\\n    --prompt {{1}}"
    )
    changes = {
        "small-model": f"swarmd policy set {gate} \\\n"
        "    training.max_attempts=1 diversity.niches=lazy,careful",
        "commits": "swarmd suite add commits ../commits.jsonl --scorer choice",
        "lazy": agent.format("lazy", shlex.quote(demo_suite.WEAK_PROMPT)),
        "careful": agent.format("careful", shlex.quote(demo_suite.STRONG_PROMPT)),
    }
    for name, line in changes.items():
        stage.run(f"{line} --name {name}", "a")
        stage.approve(name)

    stage.narrate(
        "Nobody types now: the daemon evaluates both, applies the gate and trains what passes."
    )
    with SwarmConsensus(repo=stage.folder / "a") as client, showing_progress() as report:
        proposal = _await_adapter(stage, client, report)
    stage.run("swarmd gate lazy", "a", status=1)
    stage.run("swarmd gate careful", "a")
    stage.run(f"swarmd show {proposal}", "a")
    stage.narrate("The vote attaches the adapter, and the next evaluation runs with it.")
    stage.approve(proposal, "abce")
    stage.run("swarmd -C hub eval careful")
    stage.run("swarmd health", "a")


def _await_adapter(stage: _Stage, client: SwarmConsensus, report: Report) -> str:
    while True:
        now = status(Hub(stage.folder / "hub"))
        careful, window = client.agent("careful"), client.config().policy.gate.window
        if not now.running or now.activity.stuck:
            raise SwarmError(f"the daemon cannot go on; see {now.log}")
        if now.activity.progress:
            step = now.activity.progress
            report(msgspec.structs.replace(step, stage=f"{now.activity.agent_id}: {step.stage}"))
        if proposal := next((p for p in client.proposals() if p.name.startswith("adapter-")), None):
            return proposal.name
        gained = any(job.outcome == "gain" for job in careful.training)
        if len(careful.records) >= window and careful.why_not_training and not gained:
            raise SwarmError(f"no adapter came of it: {careful.why_not_training}")
        time.sleep(0.25)
