"""Path patterns, written as in a CODEOWNERS file. Matching takes time linear in the path.

A rule can make a path easier to change as well as harder. So a pattern *covers* only what it names
exactly, but *reaches* whatever could end up at those paths in somebody's checkout.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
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
