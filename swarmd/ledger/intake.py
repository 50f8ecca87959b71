"""Feeding a hub's waiting refs to a draft, in an order in which they can all count."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from swarmd.ledger import refs
from swarmd.ledger.draft import Draft
from swarmd.ledger.history import bounded_commit
from swarmd.ledger.objects import Objects
from swarmd.ledger.refs import Waiting
from swarmd.ledger.trailers import declarations
from swarmd.schema.errors import Moot, Refused
from swarmd.schema.limits import MAX_COMMIT_BYTES, MAX_STATEMENT_BYTES
from swarmd.schema.statements import (
    Fitness,
    Pause,
    Resumption,
    Revocation,
    TrainingReport,
    parse_statement,
)
from swarmd.schema.values import NAME_RULE, is_name

Inputs = dict[str, Callable[[], None]]  # by ref


def take_in(draft: Draft, waiting: Waiting) -> dict[str, Refused]:
    """Take all that the rules accept. Returns why the rest was not taken, by ref."""
    objects = draft.objects
    inputs: Inputs = {}
    revocations: Inputs = {}
    arrivals = ((_arrival(objects, id_), name, id_) for name, id_ in waiting.statements.items())
    for (revokes, *_), name, id_ in sorted(arrivals):
        (revocations if revokes else inputs)[refs.INBOX + name] = partial(_hear, draft, name, id_)
    # After statements, since those that name a proposal's last revision came before its next.
    tips = {name: row.tip for name, row in draft.state.undecided.items()}
    new = [(name, tip) for name, tip in waiting.proposals.items() if tips.get(name) != tip]
    for name, tip in sorted(new, key=lambda ref: (_is_alternative(objects, ref[1]), ref)):
        inputs[refs.PROPOSALS + name] = partial(_propose, draft, name, tip)
    # Last, since whatever else a key signed was accepted before its revocation.
    return _take(inputs) | _take(revocations)


def _take(inputs: Inputs) -> dict[str, Refused]:
    """Refs keep no order of arrival, so whatever is refused gets another try after the rest."""
    refusals: dict[str, Refused] = {}
    progress = True
    while progress:
        progress = False
        for ref, take in list(inputs.items()):
            try:
                take()
            except Refused as refusal:
                refusals[ref] = refusal
            else:
                refusals.pop(ref, None)
                del inputs[ref]
                progress = True
    return refusals


def _arrival(objects: Objects, id_: str) -> tuple[bool, int, int, str]:
    """Whether it revokes, then a guess at its order, which spares retries."""
    with suppress(Refused):
        commit = bounded_commit(objects, id_, MAX_STATEMENT_BYTES)
        said = parse_statement(commit.message)
        if isinstance(said, Pause | Resumption):  # their numbers give their order for certain
            turn = 2 * said.pause if isinstance(said, Pause) else 2 * said.resume + 1
            return False, 0, turn, id_
        if isinstance(said, TrainingReport):  # a later start would shut out this one's end
            return False, commit.time, 2 * said.start + (said.training != "started"), id_
        record = said.record if isinstance(said, Fitness) else 0
        return isinstance(said, Revocation), commit.time, record, id_
    return False, 0, 0, id_


def _is_alternative(objects: Objects, tip: str) -> bool:
    """If so it came after the proposal that it names, and not an older one of that name."""
    with suppress(Refused):
        return (
            declarations(bounded_commit(objects, tip, MAX_COMMIT_BYTES)).alternative_to is not None
        )
    return False


def _hear(draft: Draft, name: str, id_: str) -> None:
    if name != id_:
        raise Refused(f"a statement's ref is named by its own id: {refs.INBOX}{id_}")
    draft.hear(id_)


def _propose(draft: Draft, name: str, tip: str) -> None:
    if not is_name(name):
        raise Refused(f"{name!r} is not a valid proposal name: {NAME_RULE}")
    known = draft.state.proposals.get(name)
    if known is not None and known.tip == tip:
        raise Moot(f"already {known.state} at this tip; a new revision needs a new commit")
    draft.propose(name, tip)
