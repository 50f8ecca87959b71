"""The small values that formats are made of: names, ids, weights, scores and public keys."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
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

# A raw key is the 32 bytes of a plain key, or the whole SSH encoding of a hardware key: its type,
# 32 bytes and application. So the same 32 bytes under another type or application are another key.
PLAIN_KEY_TYPE, HARDWARE_KEY_TYPE = "ssh-ed25519", "sk-ssh-ed25519@openssh.com"
POINT_BYTES = 32
_PLAIN_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"
_HARDWARE_BLOB = re.compile(
    rb"\0\0\0\x1ask-ssh-ed25519@openssh\.com\0\0\0\x20(.{32})\0\0\0(.)(ssh:[^\0]*)", re.DOTALL
)


def is_name(text: str) -> bool:
    return re.match(_NAME, text) is not None


def require_name(text: str, what: str) -> str:
    if not is_name(text):
        raise Misuse(f"{text!r} is not a valid {what} name: {NAME_RULE}")
    return text


def require_endpoint(url: str) -> None:
    """A user, a query or a fragment is where a key would slip into the repository."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%+:-]+)*", url, re.ASCII):
        raise ValueError(
            "an endpoint is a base URL such as https://api.example.com/v1, with no user, key,"
            " query or final slash"
        )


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


def is_hardware(raw: bytes) -> bool:
    return len(raw) != POINT_BYTES


def key_type(raw: bytes) -> str:
    return HARDWARE_KEY_TYPE if is_hardware(raw) else PLAIN_KEY_TYPE


def key_blob(raw: bytes) -> bytes:
    return raw if is_hardware(raw) else _PLAIN_PREFIX + raw


def key_in_blob(blob: bytes) -> bytes:
    """The raw key, from SSH's encoding of it."""
    if blob[:-POINT_BYTES] == _PLAIN_PREFIX:
        return blob[-POINT_BYTES:]
    point_and_application(blob)
    return blob


def point_and_application(hardware_key: bytes) -> tuple[bytes, bytes]:
    found = _HARDWARE_BLOB.fullmatch(hardware_key)
    if found is None or ord(found[2]) != len(found[3]):
        raise ValueError(f"its key is not {PLAIN_KEY_TYPE} or {HARDWARE_KEY_TYPE}")
    return found[1], found[3]


def format_key(raw: bytes) -> str:
    return f"{key_type(raw)} {b64encode(key_blob(raw)).decode()}"


def parse_key(line: str) -> str:
    """The one spelling of a public key, from a line of a `.pub` file."""
    with suppress(ValueError):
        kind, encoded = line.split(maxsplit=2)[:2]
        key = format_key(key_in_blob(b64decode(encoded)))
        if key == f"{kind} {encoded}":
            return key
    raise ValueError(
        f"not an {PLAIN_KEY_TYPE} public key, nor an {HARDWARE_KEY_TYPE} one; make one with"
        " `ssh-keygen -t ed25519`, or `-t ed25519-sk` for a hardware key"
    )


def printable(text: str) -> str:
    """Text that cannot move a cursor or reorder a line. Tabs and newlines stay."""
    return re.sub(CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun if number == 1 else re.sub('y$', 'ie', noun) + 's'}"
