"""Changes, labelled by how they turned out: stayed merged, reverted, or failed a check.

Votes label nothing, or reviewers would only learn to repeat one another.
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from swarmd.consensus.proposal import Proposal
from swarmd.consensus.scope import is_config
from swarmd.ledger import history, trailers, trees
from swarmd.ledger.change_text import Unreadable, change_text
from swarmd.ledger.view import View
from swarmd.schema.errors import Refused
from swarmd.schema.suite import Task
from swarmd.workflows.mining.tasks import LEAST_OF_EACH, Mined, plain_subject, unambiguous

_REVERT = re.compile(r'(?:\w+(?:\([^()]*\))?!?: +)?revert(?:\(\S*\))?:? +"?(.+?)"?', re.IGNORECASE)
_OWN_NUMBER = re.compile(r" \((#\d+)\)$")
# After "revert", but not "fix #12": that is an issue.
_NAMED_NUMBERS = re.compile(r"^#\d+(?:(?:,| and| &)? #\d+)*|(?<=\()#\d+(?=\))")
_MAX_FILES = 100


class _Change(NamedTuple):
    base: str
    tip: str


def reviews(view: View, most: int, max_chars: int) -> Mined:
    state = view.state
    revisions = [row for _, row in (*state.earlier.items(), *state.proposals.items())]
    failed = [_Change(row.base, row.tip) for row in revisions if row.failed_a_check]
    stayed, reverted = _landings(view, {row.merge: row for row in revisions if row.merge})

    bad = list(islice(_tasks(view, [*failed, *reverted], "reject", max_chars), most // 2))
    good = list(islice(_tasks(view, stayed, "approve", max_chars), max(len(bad), LEAST_OF_EACH)))
    clear = unambiguous([*good, *bad])
    good, bad = ([t for t in clear if t.target == verdict] for verdict in ("approve", "reject"))
    counts = (
        f"{len(stayed)} changes that stayed merged, {len(reverted)} reverted and {len(failed)} that"
        " failed a check"
    )
    if (each := min(len(good), len(bad))) < LEAST_OF_EACH:
        raise Refused(
            f"a review suite needs {LEAST_OF_EACH} good and {LEAST_OF_EACH} bad changes of at most"
            f" {max_chars} characters, and has only {each} {'good' if each < len(bad) else 'bad'}"
            f" among {counts}; raise `suite mine --max-chars`, or wait for more history"
        )
    return Mined(
        [*good[:each], *bad[:each]],
        f"{each} changes each to approve and to reject, drawn from {counts}, on"
        f" {state.position.branch} at {state.position.head[:12]}.",
    )


def _landings(view: View, merges: dict[str, Proposal]) -> tuple[list[_Change], list[_Change]]:
    """The steps of the protected branch that stayed, and those reverted. Reverts are in neither."""
    state = view.state
    steps: dict[int, _Change] = {}
    heights: dict[str, int] = {}  # by each name that a revert may know a step by
    undone_by: dict[int, int] = {}
    reverts: set[int] = set()
    for commit in history.ancestry(view.objects, state.position.head):
        height = state.places[commit.id].landed
        subject = history.title_of(commit)
        if named := trailers.declared_reverts([commit]) | _reverted_by_subject(subject):
            reverts.add(height)
            undone_by |= {heights[n]: height for n in named if heights.get(n, height) < height}
        names = (commit.id, f"subject {plain_subject(subject)}", *_OWN_NUMBER.findall(subject))
        heights |= dict.fromkeys(names, height)
        if landed := merges.get(commit.id):
            heights[landed.name], steps[height] = height, _Change(landed.base, landed.tip)
        elif commit.parents and state.on_chain(commit.id):
            steps[height] = _Change(commit.parents[0], commit.id)
    steps = {height: change for height, change in steps.items() if height not in reverts}
    return (
        [change for height, change in steps.items() if height not in undone_by],
        # One whose revert was itself reverted came back, so its worth is unknown.
        [steps[h] for h, by in undone_by.items() if h in steps and by not in undone_by],
    )


def _reverted_by_subject(subject: str) -> set[str]:
    """A squashed revert may name only the subject or the pull request that it takes back."""
    found = _REVERT.fullmatch(_OWN_NUMBER.sub("", subject))
    if found is None:
        return set()
    numbers = re.findall(r"#\d+", " ".join(_NAMED_NUMBERS.findall(found[1])))
    return {f"subject {plain_subject(found[1])}", *numbers}


def _tasks(view: View, changes: Iterable[_Change], verdict: str, max_chars: int) -> Iterator[Task]:
    objects = view.objects
    for change in sorted(changes, key=lambda change: sha256(change.tip.encode()).digest()):
        base, tip = map(objects.commit, change)
        differences = list(islice(trees.between(objects, base.tree, tip.tree), _MAX_FILES + 1))
        if 0 < len(differences) <= _MAX_FILES and not any(is_config(d[0]) for d in differences):
            try:
                yield Task(change_text(objects, tip.message, differences, max_chars), verdict)
            except Unreadable:
                continue
