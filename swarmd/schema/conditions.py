"""Conditions in CEL, cut down to what is bounded in cost and the same on every machine.

The library stops an evaluation after 10,000 turns of its loops. Without `map`, concatenation and
computed lists no value can outgrow the inputs, and without maps or time zones no result can vary.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from swarmd.schema.config import Member
from swarmd.schema.limits import MAX_CONDITION_PATH_CHARS, MAX_CONDITION_PATHS

if TYPE_CHECKING:
    from cel_expr_python import cel

_SUBSET = """
stdlib:
  exclude_macros: [map]
  exclude_functions:
    - name: double
    - name: duration
    - name: timestamp
"""
_TEXT = (
    r"//[^\n]*"
    r"""|[rR](?P<raw>'{3}|"{3}|'|").*?(?P=raw)"""
    r"""|(?P<quote>'{3}|"{3}|'|")(\\.|[^\\])*?(?P=quote)"""
)
_LEFT_OUT = {
    r"\{": "a condition cannot hold a map",
    r"\+(?!\s*([0-9]|size\())": "+ must be followed by a number or size(...)",
    r"\[(?![-0-9,\s]*\])": "brackets may hold only numbers and quoted text",
}


class Facts(NamedTuple):
    """A condition's variables."""

    name: str
    title: str
    proposer: str
    paths: list[str]
    files: int
    commits: int
    size_bytes: int
    approvers: list[str]
    rejecters: list[str]


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel  # only a policy with conditions pays for loading it

    string, shapes = cel.Type.STRING, Facts.__annotations__
    kinds = {str: string, int: cel.Type.INT, list[str]: cel.Type.List(string)}
    has_role = cel.Overload("has_role", cel.Type.BOOL, [string, string])
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_SUBSET),
        variables={name: kinds[shape] for name, shape in shapes.items()},
        functions=[cel.FunctionDecl("has_role", [has_role])],
    )


@lru_cache(maxsize=256)
def compiled(source: str) -> "cel.Expression":
    """Raises `ValueError` for what is not a well-typed condition."""
    code = re.sub(_TEXT, " ", source, flags=re.DOTALL)
    for pattern, why in _LEFT_OUT.items():
        if re.search(pattern, code):
            raise ValueError(f"{why}, so that its cost stays bounded")
    try:
        expression = _environment().compile(source)
    except RuntimeError as error:
        problem = re.sub(
            r"^\w+: (ERROR: <input>:)?| \(in container.*| \[\w+\]$",
            "",
            str(error).partition("\n")[0],
        )
        raise ValueError(
            f"{problem}; a condition may use has_role(MEMBER, ROLE) and {', '.join(Facts._fields)}"
        ) from None
    if expression.return_type().name() != "BOOL":
        raise ValueError("a condition must be true or false; compare the value with something")
    return expression


def why_not(source: str, facts: Facts, members: Mapping[str, Member]) -> str | None:
    """None where the condition holds. One that cannot be evaluated does not."""
    from cel_expr_python import cel

    if not re.search(r"\bpaths\b", source):
        facts = facts._replace(paths=[])
    elif (
        len(facts.paths) > MAX_CONDITION_PATHS
        or sum(map(len, facts.paths)) > MAX_CONDITION_PATH_CHARS
    ):
        return (
            f"cannot be judged on over {MAX_CONDITION_PATHS} paths or {MAX_CONDITION_PATH_CHARS}"
            " characters of them; split the proposal"
        )

    def has_role(member: str, role: str) -> bool:
        return member in members and role in members[member].roles

    function = cel.Function("has_role", [cel.Type.STRING] * 2, False, has_role, cel.Type.BOOL)
    try:
        value = compiled(source).eval(data=facts._asdict(), functions=[function]).value()
    except RuntimeError as error:
        value = error
    if isinstance(value, bool):
        return None if value else "does not hold"
    return f"cannot be evaluated ({value})"
