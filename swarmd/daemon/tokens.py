"""The tokens that HTTP clients show. The member token is derived from the operator's."""

import hmac
import secrets
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal, NamedTuple

from swarmd.ledger.locks import locked

Bearer = Literal["operator", "member"]
_FILE = "http.token"


class Tokens(NamedTuple):
    operator: str
    member: str

    def bearer(self, shown: str) -> Bearer | None:
        if hmac.compare_digest(shown.encode(), self.operator.encode()):
            return "operator"
        return "member" if hmac.compare_digest(shown.encode(), self.member.encode()) else None


def read(folder: Path, *, renew: bool = False) -> Tokens:
    """The first read makes them."""
    path = folder / _FILE
    if renew or not (secret := _secret(path)):
        with locked(folder / "token.lock"):
            if renew or not _secret(path):
                with NamedTemporaryFile("w", dir=folder, delete=False) as draft:  # mode 0600
                    draft.write(secrets.token_hex(32))
                Path(draft.name).replace(path)
        secret = _secret(path)
    return Tokens(secret, hmac.digest(secret.encode(), b"member", "sha256").hex())


def _secret(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""
