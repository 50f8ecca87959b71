"""Variants of a prompt. They follow from a seed, so a mutation can be repeated."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain, count, islice, zip_longest
from typing import NamedTuple

from swarmd.schema.suite import Task, sample

_FOCUS, _FORMAT, _EXAMPLES = "Your speciality is ", "Answer with exactly one of: ", "Examples:\n"
_MAX_EXAMPLE_CHARS = 600
_MAX_LISTED_CHOICES = 12
_TRIES_PER_VARIANT = 10


class Material(NamedTuple):
    """What variants are made of. `tasks` come from the suite's training part."""

    niche: str | None
    choices: Sequence[str]
    tasks: Sequence[Task]
    other_prompts: Sequence[str]


class Variant(NamedTuple):
    prompt: str
    how: tuple[str, ...]
    examples: tuple[Task, ...]


def variants(prompt: str, material: Material, most: int, seed: str) -> list[Variant]:
    found: dict[str, Variant] = {}
    for variant in islice(_endless(prompt, material, seed), most * _TRIES_PER_VARIANT):
        if variant.prompt not in (prompt, *material.other_prompts):
            found.setdefault(variant.prompt, variant)
        if len(found) == most:
            break
    return list(found.values())


def _endless(prompt: str, material: Material, seed: str) -> Iterator[Variant]:
    own = _instructions(prompt)
    theirs = (s for other in material.other_prompts for s in _sentences(_instructions(other)))
    foreign = [sentence for sentence in theirs if sentence not in own]
    for number in count():
        dice = sha256(f"{seed} {number}".encode()).digest()
        parts = _reworded(own, foreign, dice)
        if material.niche:
            parts["aimed at its niche"] = f"{_FOCUS}{material.niche}."
        if number % 4 != 3 and 0 < len(material.choices) <= _MAX_LISTED_CHOICES:
            # Models lean toward a place in the list, so its order is worth varying too.
            listed = sorted(material.choices, key=lambda c: sha256(dice + c.encode()).digest())
            parts["choices listed"] = f"{_FORMAT}{', '.join(listed)}."
        examples = _examples(material, (0, 4, 8)[number % 3], dice.hex())
        if examples:
            shown = (f"Input: {task.input}\nAnswer: {task.target}" for task in examples)
            parts[f"{len(examples)} examples"] = _EXAMPLES + "\n\n".join(shown)
        text = "\n\n".join(filter(None, parts.values()))
        yield Variant(text, tuple(filter(None, parts)), examples)


def _reworded(own: str, foreign: Sequence[str], dice: bytes) -> dict[str, str]:
    """The instructions, under a word on how they changed."""
    sentences = _sentences(own)
    if dice[0] % 2 == 0 and len(sentences) > 1:
        return {"a sentence dropped": own.replace(sentences[dice[1] % len(sentences)], "").strip()}
    if dice[0] % 4 < 3 and foreign:
        return {"a sentence borrowed": f"{own} {foreign[dice[1] % len(foreign)]}".strip()}
    return {"": own}


def _instructions(prompt: str) -> str:
    """Without what an earlier mutation added, so that prompts do not grow with each generation."""
    added = "|".join(map(re.escape, (_FOCUS, _FORMAT, _EXAMPLES + "Input: ")))
    return re.split(rf"(?:\A|\n\n)(?:{added})", prompt, maxsplit=1)[0].strip()


def _sentences(text: str) -> list[str]:
    return list(filter(None, re.split(r"(?<=[.!?])\s+", text)))


def _examples(material: Material, most: int, seed: str) -> tuple[Task, ...]:
    """The targets take turns, and tasks that mention the niche come first."""
    short = [t for t in material.tasks if len(t.input) + len(t.target) <= _MAX_EXAMPLE_CHARS]
    drawn = sample(short, len(short), seed) if most else []
    drawn.sort(key=lambda task: (material.niche or "") not in task.input.lower())
    by_target: dict[str, list[Task]] = {}
    for task in drawn:
        by_target.setdefault(task.target, []).append(task)
    in_turn = chain.from_iterable(zip_longest(*by_target.values()))
    return tuple(islice(filter(None, in_turn), most))
