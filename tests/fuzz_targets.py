"""What must hold of each parser on any bytes."""

import re
import string
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from hypothesis import find
from hypothesis import strategies as st
from key_support import hardware_signature, plain_signature

from swarmd.ledger import replay, trees
from swarmd.ledger.commits import Commit, attach, commit_payload
from swarmd.ledger.objects import EMPTY_TREE
from swarmd.ledger.signatures import Signature, SigningKey, raw_key
from swarmd.schema import events, statements
from swarmd.schema.errors import SwarmError
from swarmd.schema.values import format_key, parse_key

ID = "5d" * 20
PAYLOAD = commit_payload(EMPTY_TREE, [ID, ID], "a", 1, "Subject\n\ngpgsig in the body\n")
SIGNATURES = [plain_signature(PAYLOAD), hardware_signature(PAYLOAD)]
_VALUES = (1, "0.5", "name", ID, f"{ID}..{ID}", "ab" * 32)


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]
    refusal: type[Exception] = SwarmError

    def accepts(self, data):
        try:
            self.check(data)
        except self.refusal:
            return False
        return True


def text(data):
    return data.decode(errors="replace")


def armor(label, blob):
    lines = re.findall(".{1,70}", b64encode(blob).decode())
    return "\n".join((f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n")).encode()


def again(parse, written):
    """What was accepted once must not be refused as we write it."""
    try:
        return parse(written)
    except (SwarmError, ValueError) as error:
        raise AssertionError(f"{written!r} is refused: {error}") from error


def check_signature(data):
    signature = Signature.parse(text(data))
    assert again(Signature.parse, signature.armored()) == signature
    assert signature.blob() == b64decode(b"".join(data.split(b"-----")[2].split()))
    with suppress(SwarmError):
        signature.check(PAYLOAD)
        assert signature in SIGNATURES


def check_commit(data):
    commit = Commit.parse(ID, data)
    assert commit.time >= 0 and len(commit.author()) == 3
    payload, signature = commit.unwrap()
    assert again(lambda raw: Commit.parse(ID, raw).unwrap(), attach(payload, signature)) == (
        payload,
        signature,
    )
    with suppress(SwarmError):
        commit.verify()
        assert (payload, commit.tree, commit.parents) == (PAYLOAD, EMPTY_TREE, [ID, ID])
        assert signature in SIGNATURES
        assert commit.is_canonical() == (data == attach(PAYLOAD, signature))


def check_public_key(data):
    key = parse_key(text(data))
    assert key.split() == text(data).split()[:2]
    assert again(parse_key, key) == format_key(raw_key(key)) == key


def check_statement(data):
    statement = statements.parse_statement(text(data))
    written = statements.format_statement(statement, statements.reason_in(text(data)))
    assert again(statements.parse_statement, written) == statement


def check_event(data):
    assert str(events.parse_event(text(data))) == text(data)


def check_entry(data):
    entry = Commit(ID, EMPTY_TREE, [], b"", data)
    found = replay.events_of(entry)
    assert "\n".join(map(str, found)) == statements.paragraphs(entry.message)[1]


def check_tree(data):
    tree = trees.parse_tree(data)
    assert trees.parse_tree(trees.encode_tree(tree)) == tree
    for name, (mode, _) in tree.items():
        trees.require_safe_name(name, mode)
        assert b"/" not in name and name.lower() not in (b".", b"..", b".git")


def value_for(kind):
    if isinstance(kind, msgspec.inspect.UnionType):
        return value_for(kind.types[0])
    if isinstance(kind, msgspec.inspect.LiteralType):
        return kind.values[0]
    if pattern := getattr(kind, "pattern", None):
        fitting = (value for value in _VALUES if re.search(pattern, str(value)))
        return next(fitting, None) or find(st.from_regex(pattern), bool)
    return 0.5 if isinstance(kind, msgspec.inspect.StrType) else getattr(kind, "ge", None) or 0


def statement_seed(kind):
    fields = msgspec.inspect.type_info(kind).fields
    values = {field.encode_name: value_for(field.type) for field in fields}
    values |= {name: format_key(bytes(32)) for name in values if name.endswith("Key")}
    lines = "".join(f"{name}: {value}\n" for name, value in values.items())
    return f"Subject\n\nA reason.\n\n{lines}".encode()


def event_seed(kind):
    names = (name for _, name, _, _ in string.Formatter().parse(kind.sentence) if name)
    return kind.sentence.format_map(dict.fromkeys(names, ID)).encode()


def targets(folder):
    """Armored formats come twice, so that changes also reach what is under the base64."""
    key_file = SigningKey.generate(folder / "key", "comment").path.read_bytes()

    def check_private_key(data):
        (folder / "key").write_bytes(data)
        key = SigningKey(folder / "key")
        assert again(parse_key, key.public) == key.public
        if key._secret is not None:
            signed = attach(PAYLOAD, key.sign(PAYLOAD))
            assert again(lambda raw: Commit.parse(ID, raw).signer().key, signed) == key.public

    lines = [event_seed(kind) for kind in events.KINDS]
    footer = b"\n\nFormat: %d\nEntry: 5\n" % events.FORMAT_VERSION
    modes = (b"40000", b"100644", b"100755", b"120000", b"160000", b"100664")
    tree = b"".join(b"%s .gi%d\0%s" % (mode, at, bytes(20)) for at, mode in enumerate(modes))
    keys = [format_key(signature.key) for signature in SIGNATURES]
    return {
        "signature": Target(check_signature, [each.armored().encode() for each in SIGNATURES]),
        "signature-blob": Target(
            lambda blob: check_signature(armor("SSH SIGNATURE", blob)),
            [each.blob() for each in SIGNATURES],
        ),
        "commit": Target(check_commit, [attach(PAYLOAD, each) for each in SIGNATURES]),
        "private-key": Target(check_private_key, [key_file]),
        "private-key-blob": Target(
            lambda blob: check_private_key(armor("OPENSSH PRIVATE KEY", blob)),
            [b64decode(key_file.split(b"-----")[2])],
        ),
        "public-key": Target(check_public_key, [f"{key} c\n".encode() for key in keys], ValueError),
        "statement": Target(check_statement, list(map(statement_seed, statements._KINDS.values()))),
        "event": Target(check_event, lines),
        "entry": Target(check_entry, [b"Subject\n\n" + line + footer for line in lines]),
        "tree": Target(check_tree, [tree]),
    }
