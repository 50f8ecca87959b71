"""Which revision of each proposal a member last saw, and so means when voting by name."""

from contextlib import suppress
from pathlib import Path

from swarmd.client.clone import Clone
from swarmd.ledger import refs
from swarmd.ledger.hub import FOLDER


class Sightings:
    """For a client in a hub, whose folder all members share: kept while the client lives."""

    def __init__(self) -> None:
        self._tips: dict[str, str] = {}

    def note(self, name: str, tip: str) -> None:
        self._tips[name] = tip

    def note_listed(self, tips: dict[str, str]) -> None:
        """A list shows no diff, so it never replaces what was seen before."""
        self._tips = tips | self._tips

    def last(self, name: str) -> str | None:
        return self._tips.get(name)


class CloneSightings(Sightings):
    """Kept on disk for each worktree. What `git fetch` brings counts as seen too."""

    def __init__(self, clone: Clone) -> None:
        self._clone = clone

    def note(self, name: str, tip: str) -> None:
        self._file(name).write_text(f"{tip} {self._fetched(name) or ''}")

    def note_listed(self, tips: dict[str, str]) -> None:
        fetched = self._clone.refs(self._clone.tracking(refs.PROPOSALS))
        for name, tip in tips.items():
            if self._clone.tracking(refs.PROPOSALS + name) not in fetched:
                with suppress(FileExistsError), self._file(name).open("x") as file:
                    file.write(f"{tip} ")

    def last(self, name: str) -> str | None:
        fetched = self._fetched(name)
        with suppress(FileNotFoundError):
            shown, _, fetched_then = self._file(name).read_text().partition(" ")
            if fetched in (None, fetched_then):
                return shown
        return fetched

    def _fetched(self, name: str) -> str | None:
        ref = self._clone.tracking(refs.PROPOSALS + name)
        return self._clone.refs(ref).get(ref)

    def _file(self, name: str) -> Path:
        folder = self._clone.worktree_git_dir / FOLDER / "seen"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name
