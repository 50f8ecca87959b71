"""Commit objects as raw bytes, since a signature covers bytes and not what a library shows."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from swarmd.ledger.signatures import Signature
from swarmd.schema.errors import Refused
from swarmd.schema.statements import Signer
from swarmd.schema.values import format_key

_START = re.compile(rb"tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)")
_AUTHOR = re.compile(rb"\nauthor ([^<\n]*)<([^>\n]*)> *([0-9]{1,12})? ?")
_COMMITTER_TIME = re.compile(rb"\ncommitter [^\n]*> ([0-9]{1,12}) ")
_CANONICAL_SIGNATURE = re.compile(
    rb"SIGNATURE-----(\n [^\n]{70})+\n [^\n]{1,70}\n -----END[^\n]*\Z"
)
_SIGNATURE_HEADER = b"\ngpgsig "


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    headers: bytes
    body: bytes

    @classmethod
    def parse(cls, id_: str, raw: bytes) -> "Commit":
        start = _START.match(raw)
        if start is None:
            raise Refused(f"the commit {id_} is malformed")
        headers, _, body = raw.partition(b"\n\n")
        return cls(id_, start[1].decode(), start[2].decode().split()[1::2], headers, body)

    @property
    def message(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def time(self) -> int:
        found = _COMMITTER_TIME.search(self.headers)
        return int(found[1]) if found else 0

    def author(self) -> tuple[str, str, int | None]:
        """Name, email and date. Old histories hold commits that lack any of them."""
        found = _AUTHOR.search(self.headers)
        if found is None:
            return "", "", None
        name, email = (part.decode(errors="replace").strip() for part in found.group(1, 2))
        return name, email, int(found[3]) if found[3] else None

    def unwrap(self) -> tuple[bytes, Signature]:
        """The signed payload and its signature, not yet checked."""
        headers, found, folded = self.headers.partition(_SIGNATURE_HEADER)
        if not found:
            raise Refused("it is not signed; commit with `-S`, or run `swarmd join` first")
        # Git reads `parent` lines only up to the first other header, so a signature placed
        # anywhere but last could hide a parent without breaking.
        if self.headers.count(b"\ngpgsig") != 1 or folded.count(b"\n") != folded.count(b"\n "):
            raise Refused("it must have exactly one signature, as its last header; sign it again")
        armored = folded.replace(b"\n ", b"\n").decode(errors="replace")
        return headers + b"\n\n" + self.body, Signature.parse(armored)

    def is_canonical(self) -> bool:
        """Whether a well-formed signature is wrapped as OpenSSH wraps it."""
        return _CANONICAL_SIGNATURE.search(self.headers) is not None

    def signer(self) -> Signer:
        return self.verify()[1]

    def verify(self) -> tuple[bytes, Signer]:
        """The signed payload, and who signed it."""
        payload, signature = self.unwrap()
        signature.check(payload)
        return payload, Signer(self.id, format_key(signature.key), identity(signature.key, payload))


def identity(key: bytes, payload: bytes) -> str:
    """A hardware key's counter is left out, so signing the same payload again is a repeat."""
    return sha256(key + payload).hexdigest()


def commit_payload(tree: str, parents: Iterable[str], name: str, time: int, message: str) -> bytes:
    if "\0" in message:
        raise Refused("a commit message cannot hold a NUL character; remove it")
    person = f"{name} <{name}@swarmd.invalid> {time} +0000"
    lines = (f"tree {tree}", *(f"parent {parent}" for parent in parents))
    text = "\n".join((*lines, f"author {person}", f"committer {person}", "", message))
    return text.encode(errors="replace")


def attach(payload: bytes, signature: Signature) -> bytes:
    """The signed commit, byte for byte as `git commit -S` writes it."""
    headers, _, body = payload.partition(b"\n\n")
    folded = signature.armored().strip().replace("\n", "\n ").encode()
    return headers + _SIGNATURE_HEADER + folded + b"\n\n" + body
