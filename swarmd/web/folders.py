"""The only folders whose files a request may name."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from swarmd.ledger.git import setting_paths
from swarmd.models import pull, store
from swarmd.models.jobs import Report
from swarmd.models.store import StoredModel
from swarmd.schema.errors import NotFound
from swarmd.web.errors import Denied
from swarmd.web.limits import MAX_LISTED_FILES

_DEPTH = 3


class Folders:
    def __init__(self, hub: Path) -> None:
        self._hub = hub

    def make_default(self) -> None:
        self.roots()[0].mkdir(parents=True, exist_ok=True)

    def roots(self) -> list[Path]:
        chosen = (self._hub / path for path in setting_paths(self._hub, "swarmd.files"))
        return [path.resolve() for path in (store.data_folder() / "files", *chosen)]

    def resolve(self, given: str) -> Path:
        """Links are followed first, a folder's own too. What lies outside is never looked at."""
        roots = self.roots()
        tries = [Path(os.path.realpath(root / given)) for root in roots if "\0" not in given]
        found = next((p for p in tries if _is_inside(p, roots) and os.path.lexists(p)), None)
        reached = [found, *(found.iterdir() if found.is_dir() else ())] if found else tries
        if not reached or not all(_is_inside(path, roots) for path in reached):
            raise Denied(
                "forbidden",
                f"{given!r} leads outside the folders that requests may name; move it into"
                f" {roots[0]}, or run `git -C {self._hub} config --add swarmd.files FOLDER`",
            )
        if found is None:
            raise NotFound(f"there is no {given!r} in {', '.join(map(str, roots))}")
        return found

    def pull(self, source: str, report: Report = lambda _: None) -> StoredModel:
        """From these folders, or else by its name on Hugging Face."""
        place = source.removesuffix(pull.BEST)
        try:
            source = f"{self.resolve(place)}{source.removeprefix(place)}"
        except NotFound:
            if not pull.is_hub_name(source):
                raise
        return pull.pull(source, report=report)

    def listed(self) -> list[str]:
        """GGUF files and PEFT folders."""
        found = (str(path) for root in self.roots() for path in _candidates(root, _DEPTH))
        return sorted(islice(found, MAX_LISTED_FILES))


def _is_inside(path: Path, roots: list[Path]) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, roots))


def _candidates(folder: Path, depth: int) -> Iterator[Path]:
    _, folders, files = next(os.walk(folder), ("", [], []))
    if "adapter_config.json" in files:
        yield folder
    yield from (folder / name for name in files if name.lower().endswith(".gguf"))
    for name in folders if depth else ():
        if not (folder / name).is_symlink():
            yield from _candidates(folder / name, depth - 1)
