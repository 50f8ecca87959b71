"""Git's SSH signatures (OpenSSH's PROTOCOL.sshsig, namespace `git`), for ed25519 keys."""

import hashlib
import os
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path
from typing import NamedTuple

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from swarmd.schema.errors import Refused, SwarmError
from swarmd.schema.values import KEY_BLOB_PREFIX, format_key, parse_key

_MAGIC = b"SSHSIG"
_VERSION = b"\0\0\0\1"
_NAMESPACE = b"git"
_ALGORITHM = b"ssh-ed25519"
_SIGNATURE_ARMOR = "SSH SIGNATURE"
_PRIVATE_KEY_ARMOR = "OPENSSH PRIVATE KEY"
_PRIVATE_KEY_MAGIC = b"openssh-key-v1\0"
_MAX_KEY_FILE_BYTES = 64 * 1024
_AGENT_TIMEOUT_S = 60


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
    raw: bytes
    hash_name: str = "sha512"

    @classmethod
    def parse(cls, armored: str) -> "Signature":
        try:
            blob = _unarmor(_SIGNATURE_ARMOR, armored)
            (key, namespace, _, hash_name, raw), _ = _unpack(blob[len(_MAGIC + _VERSION) :], 5)
            if not key.startswith(KEY_BLOB_PREFIX):
                raise ValueError("its key is not ssh-ed25519")
            if namespace != _NAMESPACE:
                raise ValueError("its namespace is not `git`")
            signature = cls(key[-32:], raw[-64:], "sha256" if hash_name == b"sha256" else "sha512")
            if signature.blob() != blob or len(signature.raw) != 64:
                raise ValueError("it is malformed")
        except ValueError as error:
            raise Refused(
                f"its signature is unusable: {error}; sign with gpg.format=ssh and an ed25519 key"
            ) from None
        return signature

    def blob(self) -> bytes:
        fields = (KEY_BLOB_PREFIX + self.key, _NAMESPACE, b"", self.hash_name.encode())
        return _MAGIC + _VERSION + _pack(*fields, _pack(_ALGORITHM, self.raw))

    def armored(self) -> str:
        return _armor(_SIGNATURE_ARMOR, self.blob())

    def check(self, payload: bytes) -> None:
        try:
            sodium.crypto_sign_open(self.raw + signed_data(payload, self.hash_name), self.key)
        except CryptoError:
            raise Refused("the signature does not match what it signs; sign it again") from None


def signed_data(payload: bytes, hash_name: str = "sha512") -> bytes:
    """The bytes that ed25519 signs for this payload."""
    digest = hashlib.new(hash_name, payload).digest()
    return _MAGIC + _pack(_NAMESPACE, b"", hash_name.encode(), digest)


def raw_key(key: str) -> bytes:
    return b64decode(key.split()[1])[-32:]


class SigningKey:
    """A key file. An encrypted key or a `.pub` file signs through ssh-agent."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._secret: bytes | None = None
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                text = file.read(_MAX_KEY_FILE_BYTES).strip()
            self.public = self._load(text) if text.startswith("-----") else parse_key(text)
        except OSError as error:
            raise SwarmError(f"cannot read the key {path}: {error.strerror}") from None
        except ValueError as error:
            raise SwarmError(f"cannot use the key {path}: {error}") from None

    def _load(self, text: str) -> str:
        blob = _unarmor(_PRIVATE_KEY_ARMOR, text).removeprefix(_PRIVATE_KEY_MAGIC)
        (cipher, _, _), rest = _unpack(blob, 3)
        (public, private), _ = _unpack(rest[4:], 2)
        key = parse_key(f"ssh-ed25519 {b64encode(public).decode()}")
        if cipher == b"none":
            (_, _, self._secret), _ = _unpack(private[8:], 3)
            if sodium.crypto_sign_seed_keypair(self._secret[:32]) != (raw_key(key), self._secret):
                raise ValueError("its two halves do not match")
        return key

    @classmethod
    def generate(cls, path: Path, comment: str) -> "SigningKey":
        """Write a new key and its `.pub` file, as `ssh-keygen -t ed25519 -N ''` does."""
        public, secret = sodium.crypto_sign_keypair()
        private = os.urandom(4) * 2 + _pack(_ALGORITHM, public, secret, comment.encode())
        private += bytes(range(1, -len(private) % 8 + 1))
        header = _PRIVATE_KEY_MAGIC + _pack(b"none", b"none", b"") + (1).to_bytes(4)
        path.touch(mode=0o600, exist_ok=False)
        with path.open("w") as file:
            file.write(
                _armor(_PRIVATE_KEY_ARMOR, header + _pack(KEY_BLOB_PREFIX + public, private))
            )
            file.flush()
            os.fsync(file)
        Path(f"{path}.pub").write_text(f"{format_key(public)} {comment}\n")
        return cls(path)

    def sign(self, payload: bytes) -> Signature:
        if self._secret is None:
            return self._sign_with_agent(payload)
        raw = sodium.crypto_sign(signed_data(payload), self._secret)[:64]
        return Signature(self._secret[32:], raw)

    def _sign_with_agent(self, payload: bytes) -> Signature:
        try:
            # With no terminal or askpass, ssh-keygen fails where it would ask for a passphrase.
            done = subprocess.run(
                ["ssh-keygen", "-Y", "sign", "-n", "git", "-f", self.path],
                input=payload,
                capture_output=True,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
                timeout=_AGENT_TIMEOUT_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            raise SwarmError(
                f"cannot sign with {self.path}: it is encrypted or only the public half, and"
                " ssh-agent does not hold it; run `ssh-add` on the private key"
            ) from None
        return Signature.parse(done.stdout.decode())
