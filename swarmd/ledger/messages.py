"""What a node writes: entries, merges and decisions. Every byte is part of the ledger's format."""

import time

import msgspec

from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import DEFAULT_RULE
from swarmd.ledger.trailers import with_trailers
from swarmd.schema import events
from swarmd.schema.values import format_weight


def entry_message(happened: list[events.Event], number: int) -> str:
    subject = min(happened, key=lambda event: events.KINDS.index(type(event))).headline()
    if len(happened) > 1:
        subject += f" (and {len(happened) - 1} more)"
    lines = "\n".join(map(str, happened))
    return f"{subject}\n\n{lines}\n\nFormat: {events.FORMAT_VERSION}\nEntry: {number}\n"


def merge_message(proposal: Proposal) -> str:
    standing = proposal.standing
    tallies = [standing.eviction] if standing.eviction and standing.evicts else standing.tallies
    trailers = [("Proposal", proposal.name), ("Proposer", proposal.proposer)]
    trailers += [("Revision", proposal.revision), ("Tally", str(proposal.tally))]
    trailers += [("Rule", f"{t.rule} {t.in_full()}") for t in tallies if t.rule != DEFAULT_RULE]
    trailers += [("Reverts", name) for name in proposal.reverts]
    trailers += [
        ("Approved-by", f"{voter} {format_weight(proposal.weights[voter])} {ballot.vote.commit}")
        for voter, ballot in sorted(proposal.ballots.items())
        if ballot.choice == "approve"
    ]
    return with_trailers(f"Merge {proposal.name}: {proposal.title}", trailers)


def filing_message(question: Proposal) -> str:
    trailers = [("Proposal", question.name), ("Revision", question.revision)]
    return with_trailers(f"File {question.name} as {question.state}", trailers)


def decision_file(question: Proposal) -> bytes:
    """TOML. It holds no reasons, since nobody has voted on their text."""
    tally = question.tally
    texts = {
        "question": question.title,
        "outcome": "approved" if question.undecided else question.state,
        "asked_by": question.proposer,
        "topic": question.topic,
        "revision": question.revision,
    }
    weights = {
        "approve_weight": tally.approve,
        "reject_weight": tally.reject,
        "total_weight": tally.total,
        "needed_weight": tally.needed,
    }
    lines = [f"{key} = {_quoted(text)}" for key, text in texts.items() if text is not None]
    lines += [
        f"asked = {timestamp(question.opened)}",
        *(f"{key} = {format_weight(w)}" for key, w in weights.items()),
    ]
    lines += ["", "[votes]"]
    for voter, ballot in sorted(question.ballots.items()):
        vote = f'vote = "{ballot.choice}", weight = {format_weight(question.weights[voter])}'
        lines.append(f'"{voter}" = {{ {vote}, statement = "{ballot.vote.commit}" }}')
    return "".join(f"{line}\n" for line in lines).encode()


def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()
