import re
from hashlib import sha256
from pathlib import Path

import pytest
from support import LEDGER, cli, cli_json, commit, git, run

from swarmd import SwarmConsensus
from swarmd.daemon.sequencer import Sequencer
from swarmd.ledger.hub import Hub
from swarmd.schema.errors import SwarmError
from swarmd.workflows.restore import restore_hub

ADAPTER = f"refs/swarm/adapters/{sha256(b'GGUF adapter').hexdigest()}"


def refs_of(repository):
    listed = git(repository, "for-each-ref", "--format=%(refname) %(objectname)")
    return dict(line.split() for line in listed.splitlines())


@pytest.fixture
def busy(swarm):
    """With a landing, an open proposal, pushes not yet recorded, and every free kind of ref."""
    swarm.land("first")
    swarm.vote(swarm.propose("open"), "b")
    swarm.advance()
    swarm.vote("open", "c")
    swarm.propose("unrecorded")
    clone = swarm.clone("a")
    git(clone, "tag", "-am", "Release", "v1")
    commit(clone, {"notes": "x"})
    blob = git(clone, "hash-object", "-w", "--stdin", stdin="GGUF adapter")
    git(clone, "push", "origin", "v1", "HEAD:refs/heads/notes", f"{blob}:{ADAPTER}")
    return swarm


def restore(swarm, source, **options):
    options.setdefault("node_key", swarm.hub / "swarmd/node.key")
    return restore_hub(swarm.folder / "new", str(source), **options)


@pytest.mark.parametrize("kind", ["plain", "mirror", "bundle"])
def test_a_restored_hub_has_what_its_source_had_and_goes_on(busy, kind):
    source, new, due = busy.folder / "source", busy.folder / "new", refs_of(busy.hub)
    if kind == "bundle":
        git(busy.hub, "bundle", "create", source, "--all")
    elif kind == "mirror":
        git(busy.folder, "clone", "--mirror", busy.hub, source)
    else:
        git(busy.folder, "clone", "--origin=upstream", busy.hub, source)
        private = commit(source, {"private": "x"})
        due = {name: id_ for name, id_ in due.items() if not name.startswith("refs/swarm/")}

    made = restore(busy, source, genesis=busy.genesis)
    assert refs_of(new) == due
    assert (made.proposals, made.branches, made.tags) == (["open", "unrecorded"], ["notes"], ["v1"])
    if kind == "plain":
        git(new, "cat-file", "-e", private, status=1)
    with SwarmConsensus(new, keys=busy.keys) as client:
        for voter in client.show("open").waiting_for:
            client.vote("open", "approve", voter)
        Sequencer(Hub(new)).advance()
        assert client.show("open").state == "merged" and client.verify().ok
    git(busy.clone("a"), "push", "--force", new, "HEAD:main", status=1)


def test_branches_come_from_the_ledger_and_not_from_the_source(swarm):
    swarm.vote(swarm.propose("decided"), "bcd")
    source = swarm.clone("a")
    swarm.propose("open")
    swarm.advance()
    git(source, "fetch", "origin", f"{LEDGER}:refs/remotes/origin/swarm/ledger")
    git(source, "update-ref", "refs/remotes/origin/main", commit(source, {"forged": "x"}))
    assert "refs/remotes/origin/proposals/decided" in refs_of(source)
    restore(swarm, source)
    assert refs_of(swarm.folder / "new") == refs_of(swarm.hub)


def test_without_the_node_key_members_are_told_how_to_name_the_new_one(swarm):
    said = cli(swarm.folder, "restore", "new", "--from", swarm.clone("a")).stdout
    key = swarm.folder / "new/swarmd/node.key"
    public = " ".join(run("ssh-keygen", "-yf", key).stdout.split()[:2])
    assert f"swarmd node replace '{public}'" in said
    assert Path(f"{key}.pub").read_text().startswith(public)
    assert refs_of(swarm.folder / "new") == refs_of(swarm.hub)


def test_a_bad_source_or_key_leaves_nothing_behind(swarm):
    swarm.land()
    folder, url = swarm.folder, f"file://{swarm.hub}"
    git(folder, "clone", "--single-branch", url, "single")
    git(folder, "clone", "--depth=1", "--no-single-branch", url, "shallow")
    git(folder, "clone", "--mirror", url, "forged")
    entry = git(folder / "forged", "commit-tree", "-p", LEDGER, "-m", "x", f"{LEDGER}^{{tree}}")
    git(folder / "forged", "update-ref", LEDGER, entry)
    before = {*folder.iterdir()}
    for source, options, cause in (
        ("nowhere", {}, "cannot read the source"),
        ("single", {}, "has no swarm/ledger"),
        ("shallow", {}, "is shallow"),
        ("forged", {}, f"entry 2 \\({entry}\\)"),
        ("hub", {"genesis": "1" * 40}, "another swarm"),
        ("hub", {"node_key": swarm.keys / "a"}, "the ledger's node key is"),
        ("hub", {"node_key": swarm.hub / "swarmd/node.key.pub"}, "public key"),
    ):
        with pytest.raises(SwarmError, match=cause):
            restore(swarm, folder / source, **options)
        assert {*folder.iterdir()} == before
    assert "not empty" in cli(folder, "restore", "single", "--from=hub", status=1).stderr


def test_the_documented_backup_holds_every_acknowledged_vote_while_the_daemon_runs(swarm):
    page = (Path(__file__).parent.parent / "docs/hub.md").read_text()
    first, again = re.findall(r"```sh\n(.*?)```", page.partition("## Backing up")[2], re.S)[:2]
    env = {"HUB": str(swarm.hub), "BACKUP": str(swarm.folder / "backup")}
    swarm.start()
    run("sh", "-ec", first, env=env)
    for number in range(5):
        swarm.vote(swarm.propose(f"p{number}"), "bcd")
        run("sh", "-ec", again, env=env)
        new = swarm.folder / f"new{number}"
        restore_hub(new, f"{env['BACKUP']}/hub.git", node_key=Path(env["BACKUP"], "node.key"))
        with SwarmConsensus(new) as client:
            assert len(client.show(f"p{number}").votes) == 3
    assert cli_json(new, "verify")["ok"]
