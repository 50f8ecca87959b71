"""Git's SSH signatures (OpenSSH's PROTOCOL.sshsig, namespace `git`), for ed25519 keys.

A hardware key (`sk-ssh-ed25519@openssh.com`) signs as PROTOCOL.u2f says.
"""

import hashlib
import os
import sys
from base64 import b64decode, b64encode
from pathlib import Path
from typing import NamedTuple

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from swarmd.ledger import ssh_keygen
from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.values import (
    PLAIN_KEY_TYPE,
    format_key,
    is_hardware,
    key_blob,
    key_in_blob,
    key_type,
    parse_key,
    point_and_application,
)

_MAGIC = b"SSHSIG"
_VERSION = b"\0\0\0\1"
_NAMESPACE = b"git"
_SIGNATURE_BYTES = 64
_FLAGS_AND_COUNTER_BYTES = 5
_SIGNATURE_ARMOR = "SSH SIGNATURE"
_PRIVATE_KEY_ARMOR = "OPENSSH PRIVATE KEY"
_PRIVATE_KEY_MAGIC = b"openssh-key-v1\0"
_MAX_KEY_FILE_BYTES = 64 * 1024
_LITERAL = "key::"  # how Git tells a public key from a file name in `user.signingkey`


def _pack(*strings: bytes) -> bytes:
    return b"".join([len(string).to_bytes(4) + string for string in strings])


def _unpack(data: bytes, count: int) -> tuple[list[bytes], bytes]:
    """The first `count` length-prefixed strings, and the rest."""
    strings = []
    for _ in range(count):
        end = 4 + int.from_bytes(data[:4])
        if end > len(data):
            raise ValueError("it is cut short")
        strings.append(data[4:end])
        data = data[end:]
    return strings, data


