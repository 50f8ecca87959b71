"""Making a vote: which revision it names, what it replaces, and its signature."""

from base64 import b64decode
from contextlib import suppress
from typing import get_args

from swarmd.consensus.proposal import Proposal
from swarmd.ledger.commits import commit_payload
from swarmd.ledger.objects import EMPTY_TREE
from swarmd.ledger.signatures import Signature, raw_key
from swarmd.ledger.view import View
from swarmd.schema.config import Config
from swarmd.schema.errors import Misuse, Refused
from swarmd.schema.statements import Choice, Vote, format_statement, reason_in

CHOICES = get_args(Choice)
_SHORTEST_ID = 7


def require_revision(proposal: Proposal, reviewed: str | None) -> None:
    """`reviewed` is BASE..TIP or a tip, in full or abbreviated."""
    if reviewed is None:
        return
    parts = reviewed.lower().split("..")
    if len(parts) > 2 or min(map(len, parts)) < _SHORTEST_ID:
        raise Misuse(f"{reviewed!r} is no revision; give BASE..TIP or the tip, from `swarmd show`")
    pairs = zip((proposal.tip, proposal.base), reversed(parts), strict=False)
    if not all(actual.startswith(part) for actual, part in pairs):
        raise Refused(
            f"{proposal.name} has moved from {parts[-1][:10]} to {proposal.tip[:10]};"
            f" review it with `swarmd show {proposal.name}`, then vote again"
        )


def vote_payload(view: View, proposal: Proposal, voter: str, choice: Choice, reason: str) -> bytes:
    """The same bytes every time, so that a signature can be made elsewhere and brought back."""
    if choice not in CHOICES:
        raise Misuse(f"a vote is {', '.join(CHOICES)}; not {choice!r}")
    said = Vote(view.state.position.genesis, proposal.name, proposal.revision, choice)
    message = format_statement(said, reason)
    parents = []
    if ballot := proposal.ballots.get(voter):
        earlier = view.objects.commit(ballot.vote.commit)
        if ballot.choice == choice and reason_in(earlier.message) == reason_in(message):
            return earlier.unwrap()[0]
        parents.append(earlier.id)
    return commit_payload(
        EMPTY_TREE, parents, voter, view.objects.commit(proposal.tip).time, message
    )


def outside_signature(
    config: Config, voter: str | None, signature: str | bytes, payload: bytes
) -> Signature:
    """Accepts what `ssh-keygen -Y sign -n git` writes, or `ed25519:BASE64` as JSON shows it."""
    keys = [raw_key(key) for key, owner in config.owners.items() if owner == voter]
    text = (signature if isinstance(signature, str) else signature.decode(errors="replace")).strip()
    candidates = []
    if text.startswith("ed25519:"):
        with suppress(ValueError):
            raw = b64decode(text.removeprefix("ed25519:"), validate=True)
            candidates = [Signature(key, raw) for key in keys]
    else:
        candidates = [Signature.parse(text.replace("\r\n", "\n"))]
    for candidate in candidates:
        with suppress(Refused):
            candidate.check(payload)
            if candidate.key in keys:
                return candidate
    raise Refused(
        f"this is not a signature of {voter} on these bytes; sign exactly the payload that is"
        " drafted for the same vote and reason, or the same proposal"
    )
