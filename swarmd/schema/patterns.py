"""Path patterns, written as in a CODEOWNERS file. Matching takes time linear in the path.

A rule can make a path easier to change as well as harder. So a pattern *covers* only what it names
exactly, but *reaches* whatever could end up at those paths in somebody's checkout.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import NamedTuple
from unicodedata import normalize

LINK = "/"  # ends the path of a symbolic link or a submodule, either of which can act as a folder
_ANY_DEPTH = "**"


class _Pattern(NamedTuple):
    parts: tuple[str, ...]
    folders_only: bool

    def advance(self, states: frozenset[int], name: str) -> frozenset[int]:
        """A state is how many parts are matched. What matches a folder matches all within it."""
        parts, reached = self.parts, set()
        for state in states:
            if state == len(parts):
                reached.add(state)
            elif parts[state] == _ANY_DEPTH:
                reached.add(state)
                if fnmatchcase(name, parts[state + 1]):
                    reached.add(state + 2)
            elif fnmatchcase(name, parts[state]):
                reached.add(state + 1)
        return frozenset(reached)


@lru_cache(maxsize=4096)
def _parse(text: str) -> _Pattern:
    names = text.strip("/").split("/")
    if "/" not in text.rstrip("/"):
        names.insert(0, _ANY_DEPTH)
    if names[-1] == _ANY_DEPTH:
        names.append("*")
    parts = (
        n
        for n, following in zip(names, [*names[1:], ""], strict=True)
        if n != following or n != _ANY_DEPTH
    )
    return _Pattern(tuple(parts), text.endswith("/"))


@lru_cache(maxsize=4096)
def _inside(pattern: _Pattern, folder: str) -> frozenset[int]:
    states = frozenset({0})
    for name in folder.split("/") if folder else ():
        states = pattern.advance(states, name)
    return states


def _matches(text: str, path: str, loosely: bool) -> bool:
    pattern = _parse(text)
    folder, _, name = path.removesuffix(LINK).rpartition("/")
    states, whole = _inside(pattern, folder), len(pattern.parts)
    if whole in states or not states:
        return bool(states)
    if pattern.folders_only and not loosely:
        return False
    states = pattern.advance(states, name)
    on_the_way = loosely and path.endswith(LINK) and any(states)
    return whole in states or on_the_way


def _folded(text: str) -> str:
    return normalize("NFC", text).casefold()


def _excepted(patterns: Iterable[str], path: str) -> bool:
    return any(_matches(text[1:], path, False) for text in patterns if text[0] == "!")


def covers(patterns: Iterable[str], path: str) -> bool:
    named = (_matches(text, path, False) for text in patterns if text[0] != "!")
    return any(named) and not _excepted(patterns, path)


def reaches(patterns: Iterable[str], path: str) -> bool:
    """Also in another letter case, and through a link that stands where a folder would."""
    named = (
        _matches(text, path, True) or _matches(_folded(text), _folded(path), True)
        for text in patterns
        if text[0] != "!"
    )
    return any(named) and not _excepted(patterns, path)


class Paths:
    """Many paths, of which each pattern is tried only on those that hold its plain text."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def any_reached(self, patterns: Sequence[str]) -> bool:
        return any(reaches(patterns, path) for path in self._near(patterns))

    def covered(self, patterns: Sequence[str]) -> set[str]:
        return {path for path in self._near(patterns) if covers(patterns, path)}

    def _near(self, patterns: Sequence[str]) -> Iterator[str]:
        yield from self._links
        for text in (text for text in patterns if text[0] != "!"):
            before_sets = text.partition("[")[0].lower() if text.isascii() else ""
            plain = max(re.split("[*?/]", before_sets), key=len)
            if plain in self._all_spellings:
                pairs = zip(self._paths, self._spellings, strict=True)
                yield from (path for path, spellings in pairs if plain in spellings)

    @cached_property
    def _links(self) -> list[str]:
        return [path for path in self._paths if path.endswith(LINK)]

    @cached_property
    def _spellings(self) -> list[str]:
        return [path.lower() + _folded(path) for path in self._paths]

    @cached_property
    def _all_spellings(self) -> str:
        return "".join(self._spellings)


def require_patterns(patterns: Iterable[str]) -> None:
    for text in patterns:
        names = text.removeprefix("!").strip("/").split("/")
        if "\\" in text or text != text.strip() or {"", ".", ".."} & set(names):
            raise ValueError(
                f"the path {text!r} can match nothing; write it like auth/, /docs/ or *.py"
            )
        if "{" in text:
            raise ValueError(f"the path {text!r} has a brace; list each pattern, or use ? for it")
    if patterns and all(text[0] == "!" for text in patterns):
        raise ValueError("paths holds only exceptions; add what they except from, such as **")