def _armor(label: str, blob: bytes) -> str:
    text = b64encode(blob).decode()
    lines = [text[start : start + 70] for start in range(0, len(text), 70)]
    return "\n".join((f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"))


def _unarmor(label: str, armored: str) -> bytes:
    lines = armored.removesuffix("\n").split("\n")
    if (lines[0], lines[-1]) != (f"-----BEGIN {label}-----", f"-----END {label}-----"):
        raise ValueError(f"it is not an {label}")
    text = "".join(lines[1:-1])
    blob = b64decode(text)
    if b64encode(blob).decode() != text:  # OpenSSH would refuse it
        raise ValueError("its base64 is damaged")
    return blob


class Signature(NamedTuple):
    key: bytes
    raw: bytes  # ed25519's 64 bytes; then, from a hardware key, its flags and counter
    hash_name: str = "sha512"

    @classmethod
    def parse(cls, armored: str) -> "Signature":
        try:
            blob = _unarmor(_SIGNATURE_ARMOR, armored)
            (key, namespace, _, hash_name, inner), _ = _unpack(blob[len(_MAGIC + _VERSION) :], 5)
            key = key_in_blob(key)
            if namespace != _NAMESPACE:
                raise ValueError("its namespace is not `git`")
            raw = inner[-_raw_bytes(key) :]
            signature = cls(key, raw, "sha256" if hash_name == b"sha256" else "sha512")
            if signature.blob() != blob:
                raise ValueError("it is malformed")
        except ValueError as error:
            raise Refused(
                f"its signature is unusable: {error}; sign with gpg.format=ssh and an ed25519 key"
            ) from None
        return signature

    def blob(self) -> bytes:
        fields = (key_blob(self.key), _NAMESPACE, b"", self.hash_name.encode())
        inner = _pack(key_type(self.key).encode(), self.raw[:_SIGNATURE_BYTES])
        return _MAGIC + _VERSION + _pack(*fields, inner + self.raw[_SIGNATURE_BYTES:])

    def armored(self) -> str:
        return _armor(_SIGNATURE_ARMOR, self.blob())

    def check(self, payload: bytes) -> None:
        point, message = self.key, signed_data(payload, self.hash_name)
        if is_hardware(self.key):
            # Any flags and counter will do, as for `git verify-commit`: no touch is required.
            point, application = point_and_application(self.key)
            message = _sha256(application) + self.raw[_SIGNATURE_BYTES:] + _sha256(message)
        try:
            if len(self.raw) != _raw_bytes(self.key):
                raise CryptoError
            sodium.crypto_sign_open(self.raw[:_SIGNATURE_BYTES] + message, point)
        except CryptoError:
            raise Refused("the signature does not match what it signs; sign it again") from None


def _raw_bytes(key: bytes) -> int:
    return _SIGNATURE_BYTES + (_FLAGS_AND_COUNTER_BYTES if is_hardware(key) else 0)


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def signed_data(payload: bytes, hash_name: str = "sha512") -> bytes:
    """The bytes that a key signs for this payload."""
    digest = hashlib.new(hash_name, payload).digest()
    return _MAGIC + _pack(_NAMESPACE, b"", hash_name.encode(), digest)


def raw_key(key: str) -> bytes:
    return key_in_blob(b64decode(key.split()[1]))


def is_literal_key(source: str | os.PathLike[str]) -> bool:
    """Git also takes a public key without the prefix."""
    return os.fspath(source).startswith((_LITERAL, f"{PLAIN_KEY_TYPE} "))


class SigningKey:
    """A key file, or `key::` and a public key. All but a plain secret sign through ssh-keygen."""

    path: Path | str  # what loads this key again, here or as Git's `user.signingkey`

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._secret: bytes | None = None
        self._has_private_half = self._is_encrypted = False
        try:
            if is_literal_key(path):
                self.public = parse_key(os.fspath(path).removeprefix(_LITERAL))
                self.path = _LITERAL + self.public
                return
            self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (it never raises)
            with self.path.open(encoding="utf-8-sig") as file:
                text = file.read(_MAX_KEY_FILE_BYTES).strip()
            self.public = self._load(text) if text.startswith("-----") else parse_key(text)
        except OSError as error:
            raise SwarmError(f"cannot read the key {self.path}: {error.strerror}") from None
        except ValueError as error:
            raise SwarmError(f"cannot use the key {path}: {error}") from None

    def _load(self, text: str) -> str:
        blob = _unarmor(_PRIVATE_KEY_ARMOR, text).removeprefix(_PRIVATE_KEY_MAGIC)
        (cipher, _, _), rest = _unpack(blob, 3)
        (public, private), _ = _unpack(rest[4:], 2)
        (kind,), _ = _unpack(public, 1)
        key = parse_key(f"{kind.decode(errors='replace')} {b64encode(public).decode()}")
        self._has_private_half, self._is_encrypted = True, cipher != b"none"
        if not self._is_encrypted and not is_hardware(raw_key(key)):
            (_, _, self._secret), _ = _unpack(private[8:], 3)
            if sodium.crypto_sign_seed_keypair(self._secret[:32]) != (raw_key(key), self._secret):
                raise ValueError("its two halves do not match")
        return key

    @classmethod
    def generate(cls, path: Path, comment: str) -> "SigningKey":
        """Write a new key and its `.pub` file, as `ssh-keygen -t ed25519 -N ''` does."""
        public, secret = sodium.crypto_sign_keypair()
        private = os.urandom(4) * 2 + _pack(
            PLAIN_KEY_TYPE.encode(), public, secret, comment.encode()
        )
        private += bytes(range(1, -len(private) % 8 + 1))
        header = _PRIVATE_KEY_MAGIC + _pack(b"none", b"none", b"") + (1).to_bytes(4)
        path.touch(mode=0o600, exist_ok=False)
        with path.open("w") as file:
            file.write(_armor(_PRIVATE_KEY_ARMOR, header + _pack(key_blob(public), private)))
            file.flush()
            os.fsync(file)
        Path(f"{path}.pub").write_text(f"{format_key(public)} {comment}\n")
        return cls(path)

    def can_sign(self) -> bool:
        """As far as is known without asking for a passphrase or a touch."""
        if self._has_private_half and (not self._is_encrypted or ssh_keygen.can_prompt()):
            return True
        return ssh_keygen.agent_holds(self.public)

    def sign(self, payload: bytes) -> Signature:
        if self._secret is None:
            return self._sign_through_openssh(payload)
        raw = sodium.crypto_sign(signed_data(payload), self._secret)[:_SIGNATURE_BYTES]
        return Signature(self._secret[32:], raw)

    def _sign_through_openssh(self, payload: bytes) -> Signature:
        key = raw_key(self.public)
        if is_hardware(key) and self.can_sign():
            print("To sign, touch your key when it blinks.", file=sys.stderr, flush=True)
        key_file = Path(self.path) if self._has_private_half else None
        try:
            signature = Signature.parse(ssh_keygen.sign(payload, self.public, key_file))
        except ssh_keygen.NotSigned as error:
            raise SwarmError(f"cannot sign with {self.path}: {self._advice(error)}") from None
        if signature.key != key:  # ssh-keygen asks the agent for the key in the `.pub` file
            raise SwarmError(f"{self.path}.pub is not the public half of {self.path}; remove it")
        return signature

    def _advice(self, error: ssh_keygen.NotSigned) -> str:
        if not self.can_sign():
            lack = "encrypted, there is no terminal" if self._is_encrypted else "a public key"
            return f"it is {lack}, and ssh-agent does not hold it; run `ssh-add` on the private key"
        if is_hardware(raw_key(self.public)):
            return f"{error}; plug the key in and touch it, at a terminal if it has a PIN"
        return f"{error}; try again, or run `ssh-add` on the private key"
