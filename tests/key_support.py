"""OpenSSH as the judge of signatures, and a hardware key's signature made by hand."""

import subprocess
from hashlib import sha256

from nacl.signing import SigningKey

from swarmd.ledger.signatures import Signature, signed_data
from swarmd.schema.values import format_key


def openssh_accepts(folder, armored, payload, key):
    (folder / "signers").write_text(f"member {format_key(key)}\n")
    (folder / "signature").write_bytes(armored.encode(errors="replace"))
    line = "ssh-keygen -Y verify -n git -I member -f signers -s signature"
    return not subprocess.run(
        line.split(), cwd=folder, input=payload, capture_output=True
    ).returncode


def plain_signature(payload, seed=bytes(32)):
    secret = SigningKey(seed)
    return Signature(bytes(secret.verify_key), secret.sign(signed_data(payload)).signature)


def hardware_signature(payload, flags=1, application=b"ssh:", seed=bytes(32)):
    secret, flags_and_counter = SigningKey(seed), bytes([flags]) + (7).to_bytes(4)
    parts = (b"sk-ssh-ed25519@openssh.com", bytes(secret.verify_key), application)
    key = b"".join(len(part).to_bytes(4) + part for part in parts)
    digests = sha256(application).digest(), sha256(signed_data(payload)).digest()
    signed = secret.sign(flags_and_counter.join(digests))
    return Signature(key, signed.signature + flags_and_counter)
