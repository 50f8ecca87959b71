"""Make a task of one row of a suite file: plain, a chat, or in the style of OpenAI's evals."""

import json

from swarmd.models.grading import check_target
from swarmd.schema.errors import Refused
from swarmd.schema.suite import TARGET_IS_A_TEST, Role, Scorer, Task, Turn

TARGET_NAMES = ("target", "ideal")

Fields = tuple[tuple[str, object], ...]
"""A row or a JSON object, as named values. A name may be there twice."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
# How evals mark the turns of a worked example.
_EXAMPLE_ROLES: dict[str, Role] = {"example_user": "user", "example_assistant": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")


def field_name(written: str) -> str:
    return written.strip().strip('"').strip().casefold()


class Row:
    def __init__(self, line: int, scorer: Scorer) -> None:
        self._line, self._scorer = line, scorer

    def task(self, fields: Fields) -> Task:
        asked, wanted = self._field(fields, "input"), self._field(fields, *TARGET_NAMES)
        if not asked and (messages := self._field(fields, "messages")) is not None:
            if not isinstance(messages, list):
                raise self._fault("`messages` is not a list; write JSONL with a list of messages")
            asked = messages
        if isinstance(asked, list):
            turns = [self._turn(message) for message in asked]
            if wanted is None and turns and turns[-1].role == "assistant":
                wanted = turns.pop().content
            turns = [turn for turn in turns if turn.content]
            if turns and turns[-1].role == "assistant":
                raise self._fault("the answer follows an assistant's turn; put a user's between")
        else:
            turns = [Turn("user", self._text(asked, "input"))]
        listed = wanted if isinstance(wanted, list) else [wanted]
        targets = [*dict.fromkeys(self._text(target, "target") for target in listed)]
        for name, texts in {"input": [turn.content for turn in turns], "target": targets}.items():
            if not texts or not all(texts):
                raise Refused(f"line {self._line} has no {name}; fill it in or remove the line")
        try:
            for target in targets:
                check_target(self._scorer, target)
        except ValueError as error:
            raise self._fault(str(error)) from None
        solution = self._field(fields, "solution") if self._scorer in TARGET_IS_A_TEST else None
        return Task(
            turns[-1].content,
            targets[0],
            history=tuple(turns[:-1]),
            alternatives=tuple(targets[1:]),
            solution=self._text(solution, "solution"),
        )

    def _turn(self, message: object) -> Turn:
        if not isinstance(message, tuple):
            raise self._fault("the input is not text or messages; give each a role and content")
        written = field_name(self._text(self._field(message, "role"), "role"))
        if written not in _ROLES or self._field(message, "tool_calls", "function_call"):
            what = "calls a tool" if written in _ROLES else f"has the role {written[:40]!r}"
            raise self._fault(f"a message {what}; keep to the text of system, user and assistant")
        role = _ROLES[written]
        if role == "system":
            role = _EXAMPLE_ROLES.get(self._text(self._field(message, "name"), "name"), role)
        content = self._field(message, "content")
        if isinstance(content, list):
            content = "\n".join(map(self._part, content))
        elif content is None:
            raise self._fault("a message has no content; fill it in or remove the message")
        return Turn(role, self._text(content, "content"))

    def _part(self, part: object) -> str:
        if isinstance(part, tuple) and self._field(part, "type") in _TEXT_PARTS:
            part = self._field(part, "text")
        if not isinstance(part, str):
            raise self._fault("a message has a part that is not text; remove the line")
        return part

    def _field(self, fields: Fields, *names: str) -> object:
        found = [value for name, value in fields if field_name(name) in names and value is not None]
        if len(found) > 1:
            named = " or ".join(names)
            raise Refused(f"line {self._line} has {len(found)} fields named {named}; keep one")
        return found[0] if found else None

    def _text(self, value: object, name: str) -> str:
        if value is None or isinstance(value, bool):
            return "" if value is None else json.dumps(value)
        if not isinstance(value, str):
            raise self._fault(f"the {name} is not text; write it as one string")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise self._fault(f"the {name} holds half a \\u pair; remove it") from None
        if self._scorer == "command" and name in ("target", "solution"):
            return value.rstrip().lstrip("\r\n")  # Code keeps its indentation.
        return value.strip()

    def _fault(self, cause: str) -> Refused:
        return Refused(f"line {self._line}: {cause}")
