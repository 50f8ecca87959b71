"""Creating a hub, new or from an existing repository."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from swarmd.client import reports
from swarmd.client.config_edits import member_file, updated
from swarmd.client.reports import WeightReport
from swarmd.ledger import refs, trees
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.draft import Draft, seal_with
from swarmd.ledger.git import HUB_FORMATS, GitFailed, git
from swarmd.ledger.hub import FOLDER, NODE_KEY, Hub
from swarmd.ledger.index import Index
from swarmd.ledger.objects import TREE
from swarmd.ledger.refs import Update
from swarmd.ledger.signatures import SigningKey
from swarmd.schema import config
from swarmd.schema.config_files import parse_config
from swarmd.schema.errors import Misuse, Refused, SwarmError
from swarmd.schema.policy import Gate
from swarmd.schema.values import require_name
from swarmd.workflows.scaffold import NODE, colliding_refs, create_bare, locate, scaffold

_POLICY_HEADER = b"# Changes here land only by vote. `swarmd policy show` lists every key.\n"


class Founder(NamedTuple):
    keys: Sequence[str]
    emails: Sequence[str] = ()
    base: Decimal | None = None
    roles: Sequence[str] = ()


class NewHub(Struct, frozen=True):
    hub: str
    genesis: str
    branch: str
    imported_commits: int
    weights: dict[str, WeightReport]
    left_out: list[str]


def create_hub(
    path: Path,
    founders: Mapping[str, Founder],
    *,
    source: str | None = None,
    threshold: str = "supermajority",
) -> NewHub:
    """The hub appears whole or not at all, and the source is only read."""
    path = path.resolve()
    with scaffold(path) as building:
        private = building.with_name(FOLDER)
        private.mkdir()
        key = SigningKey.generate(private / NODE_KEY, NODE)
        files = _first_config(founders, key.public, threshold)
        branch = _import(source, building) if source else _create(building)
        private.rename(building / FOLDER)
        left_out = _drop_colliding_refs(building, branch)
        return _found(Hub(building), path, branch, files, left_out)


def _first_config(
    founders: Mapping[str, Founder], node_key: str, threshold: str
) -> dict[str, bytes]:
    gate = Gate()
    policy = {
        "consensus.threshold": threshold,
        "gate.f_threshold": gate.f_threshold,
        "gate.f_floor": gate.f_floor,
        "gate.window": gate.window,
        f"nodes.{NODE}": node_key,
    }
    files = {config.POLICY_PATH: updated(_POLICY_HEADER, policy).encode()}
    for name, founder in founders.items():
        text = member_file(founder.keys, founder.roles, founder.emails, founder.base)
        files[config.member_path(require_name(name, "member"))] = text.encode()
    try:
        parse_config(files)
    except Refused as error:
        raise Misuse(str(error)) from None
    return files


def _create(hub: Path) -> str:
    create_bare(hub)
    return "main"


def _import(source: str, hub: Path) -> str:
    options = ("--quiet", "--bare", "--template=", "--dissociate", "--origin=origin")
    try:
        git(hub.parent, "clone", *options, "--", locate(source), str(hub), env=HUB_FORMATS)
    except GitFailed as error:
        raise SwarmError(f"cannot clone the repository given as --from: {error.stderr}") from None
    facts = git(hub, "rev-parse", "--show-object-format", "--is-shallow-repository").split()
    if facts[0] != "sha1":
        raise SwarmError("the source is a SHA-256 repository; swarmd can import only SHA-1 ones")
    if facts[1] == "true":
        raise SwarmError("the source is shallow; run `git fetch --unshallow` in it first")
    git(hub, "remote", "remove", "origin")  # its address may hold a password
    try:
        branch = git(hub, "symbolic-ref", "HEAD").removeprefix(refs.HEADS)
    except GitFailed:
        raise SwarmError("the source has no branch checked out; switch it to one") from None
    branches = git(hub, "for-each-ref", "--format=%(refname:lstrip=2)", refs.HEADS).split("\n")
    if branch not in branches and any(branches):
        raise SwarmError(
            f"the source's default branch, {branch}, does not exist; point its HEAD at one of"
            f" {', '.join(branches[:10])}"
        )
    if f"{branch}/".startswith(("swarm/", "proposals/")):
        raise SwarmError(f"swarmd needs the name {branch} itself; rename the source's branch")
    return branch


def _drop_colliding_refs(hub: Path, protected: str) -> list[str]:
    names = git(hub, "for-each-ref", "--format=%(refname)").split("\n")
    colliding = colliding_refs(names, protected)
    if colliding:
        deletions = "".join(f"delete {name}\n" for name in colliding)
        git(hub, "update-ref", "--stdin", stdin=os.fsencode(deletions))
    return colliding


def _found(
    hub: Hub, path: Path, branch: str, files: dict[str, bytes], left_out: list[str]
) -> NewHub:
    objects, key, now = hub.objects, hub.node_key(), int(time.time())
    seal = seal_with(objects, key)
    imported, empty = hub.ref(refs.HEADS + branch), objects.stage(TREE, b"")
    tree = objects.commit(imported).tree if imported else empty
    # A repository that another hub governed keeps its agents and suites, but not its members.
    tree = trees.edit(objects, tree, {f"{config.FOLDER}/members": None, **files})
    parents = [imported] if imported else []
    head = seal(
        commit_payload(tree, parents, NODE, now, "Put the repository under swarmd\n"), key.public
    )
    hub.move(Update(refs.HEADS + branch, imported, head))

    index = Index(hub.folder)
    with closing(index), index.state() as state:
        draft = Draft(objects, state, now)
        draft.found(branch, head)
        hub.move(Update(refs.LEDGER, None, draft.commit(seal)))
        state.absorb(draft.state)
        commits = len(state.places.changes) - 1
        return NewHub(
            str(path), state.position.genesis, branch, commits, reports.weights(state), left_out
        )
