"""Feeding a hub's waiting refs to a draft, in an order in which they can all count."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from swarmd.ledger import refs
from swarmd.ledger.draft import Draft
from swarmd.ledger.history import bounded_commit
from swarmd.ledger.objects import Objects
from swarmd.ledger.refs import Waiting
from swarmd.schema.errors import Moot, Refused
from swarmd.schema.limits import MAX_STATEMENT_BYTES
from swarmd.schema.statements import Fitness, parse_statement
from swarmd.schema.values import NAME_RULE, is_name


def take_in(draft: Draft, waiting: Waiting) -> dict[str, Refused]:
    """Take all that the rules accept. Returns why the rest was not taken, by ref."""
    inputs: dict[str, Callable[[], None]] = {}
    for name, id_ in sorted(waiting.statements.items(), key=partial(_arrival, draft.objects)):
        inputs[refs.INBOX + name] = partial(_hear, draft, name, id_)
    # After statements, since those that name a proposal's last revision came before its next.
    tips = {name: row.tip for name, row in draft.state.undecided.items()}
    for name, tip in sorted(waiting.proposals.items()):
        if tips.get(name) != tip:
            inputs[refs.PROPOSALS + name] = partial(_propose, draft, name, tip)

    # Refs keep no order of arrival, so whatever is refused gets another try after the rest.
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


def _arrival(objects: Objects, ref: tuple[str, str]) -> tuple[int, int, str]:
    """A guess, which spares retries. It decides nothing that the node could not decide anyway."""
    with suppress(Refused):
        commit = bounded_commit(objects, ref[1], MAX_STATEMENT_BYTES)
        said = parse_statement(commit.message)
        return commit.time, said.record if isinstance(said, Fitness) else 0, commit.id
    return 0, 0, ref[1]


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
