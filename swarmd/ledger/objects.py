"""A repository's objects, read raw: replace refs, grafts and attributes have no say here."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import pygit2
from pygit2.enums import ObjectType, Option

from swarmd.ledger import disk
from swarmd.ledger.commits import Commit, attach
from swarmd.ledger.leftovers import is_damaged
from swarmd.ledger.signatures import SigningKey
from swarmd.schema.errors import Refused

BLOB, TREE, COMMIT = ObjectType.BLOB, ObjectType.TREE, ObjectType.COMMIT
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_WRITE_TRIES = 3
_WRITE_ERRORS = (KeyError, OSError, pygit2.GitError)

# By default libgit2 leaves objects in the page cache.
pygit2.option(Option.ENABLE_FSYNC_GITDIR, True)


class MissingObject(Refused):
    def __init__(self, id_: str) -> None:
        super().__init__(
            f"the object {id_} is missing or damaged; a shallow or partial clone needs a full"
            " `git fetch`, and `git fsck` finds damage"
        )


def object_id(kind: ObjectType, data: bytes) -> str:
    header = f"{str(kind.name).lower()} {len(data)}\0".encode()
    return hashlib.sha1(header + data, usedforsecurity=False).hexdigest()


class Objects:
    """For one thread at a time. It opens no refs, so it also works in a reftable clone."""

    def __init__(self, folder: Path, *also_read: Path) -> None:
        self._folder, self._odb = folder, pygit2.Odb(str(folder))
        for other in also_read:
            self._odb.add_disk_alternate(str(other))
        self._staged: dict[str, tuple[ObjectType, bytes]] = {}
        self.commit = lru_cache(maxsize=64)(self._commit)

    @cached_property
    def repository(self) -> pygit2.Repository:
        """For libgit2's diff and file merge. It has no configuration to sway them."""
        repository = pygit2.Repository()
        repository.set_odb(self._odb)
        return repository

    def __contains__(self, id_: str) -> bool:
        return self._odb.exists(id_)

    def header(self, id_: str) -> tuple[ObjectType, int]:
        """The kind and size, without reading the content."""
        if staged := self._staged.get(id_):
            return staged[0], len(staged[1])
        try:
            kind, size = self._odb.read_header(id_)
        except (KeyError, OSError, pygit2.GitError):
            raise MissingObject(id_) from None
        return ObjectType(kind), size

    def read(self, id_: str, kind: ObjectType) -> bytes:
        if id_ == EMPTY_TREE and kind == TREE:  # Git knows it without storing it
            return b""
        try:
            found, data = self._staged.get(id_) or self._odb.read(id_)
        except (KeyError, OSError, pygit2.GitError):
            raise MissingObject(id_) from None
        if found != kind:
            raise Refused(f"{id_} is not a {str(kind.name).lower()}")
        return data

    def _commit(self, id_: str) -> Commit:
        return Commit.parse(id_, self.read(id_, COMMIT))

    def stage(self, kind: ObjectType, data: bytes) -> str:
        """Make an object readable without writing it, so that a trial leaves nothing behind."""
        id_ = object_id(kind, data)
        self._staged[id_] = (kind, data)
        return id_

    def stage_signed(self, payload: bytes, key: SigningKey) -> str:
        return self.stage(COMMIT, attach(payload, key.sign(payload)))

    def store(self, id_: str) -> bool:
        """Write one object, durably. Returns whether it was staged, and so needed that."""
        if (staged := self._staged.get(id_)) is None:
            return False
        try:
            self._write(self._folder / id_[:2] / id_[2:], *staged)
        except _WRITE_ERRORS as error:
            raise disk.CannotWrite(self._folder, error) from None
        del self._staged[id_]
        return True

    def flush(self) -> None:
        """Write what is staged, durably."""
        for id_ in list(self._staged):
            self.store(id_)
        self.discard()

    def _write(self, path: Path, kind: ObjectType, data: bytes) -> None:
        """libgit2 syncs no folder that it makes, and trusts any file of the object's name."""
        if is_damaged(path):
            path.unlink(missing_ok=True)
        elif path.exists():  # its writer may have died before syncing the folder
            with suppress(FileNotFoundError):
                disk.sync(path.parent)
        for tries_left in reversed(range(_WRITE_TRIES)):
            try:
                disk.make_folders(path.parent)
                self._odb.write(kind, data)
                return
            except _WRITE_ERRORS:  # a repack removes the folders that it finds empty
                if not tries_left:
                    raise

    def discard(self) -> None:
        self._staged.clear()
        self.commit.cache_clear()
