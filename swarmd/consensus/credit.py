"""Crediting members with what lands and what was imported: overall, and on each topic's paths."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from swarmd.consensus.facts import Landing, Past
from swarmd.consensus.reputation import MAX_COMMITS, NOTHING, Earned
from swarmd.consensus.state import Author, Credit, Reputations, State, TopicHistory
from swarmd.schema.patterns import covers


def credit_landing(state: State, proposer: str | None, landing: Landing, past: Past) -> None:
    """`proposer` is None for a question, which is no work."""
    owners, work = (landing.config or state.config).after(state.config).owners, []
    for id_, _, signer, is_work in landing.commits:
        if signer is not None and signer.identity not in state.landed:
            state.landed[signer.identity] = True
            if is_work and signer.key in owners:
                work.append((owners[signer.key], id_))
    if proposer is None:
        return
    credit = Credit(state.position.time, proposer, landing.merge.commit, tuple(work))
    state.credits[str(state.position.height)] = credit
    state.reputations = _with(state.reputations, [credit], lambda _: True)
    for name, topic in state.config.policy.topics.items():
        history = state.topics[name]
        reputations = _with(history.reputations, [credit], _touches(past, topic.paths))
        state.topics[name] = replace(history, reputations=reputations)


def credit_members(state: State, past: Past) -> None:
    """After a change of members or topics. History is read only for what is new."""
    claims = list(_claims(state))
    people = {author.person: author.earned for _, author in claims}
    state.reputations = replace(state.reputations, imported=_imported(claims, people))
    topics = state.config.policy.topics
    for name, _ in state.topics.items():
        if name not in topics:
            del state.topics[name]
    for name, topic in topics.items():
        touches, history = _touches(past, topic.paths), state.topics.get(name)
        if history is None or history.paths != topic.paths:
            credits = (credit for _, credit in state.credits.items())
            history = TopicHistory(topic.paths, {}, _with(Reputations(), credits, touches))
        known = history.people | _read_people(state, past, people.keys() - history.people, touches)
        reputations = replace(history.reputations, imported=_imported(claims, known))
        state.topics[name] = TopicHistory(topic.paths, known, reputations)


def _touches(past: Past, patterns: tuple[str, ...]) -> Callable[[str], bool]:
    return lambda commit: any(covers(patterns, path) for path in past.paths(commit))


def _with(
    reputations: Reputations, credits: Iterable[Credit], counts: Callable[[str], bool]
) -> Reputations:
    signed = dict(reputations.signed)
    for credit in credits:
        gains = [(credit.proposer, credit.merge, Earned(merged=1))]
        gains += [(name, id_, Earned(commits=1, since=credit.time)) for name, id_ in credit.work]
        for name, commit, gain in gains:
            if counts(commit):
                signed[name] = signed.get(name, NOTHING) + gain
    return replace(reputations, signed=signed)


def _claims(state: State) -> Iterator[tuple[str, Author]]:
    """Each person in the imported history counts once, for the first member to claim them."""
    claimed: set[str] = set()
    for name, member in sorted(state.config.members.items()):
        for email in member.emails:
            author = state.authors.get(email.lower())
            if author is not None and author.person not in claimed:
                claimed.add(author.person)
                yield name, author


def _imported(claims: list[tuple[str, Author]], people: dict[str, Earned]) -> dict[str, Earned]:
    imported: dict[str, Earned] = {}
    for name, author in claims:
        imported[name] = imported.get(name, NOTHING) + people[author.person]
    return imported


def _read_people(
    state: State, past: Past, people: set[str], touches: Callable[[str], bool]
) -> dict[str, Earned]:
    """Oldest first, so that a person's commits past the last that adds weight need no diff."""
    earned = dict.fromkeys(sorted(people), NOTHING)
    work = past.imported(state.position.founded_on) if people else ()
    for person, time, commit in sorted(work, key=lambda w: (w.time is None, w.time, w.commit)):
        if person in earned and earned[person].commits < MAX_COMMITS and touches(commit):
            earned[person] += Earned(commits=1, since=time)
    return earned
