"""A member's clone. Its refs and settings go through `git`, which reads every ref format."""

import os
from hashlib import sha256
from pathlib import Path

from swarmd.ledger import refs
from swarmd.ledger.git import GitFailed, git
from swarmd.ledger.hub import FOLDER
from swarmd.ledger.locks import locked
from swarmd.schema.errors import SwarmError


class Clone:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            asked = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
            object_format, common, own = git(path, "rev-parse", *asked, "--git-dir").split("\n")
        except GitFailed as error:
            cause = error.stderr.removeprefix("fatal: ")
            raise SwarmError(
                f"{path} is neither a hub nor a clone of one ({cause}); go to one or use -C"
                " (`swarmd status` shows the hub that a bare `swarmd start` made)"
            ) from None
        if object_format != "sha1":
            raise SwarmError(f"{path} is a SHA-256 repository, so not a clone of a hub")
        self.git_dir, self.worktree_git_dir = Path(common), Path(own)
        self.folder = self.git_dir / FOLDER
        pairs = (item.partition("\n") for item in self.git("config", "--list", "-z").split("\0"))
        self.settings = {key: value for key, _, value in pairs}

    @classmethod
    def cached(cls, url: str) -> "Clone":
        """A bare clone of its own for a client that is given only an address."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        path = cache / "swarmd" / "hubs" / sha256(url.encode()).hexdigest()[:32]
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                draft = path.with_suffix(".new")
                git(path.parent, "init", "--quiet", "--bare", "--object-format=sha1", draft.name)
                git(draft, "config", "remote.origin.url", url)
                draft.rename(path)
        return cls(path)

    def git(self, *arguments: str) -> str:
        return git(self.path, *arguments)

    @property
    def remote(self) -> str:
        urls = (key for key in self.settings if key.startswith("remote.") and key.endswith(".url"))
        names = [key.removeprefix("remote.").removesuffix(".url") for key in urls]
        return self.settings.get("swarmd.remote") or (names[0] if len(names) == 1 else "origin")

    def url(self) -> str | None:
        url = self.settings.get(f"remote.{self.remote}.url")
        rewritten = any(key.endswith(".insteadof") for key in self.settings)
        return self.git("remote", "get-url", "--", self.remote) if url and rewritten else url

    def tracking(self, ref: str) -> str:
        """Where `git fetch` keeps a branch of the hub."""
        return f"refs/remotes/{self.remote}/{ref.removeprefix(refs.HEADS)}"

    def refs(self, *patterns: str) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return {name: id_ for name, _, id_ in (line.partition(" ") for line in lines.splitlines())}
