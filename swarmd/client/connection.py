"""What every part of the client stands on: a verified view of one hub, and a way to sign for it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from swarmd.client.clone import Clone
from swarmd.client.keys import Keyring, Keys
from swarmd.client.sightings import CloneSightings, Sightings
from swarmd.client.transports import Direct, OverGit
from swarmd.ledger import refs
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.git import GitFailed, git, setting_paths
from swarmd.ledger.hub import NODE_KEY, Hub, is_hub
from swarmd.ledger.index import Index
from swarmd.ledger.objects import EMPTY_TREE, Objects
from swarmd.ledger.signatures import SigningKey
from swarmd.ledger.view import View, open_view
from swarmd.schema.errors import SwarmError
from swarmd.schema.statements import Statement, format_statement

T = TypeVar("T")


class Connection:
    """Threads may share one: they take turns."""

    def __init__(self, repo: str | os.PathLike[str], keys: Keys | None = None) -> None:
        path = Path(os.fspath(repo).removeprefix("file://")).expanduser()
        clone, self.by_address = None, False
        if not is_hub(path):
            self.by_address = ":" in os.fspath(repo).partition("/")[0] and not path.exists()
            clone = Clone.cached(os.fspath(repo)) if self.by_address else Clone(path)
            path = clone.git_dir
        self.clone = None if is_hub(path) else clone
        self.transport: Direct | OverGit
        if self.clone is None:
            hub = Hub(path)
            self.transport, self.folder = Direct(hub), hub.folder
            self.keyring = Keyring(keys, hub.folder / NODE_KEY)
        else:
            self.transport, self.folder = _reach(self.clone), self.clone.folder
            settings = self.clone.settings
            joined = (
                settings.get("user.signingkey") if settings.get("gpg.format") == "ssh" else None
            )
            self.keyring = Keyring(keys, joined)
        self.index = Index(self.folder)
        self.sightings = Sightings() if self.clone is None else CloneSightings(self.clone)
        self.turn = threading.RLock()

    @contextmanager
    def view(self) -> Iterator[View]:
        with self.turn, open_view(self.transport, self.index) as view:
            yield view

    def lacks_daemon(self) -> bool:
        """Known only for a hub on this machine."""
        return isinstance(self.transport, Direct) and not self.transport.hub.has_daemon()

    def own_objects(self) -> Objects:
        """Those of the clone itself, where the hub is read in place."""
        return (
            self.transport.objects
            if self.clone is None
            else Objects(self.clone.git_dir / "objects")
        )

    def tree_of(self, revision: str) -> str:
        """Of anything that Git can resolve here. The candidate's tree needs no fetch."""
        folder = self.transport.git_dir if self.clone is None else self.clone.path
        try:
            return git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
        except GitFailed:
            with self.view() as view:
                if view.candidate and view.candidate.tree == revision:
                    return revision
            raise SwarmError(
                f"{revision!r} is no commit or tree here; fetch and name {refs.CANDIDATE_BRANCH}"
            ) from None

    def sandbox_paths(self) -> tuple[list[Path], list[Path]]:
        """The folders that this machine's owner shows to checks, and those they must never see."""
        git_dir = self.transport.git_dir if self.clone is None else self.clone.git_dir
        hidden = [git_dir, self.transport.git_dir, Path.home() / ".ssh"]
        hidden += [Path(folder) for folder in filter(None, [os.environ.get("SWARMD_KEYS")])]
        return setting_paths(git_dir, "swarmd.sandboxPath"), hidden

    def say(
        self, view: View, statement: Statement, name: str, key: SigningKey, text: str = ""
    ) -> list[str]:
        """Sign and send a statement. Returns what the hub said to it."""
        message = format_statement(statement, text)
        payload = commit_payload(EMPTY_TREE, (), name, view.state.position.time, message)
        id_ = view.objects.stage_signed(payload, key)
        return self.transport.send(view, refs.INBOX + id_, id_)

    def poll(self, look: Callable[[View], T | None], timeout_s: float | None) -> T | None:
        """Look until there is an answer, or return None once the time is up."""
        pauses = self.pauses()
        give_up = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            with self.view() as view:
                answer = look(view)
            left_s = give_up - time.monotonic()
            if answer is not None or left_s <= 0:
                return answer
            time.sleep(min(next(pauses), left_s))

    def pauses(self) -> Iterator[float]:
        """The seconds to leave between one look at the hub and the next."""
        pause_s, longest_pause_s = self.transport.poll_s
        while True:
            yield pause_s
            pause_s = min(pause_s * 1.3, longest_pause_s)


def _reach(clone: Clone) -> Direct | OverGit:
    if url := clone.url():
        path = Path(url.removeprefix("file://"))
        # Files written into another user's hub would get the wrong owner; Git sees to that.
        if path.is_absolute() and is_hub(path) and path.stat().st_uid == os.geteuid():
            return Direct(Hub(path))
    elif not clone.refs(refs.LEDGER):
        raise SwarmError(
            f"{clone.path} is not a hub or a clone of one; clone a hub, or make one of this"
            " repository with `swarmd init HUB --from .`"
        )
    return OverGit(clone)
