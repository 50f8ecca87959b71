"""The small values that formats are made of: names, ids, weights, scores and public keys."""

import re
from base64 import b64decode, b64encode
from decimal import Context, Decimal
from typing import Annotated

from msgspec import Meta

from swarmd.schema.errors import Misuse
from swarmd.schema.limits import MAX_FITNESS_PLACES

# Git forbids "..", a final "." and a final ".lock" in a ref.
_NAME = r"\A(?!.*\.\.)(?!.*\.(lock)?\Z)[a-z0-9][a-z0-9._-]{0,63}\Z"
_SCORE = rf"\A(0(\.[0-9]{{1,{MAX_FITNESS_PLACES}}})?|1(\.0{{1,{MAX_FITNESS_PLACES}}})?)\Z"
CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
NAME_RULE = "use 1 to 64 of a-z, 0-9, '.', '_' and '-', starting with a letter or digit"

Name = Annotated[str, Meta(pattern=_NAME)]
Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Count = Annotated[int, Meta(ge=0, le=10**12)]
Positive = Annotated[int, Meta(ge=1, le=10**12)]

# Weights are whole thousandths, so that every tally is exact.
Weight = int
UNIT: Weight = 1000

# Wide enough that sums of scores never round, and independent of the caller's context.
EXACT = Context(prec=60)

KEY_BLOB_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def is_name(text: str) -> bool:
    return re.match(_NAME, text) is not None


def require_name(text: str, what: str) -> str:
    if not is_name(text):
        raise Misuse(f"{text!r} is not a valid {what} name: {NAME_RULE}")
    return text


def is_score(text: str) -> bool:
    """Whether this is a plain decimal in [0, 1]."""
    return re.match(_SCORE, text) is not None


def require_between(value: Decimal, high: int, places: int, what: str) -> None:
    if not (value.is_finite() and 0 <= value <= high and -int(value.as_tuple().exponent) <= places):
        raise ValueError(f"{what} must be from 0 to {high}, to at most {places} decimals: {value}")


def format_weight(weight: Weight) -> str:
    whole, thousandths = divmod(weight, UNIT)
    return f"{whole}.{f'{thousandths:03}'.rstrip('0') or '0'}"


def format_decimal(value: Decimal) -> str:
    return f"{value.normalize(EXACT):f}"


def format_key(raw: bytes) -> str:
    return "ssh-ed25519 " + b64encode(KEY_BLOB_PREFIX + raw).decode()


def parse_key(line: str) -> str:
    """The one spelling of a public key, from a line of a `.pub` file."""
    if found := re.match(r"\s*ssh-ed25519\s+([A-Za-z0-9+/]{68})(\s|\Z)", line):
        blob = b64decode(found[1])
        if blob.startswith(KEY_BLOB_PREFIX):
            return format_key(blob.removeprefix(KEY_BLOB_PREFIX))
    raise ValueError("not an ssh-ed25519 public key; make one with `ssh-keygen -t ed25519`")


def printable(text: str) -> str:
    """Text that cannot move a cursor or reorder a line. Tabs and newlines stay."""
    return re.sub(CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
