"""Building a hub out of a clone, mirror or bundle of one that is lost."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from swarmd.client.transports import COPY
from swarmd.consensus.state import State
from swarmd.ledger import refs
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.hub import FOLDER, NODE_KEY
from swarmd.ledger.index import Index
from swarmd.ledger.objects import BLOB, Objects
from swarmd.ledger.refs import Waiting
from swarmd.ledger.replay import catch_up
from swarmd.ledger.signatures import SigningKey
from swarmd.ledger.view import View
from swarmd.schema.errors import BadLedger, SwarmError
from swarmd.workflows.scaffold import NODE, colliding_refs, create_bare, locate, scaffold

# A mirror or bare clone holds the hub's branches as its own, and a plain clone under a remote.
_LEDGER_COPY = re.compile(rf"(refs/heads/|refs/remotes/.+/){refs.LEDGER_BRANCH}")


class RestoredHub(Struct, frozen=True):
    hub: str
    genesis: str
    entry: str
    entries: int
    time: int
    branch: str
    head: str
    proposals: list[str]
    statements: int
    branches: list[str]
    tags: list[str]
    left_out: list[str]
    missing_adapters: list[str]
    new_node_key: str | None


class _Source:
    """Only what the hub is to hold is fetched: a member's own branches stay private."""

    def __init__(self, source: str, hub: Path) -> None:
        self._location, self._hub = locate(source), hub
        lines = self._git("ls-remote", "--refs", "--", self._location).splitlines()
        self.refs = {name: id_ for id_, _, name in (line.partition("\t") for line in lines)}

    def under(self, prefix: str, becomes: str) -> dict[str, str]:
        found = ((name, id_) for name, id_ in self.refs.items() if name.startswith(prefix))
        return {becomes + name.removeprefix(prefix): id_ for name, id_ in found}

    def fetch(self, wanted: Mapping[str, str]) -> None:
        if wanted:
            options = ("-q", "--keep", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
            ids = "".join(f"{id_}\n" for id_ in {*wanted.values()})
            self._git(
                "fetch", *options, "--update-shallow", "--stdin", "--", self._location, stdin=ids
            )
        if (self._hub / "shallow").exists():
            raise SwarmError(
                "the source is shallow, so it lacks history; restore from a full clone"
            )

    def _git(self, *arguments: str, stdin: str = "") -> str:
        try:
            return git(self._hub, *arguments, stdin=stdin.encode())
        except GitFailed as error:
            raise SwarmError(
                f"cannot read the source given as --from: {error.stderr}\n"
                "Name a full clone, a mirror or a bundle of the hub."
            ) from None


def restore_hub(
    path: Path,
    source: str,
    *,
    node_key: Path | None = None,
    genesis: str | None = None,
    entry: str | None = None,
) -> RestoredHub:
    """The hub appears whole or not at all, and the source is only read.

    `entry` ends the ledger early, which leaves out what a hostile node added after it.
    """
    path = path.resolve()
    with scaffold(path) as hub:
        create_bare(hub)
        copy = _Source(source, hub)
        heads, ledger = _newest_ledger(copy, hub, genesis)
        if entry is not None:
            if entry.lower() not in git(hub, "rev-list", "--first-parent", ledger).split():
                raise BadLedger(f"the source's ledger has no entry {entry}; give all 40 digits")
            ledger = entry.lower()
        copy.fetch(copy.under(heads, refs.HEADS))  # a genesis alone does not reach its head
        with closing(Index(hub / FOLDER)) as index, index.state() as state:
            catch_up(Objects(hub / "objects"), state, ledger)
            position = state.position
            new_key = _place_key(hub / FOLDER / NODE_KEY, node_key, state)
            waiting = _waiting(copy, hub, heads, state)
            adapters = _adapters(copy, hub)
            free, left_out = _free_refs(copy, heads, position.branch)
            protected = refs.HEADS + position.branch
            due = waiting | adapters | free | {refs.LEDGER: ledger, protected: position.head}
            commands = "".join(f"create {name} {id_}\n" for name, id_ in due.items())
            git(hub, "update-ref", "--stdin", stdin=os.fsencode(commands))
            git(hub, "symbolic-ref", "HEAD", protected)
            attached = {agent.adapter for agent in state.config.agents.values() if agent.adapter}
            return RestoredHub(
                hub=str(path),
                genesis=position.genesis,
                entry=position.entry,
                entries=position.entries,
                time=position.time,
                branch=position.branch,
                head=position.head,
                proposals=_names(waiting, refs.PROPOSALS),
                statements=len(_names(waiting, refs.INBOX)),
                branches=_names(free, refs.HEADS),
                tags=_names(free, refs.TAGS),
                left_out=left_out,
                missing_adapters=sorted(attached.difference(_names(adapters, refs.ADAPTERS))),
                new_node_key=new_key,
            )


def _newest_ledger(source: _Source, hub: Path, genesis: str | None) -> tuple[str, str]:
    """Where the source keeps the hub's branches, and the tip of its longest ledger."""
    tips = {at[1]: id_ for name, id_ in source.refs.items() if (at := _LEDGER_COPY.fullmatch(name))}
    if not tips:
        raise BadLedger(
            f"the source has no {refs.LEDGER_BRANCH}; name a clone of every branch of the hub"
        )
    source.fetch(tips)
    chains = {at: git(hub, "rev-list", "--first-parent", tip).split() for at, tip in tips.items()}
    found = sorted({chain[-1] for chain in chains.values()})
    if genesis is None and len(found) > 1:
        raise BadLedger(f"the source holds the swarms {', '.join(found)}; pick one with --genesis")
    genesis = (genesis or found[0]).lower()
    if genesis not in found:
        raise BadLedger(f"the genesis is {found[0]}, not {genesis}: this is another swarm")
    chains = {at: chain for at, chain in chains.items() if chain[-1] == genesis}
    longest = max(chains.values(), key=len)
    if forked := [at for at, chain in chains.items() if chain[0] not in longest]:
        raise BadLedger(
            f"{forked[0]}{refs.LEDGER_BRANCH} in the source has forked from its longest ledger;"
            " delete the ref that is wrong, or restore from another clone"
        )
    return max(chains, key=lambda at: (at != refs.HEADS, len(chains[at]))), longest[0]


def _place_key(place: Path, given: Path | None, state: State) -> str | None:
    """Returns the public key if it is a new one, which the members have yet to name."""
    if given is None:
        return SigningKey.generate(place, NODE).public
    key, named = SigningKey(given), state.config.policy.nodes.values()
    if key.public not in named:
        raise SwarmError(
            f"{given} is {key.public}, but the ledger's node key is {', '.join(named)};"
            " give that one, or leave out --node-key to make a new one"
        )
    if b"PRIVATE KEY" not in (content := given.read_bytes()):
        raise SwarmError(f"{given} is only the public key; give the file without `.pub`")
    place.touch(mode=0o600)
    place.write_bytes(content)
    Path(f"{place}.pub").write_text(f"{key.public} {NODE}\n")
    return None


def _waiting(source: _Source, hub: Path, heads: str, state: State) -> dict[str, str]:
    """The ledger's open proposals, and the pushes that it had yet to record and would accept."""
    found = source.under(COPY + refs.PROPOSALS, refs.PROPOSALS)
    found |= source.under(heads + refs.PROPOSALS.removeprefix(refs.HEADS), refs.PROPOSALS)
    found |= source.under(COPY + refs.INBOX, refs.INBOX) | source.under(refs.INBOX, refs.INBOX)
    source.fetch(found)
    waiting = Waiting.among(found.items())
    _, refusals = View(Objects(hub / "objects"), state, waiting).draft(waiting)
    recorded = {refs.PROPOSALS + name: row.tip for name, row in state.undecided.items()}
    return recorded | {name: id_ for name, id_ in found.items() if name not in refusals}


def _adapters(source: _Source, hub: Path) -> dict[str, str]:
    found = source.under(COPY + refs.ADAPTERS, refs.ADAPTERS)
    found |= source.under(refs.ADAPTERS, refs.ADAPTERS)
    source.fetch(found)
    objects = Objects(hub / "objects")
    return {
        name: id_
        for name, id_ in found.items()
        if objects.header(id_)[0] == BLOB
        and name == refs.ADAPTERS + sha256(objects.read(id_, BLOB)).hexdigest()
    }


def _free_refs(source: _Source, heads: str, protected: str) -> tuple[dict[str, str], list[str]]:
    """The other branches and the tags, and those that are left out for their names."""
    found = source.under(heads, refs.HEADS) | source.under(refs.TAGS, refs.TAGS)
    own = (refs.LEDGER, refs.CANDIDATE, f"{refs.HEADS}HEAD", refs.HEADS + protected)
    found = {
        n: id_ for n, id_ in found.items() if n not in own and not n.startswith(refs.PROPOSALS)
    }
    left_out = colliding_refs(found, protected)
    kept = {name: id_ for name, id_ in found.items() if name not in left_out}
    source.fetch(kept)
    return kept, left_out


def _names(found: Mapping[str, str], prefix: str) -> list[str]:
    return sorted(name.removeprefix(prefix) for name in found if name.startswith(prefix))
