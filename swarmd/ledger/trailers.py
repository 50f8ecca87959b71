"""What a proposal's commits declare in their messages."""

import re
from collections.abc import Iterable

from swarmd.consensus.facts import Declarations
from swarmd.ledger.commits import Commit
from swarmd.schema.statements import paragraphs

NAME, ALTERNATIVE_TO, REVERTS, QUESTION, TOPIC = (
    "Proposal", "Alternative-To", "Reverts", "Question", "Topic",
)  # fmt: skip

_GIT_REVERT = re.compile(r"^This reverts commit ([0-9a-f]{40})\b", re.MULTILINE)


def declarations(tip: Commit) -> Declarations:
    """A trailer given twice with two values yields both, which no rule accepts as a name."""
    name, alternative_to, question, topic = (
        ", ".join(values(tip, key)) or None for key in (NAME, ALTERNATIVE_TO, QUESTION, TOPIC)
    )
    return Declarations(name, alternative_to, question == "yes", topic)


def declared_reverts(commits: Iterable[Commit]) -> set[str]:
    """Proposals by name, and the commits that `git revert` names."""
    declared: set[str] = set()
    for commit in commits:
        declared.update(*(value.replace(",", " ").split() for value in values(commit, REVERTS)))
        declared.update(_GIT_REVERT.findall(commit.message))
    return declared


def with_trailers(text: str, trailers: Iterable[tuple[str, str]]) -> str:
    return f"{text}\n\n" + "".join(f"{key}: {value}\n" for key, value in trailers)


def values(commit: Commit, key: str) -> list[str]:
    last = "".join(paragraphs(commit.message)[1:][-1:]).split("\n")
    fields = (line.partition(": ") for line in last)
    return list(
        dict.fromkeys(value.strip() for found, _, value in fields if found.lower() == key.lower())
    )
