"""Commit subjects, labelled with the Conventional Commits type that their authors gave them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from swarmd.ledger import history
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.suite import Task, sample
from swarmd.workflows.mining.tasks import LEAST_OF_EACH, Mined, plain_subject, unambiguous

_USUAL = ("feat", "fix", "docs", "test", "refactor", "perf", "style", "build", "ci", "chore")
_SPELLINGS = {"feature": "feat", "bugfix": "fix", "doc": "docs", "tests": "test"}
_TYPED = re.compile(r"([A-Za-z]+)(?:\([^()]*\))?!?: +(\S.*)")
_RAREST_SHARE = 0.1  # of the commonest type; a rarer one would shrink all the others to its size


def commit_types(view: View, most: int, wanted: Sequence[str] = ()) -> Mined:
    position, wanted = view.state.position, list(dict.fromkeys(map(_type, wanted)))
    found = unambiguous(_typed_subjects(view, wanted or _USUAL))
    counts = Counter(task.target for task in found)
    least = max(LEAST_OF_EACH, _RAREST_SHARE * max(counts.values(), default=0))
    kept = wanted or [kind for kind, count in counts.most_common() if count >= least]
    if len(kept) < 2 or min(counts[kind] for kind in kept) < LEAST_OF_EACH:
        has = ", ".join(f"{counts[kind]} {kind}" for kind in wanted or counts) or "none"
        raise Refused(
            f"a suite needs two types with {LEAST_OF_EACH} subjects each, such as `fix: ...`, and"
            f" {position.branch} has {has}; name others with `suite mine --type`, or add a file"
        )
    each = min(most // len(kept), *(counts[kind] for kind in kept))
    by_type = ([task for task in found if task.target == kind] for kind in sorted(kept))
    return Mined(
        [task for tasks in by_type for task in sample(tasks, each, "mined")],
        f"{each} commit subjects each of {', '.join(kept)}, labelled by their authors, from"
        f" {position.branch} at {position.head[:12]}.",
    )


def _typed_subjects(view: View, types: Sequence[str]) -> Iterator[Task]:
    for commit in history.ancestry(view.objects, view.state.position.head):
        typed = _TYPED.fullmatch(plain_subject(history.title_of(commit)))
        if typed and len(commit.parents) < 2 and _type(typed[1]) in types:
            yield Task(typed[2], _type(typed[1]))


def _type(written: str) -> str:
    return _SPELLINGS.get(written.lower(), written.lower())
