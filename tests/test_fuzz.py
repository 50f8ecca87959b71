"""Seeded mutations of valid input. `fuzz_targets.py` says what must hold of each parser."""

from random import Random

import pytest
from fuzz_targets import PAYLOAD, SIGNATURES, armor, targets, text
from key_support import openssh_accepts

from swarmd import Refused
from swarmd.ledger.signatures import Signature

ROUNDS = 2000
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493
SNIPPETS = (
    *(b"\n", b"\n\n", b"\n ", b"\r", b"\r\n", b" ", b"\t", b"\0", b"\xff", b"=", b": ", b", "),
    *(b"-", b"..", b"/", b"0", b"9" * 5000, b"null", b"\0\0\0\0", b"\xff" * 4, b"\ngpgsig "),
    *(character.encode() for character in "\u0663\u2028\x85"),
)
NAMES = (
    "signature", "signature-blob", "commit", "private-key", "private-key-blob", "public-key",
    "statement", "event", "entry", "tree",
)  # fmt: skip


def mutate(random, seeds):
    data = random.choice(seeds)
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        start = random.randint(0, len(data))
        end = start + random.choice((0, 0, 1, 1, 4, 40, len(data)))
        other = random.choice(seeds)
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in data[start:end][:4])
        line = random.choice(other.splitlines(keepends=True))
        spliced = other[random.randrange(len(other)) :][: random.randint(1, 60)]
        middle = random.choice((b"", flipped, line, spliced, *random.sample(SNIPPETS, 3)))
        data = data[:start] + middle + data[end:]
    return data


@pytest.mark.parametrize("name", NAMES)
def test_a_parser_refuses_or_reads_faithfully(tmp_path, name):
    target, random = targets(tmp_path)[name], Random(name)
    for seed in target.seeds:
        target.check(seed)
    verdicts = set()
    for _ in range(ROUNDS):
        data = mutate(random, target.seeds)
        try:
            verdicts.add(target.accepts(data))
        except Exception as error:
            error.add_note(f"on the input {data!r}")
            raise
    assert verdicts == {True, False}


def we_accept(armored):
    try:
        Signature.parse(armored).check(PAYLOAD)
    except Refused:
        return False
    return True


@pytest.mark.needs("ssh-keygen")
@pytest.mark.parametrize("signature", SIGNATURES, ids=["plain", "hardware"])
def test_we_accept_no_signature_that_openssh_refuses(tmp_path, signature):
    random, whole = Random(0), signature.armored()
    mutants = {text(mutate(random, [whole.encode()])) for _ in range(ROUNDS)}
    blobs = (mutate(random, [signature.blob()]) for _ in range(ROUNDS))
    mutants |= {text(armor("SSH SIGNATURE", blob)) for blob in blobs}
    mutants |= {whole[:at] + "\n" + whole[at:] for at in range(-35, 35)}
    accepted = sorted(filter(we_accept, mutants))
    assert len(accepted) > 10
    for armored in accepted:
        assert openssh_accepts(tmp_path, armored, PAYLOAD, signature.key), armored


@pytest.mark.parametrize("signature", SIGNATURES, ids=["plain", "hardware"])
def test_adding_the_group_order_makes_no_second_signature(signature):
    scalar = int.from_bytes(signature.raw[32:64], "little") + GROUP_ORDER
    raw = signature.raw[:32] + scalar.to_bytes(32, "little") + signature.raw[64:]
    assert not we_accept(signature._replace(raw=raw).armored())
