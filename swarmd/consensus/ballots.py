"""One member's votes on one revision, however late and however often they arrive."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from swarmd.schema.errors import Moot, Refused
from swarmd.schema.limits import MAX_VOTES_PER_REVISION
from swarmd.schema.statements import Choice, Signer


class Ballot(Struct, frozen=True):
    choice: Choice
    vote: Signer  # the vote that counts
    time: int
    standing: tuple[str, ...]  # identities of the agreeing votes, of which a change may replace any
    known: tuple[str, ...]  # identities of every vote seen or replaced
    contradicted_by: str | None = None


def cast(
    ballot: Ballot | None, choice: Choice, vote: Signer, replaced: Sequence[Signer], time: int
) -> Ballot:
    """`replaced` holds the vote's ancestors, which may not have arrived themselves."""
    lineage = tuple(signer.identity for signer in (vote, *replaced))
    if ballot is None:
        return Ballot(choice, vote, time, (vote.identity,), lineage)
    if vote.identity in ballot.known:
        raise Moot("this vote, or one that replaces it, is already counted")
    if ballot.contradicted_by is not None:
        raise Refused("you voted both ways on this revision, which counts as a reject for good")
    known = tuple(dict.fromkeys(ballot.known + lineage))
    if len(known) > MAX_VOTES_PER_REVISION:
        raise Refused(f"a member may vote {MAX_VOTES_PER_REVISION} times on one revision")
    if not set(lineage).isdisjoint(ballot.standing):
        return Ballot(choice, vote, time, (vote.identity,), known)
    if choice == ballot.choice:
        return replace(ballot, standing=(*ballot.standing, vote.identity), known=known)
    return replace(ballot, choice="reject", known=known, contradicted_by=vote.commit)
