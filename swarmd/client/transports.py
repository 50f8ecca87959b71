"""The two ways to reach a hub: its folder on this machine, or Git's own transport."""

import re

from swarmd.client.clone import Clone
from swarmd.hooks.admission import admit
from swarmd.ledger import refs
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.hub import Hub, RefBusy
from swarmd.ledger.locks import locked
from swarmd.ledger.objects import Objects
from swarmd.ledger.refs import Update, Waiting
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused, SwarmError

# Apart from the remote-tracking refs, which stand for what the member has looked at.
COPY = "refs/swarmd/hub/"
FETCHED_HEAD = f"{COPY}HEAD"
_FETCH_TRIES = 5
_LOCK_TRIES = 5


class Direct:
    """Runs the hook's own checks in this process, which spares a fetch and a push."""

    poll_s = (0.002, 0.05)

    def __init__(self, hub: Hub) -> None:
        self.hub, self.objects, self.git_dir = hub, hub.objects, hub.path
        self.waiting, self.ledger = hub.waiting, hub.ledger

    def ref(self, name: str) -> str | None:
        return self.hub.ref(name)

    def head(self, branch: str) -> str | None:
        return self.hub.ref(refs.HEADS + branch)

    def adapter(self, sha256: str) -> str | None:
        return self.hub.ref(refs.ADAPTERS + sha256)

    def send(self, view: View, ref: str, id_: str) -> list[str]:
        self.objects.flush()
        old = view.waiting.tip_of(ref)
        notes = admit(self.hub, view, [Update(ref, old, id_)])
        for tries_left in reversed(range(_LOCK_TRIES)):
            self.hub.outwait_locks([ref])
            try:
                self.hub.move(Update(ref, old, id_))
                break
            except RefBusy:
                if self.hub.ref(ref) not in (old, id_) or not tries_left:
                    raise
        return notes


class OverGit:
    poll_s = (0.1, 2.0)

    def __init__(self, clone: Clone) -> None:
        self.clone, self.git_dir = clone, clone.git_dir
        self.objects = Objects(clone.git_dir / "objects")
        self._refs: dict[str, str] = {}

    def waiting(self) -> Waiting:
        """Fetches; `ledger`, `head` and `ref` answer from the same fetch."""
        ledger = self.clone.tracking(refs.LEDGER)
        copied = ("HEAD", f"{refs.PROPOSALS}*", f"{refs.INBOX}*", f"{refs.CANDIDATE}*")
        found = self._fetch(f"+{refs.LEDGER}:{ledger}", *(f"+{r}:{COPY}{r}" for r in copied))
        self._refs = {name.removeprefix(COPY): id_ for name, id_ in found.items()}
        return Waiting.among(self._refs.items())

    def ledger(self) -> str:
        return self._refs[self.clone.tracking(refs.LEDGER)]

    def head(self, branch: str) -> str | None:
        return self._refs.get("HEAD")

    def ref(self, name: str) -> str | None:
        return self._refs.get(name)

    def adapter(self, sha256: str) -> str | None:
        ref = refs.ADAPTERS + sha256
        return self._fetch(f"+{ref}:{COPY}{ref}").get(COPY + ref)

    def send(self, view: View, ref: str, id_: str) -> list[str]:
        self.objects.flush()
        return push(self.clone, Update(ref, view.waiting.tip_of(ref), id_))

    def _fetch(self, *refspecs: str) -> dict[str, str]:
        clone = self.clone
        options = ("--prune", "--no-tags", "--refmap=", "--no-write-fetch-head", "--no-auto-gc")
        command = ("fetch", "-q", "--recurse-submodules=no", *options, clone.remote, *refspecs)
        with locked(clone.folder / "fetch.lock"):
            for tries_left in reversed(range(_FETCH_TRIES)):
                try:
                    clone.git(*command)
                    break
                except GitFailed as error:
                    # Git gives this id to a ref that the daemon deletes while it lists them.
                    if not (tries_left and "0" * 40 in error.stderr):
                        raise SwarmError(
                            f"cannot read a hub at the remote {clone.remote}: {error.stderr}\n"
                            "Check `git remote -v`; `swarmd init` makes a hub of a repository."
                        ) from None
            return clone.refs(COPY, clone.tracking(refs.LEDGER))


def push(clone: Clone, update: Update) -> list[str]:
    """Returns what the hub's hook said."""
    ref, old, new = update
    options = (
        f"--force-with-lease={ref}:{old or ''}",
        "--no-follow-tags",
        "--recurse-submodules=no",
    )
    try:
        said = git(clone.path, "push", *options, clone.remote, f"{new}:{ref}", want_stderr=True)
    except GitFailed as error:
        if reasons := [line for line in _hook_lines(error.stderr) if line.startswith("refused: ")]:
            raise Refused("\n".join(line.removeprefix("refused: ") for line in reasons)) from None
        if re.search(r"\(stale info\)|cannot lock ref", error.stderr):
            raise RefBusy(f"another push changed {ref} at the same moment; try again") from None
        raise
    return _hook_lines(said)


def _hook_lines(stderr: str) -> list[str]:
    lines = (line for line in stderr.splitlines() if line.startswith("remote: "))
    return [line.removeprefix("remote: ").rstrip() for line in lines]
