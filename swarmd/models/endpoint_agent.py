"""An agent on an endpoint: its answers, and how sure it was of them."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from swarmd.models import grading
from swarmd.models.answers import Answer, conversation
from swarmd.models.endpoint_client import TOP_LOGPROBS, Client, Token
from swarmd.models.jobs import Decision, Endpoint, Subject
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Task, Turn

_JSON_TOKENS = 64
_REASON_TOKENS = 128
_BEFORE_CHOICE = re.compile(r'"choice"\s*:\s*"')


class EndpointAgent:
    tasks_at_once = 8

    def __init__(self, endpoint: Endpoint, subject: Subject) -> None:
        self._endpoint, self._subject, self._client = endpoint, subject, Client(endpoint)

    @property
    def engine(self) -> str:
        fixed = "temperature" in self._client.refused
        return f"OpenAI-compatible endpoint, {'its own temperature' if fixed else 'temperature 0'}"

    def stop(self) -> None:
        self._client.stopped.set()

    def answer(self, task: Task) -> Answer:
        subject = self._subject
        turns = conversation(subject.prompt, task.history, task.input)
        if subject.scoring.scorer == "choice":
            return self._choose(turns)
        room = grading.answer_tokens(subject.scoring, task, _most_tokens)
        text, finished, tokens = self._client.complete(turns, room)
        entropies = [_token_entropy(token.top_logprobs) for token in tokens if token.top_logprobs]
        return Answer(text, finished, fmean(entropies) if entropies else None)

    def decide(self, text: str) -> Decision:
        """The reason takes a second request, so that the first is just what an evaluation sends."""
        turns = conversation(self._subject.prompt, (), text)
        choice = self._choose(turns)
        if not choice.finished:
            raise ModelError(
                f"{self._endpoint.model} did not answer with one of the choices; use a model and "
                "a server that take a JSON schema as `response_format`"
            )
        turns += [Turn("assistant", choice.text), Turn("user", "Say why, in one sentence.")]
        reason = ""
        with suppress(ModelError):  # The choice stands without it.
            reason = self._client.complete(turns, _REASON_TOKENS).text
        return Decision(choice.text, choice.confidence, reason)

    def _choose(self, turns: list[Turn]) -> Answer:
        choices = self._subject.choices
        schema = {
            "type": "object",
            "properties": {"choice": {"type": "string", "enum": choices}},
            "required": ["choice"],
            "additionalProperties": False,
        }
        text, _, tokens = self._client.complete(
            turns,
            _JSON_TOKENS + max(map(_most_tokens, choices)),
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": schema},
            },
        )
        try:
            chosen = choices.index(json.loads(text)["choice"])
        except (ValueError, LookupError, TypeError, RecursionError):
            return Answer(text, finished=False)
        chances = _chances(choices, tokens)
        if chances is None:
            return Answer(choices[chosen])
        return Answer(choices[chosen], True, _entropy(chances, len(choices)), chances[chosen])


def _most_tokens(text: str) -> int:
    return len(text.encode()) + 1


def _chances(choices: list[str], tokens: list[Token]) -> list[float] | None:
    """Each choice's probability, from the likeliest tokens at each place where choices part.

    Only the path taken is seen, so choices behind one untaken token share its probability evenly.
    """
    whole = "".join(token.token for token in tokens)
    if not (openings := [*_BEFORE_CHOICE.finditer(whole)]):
        return None
    opening = whole[: openings[-1].end()]
    spelt = [opening + json.dumps(choice, ensure_ascii=False)[1:] for choice in choices]

    def behind(text: str) -> list[int]:
        return [i for i, one in enumerate(spelt) if one.startswith(text) or text.startswith(one)]

    chances, left, written = [0.0] * len(choices), 1.0, ""
    for token in tokens:
        before, written = written, written + token.token
        if len(written) <= len(opening):
            continue
        ways = {
            other.token: (_chance(other), found)
            for other in token.top_logprobs or ()
            if len(before + other.token) > len(opening) and (found := behind(before + other.token))
        }
        # Some servers list the likeliest tokens before the constraint, with no choice among them.
        if token.token not in ways or not (total := sum(chance for chance, _ in ways.values())):
            return None
        taken, remaining = ways.pop(token.token)
        for chance, found in ways.values():
            for index in found:
                chances[index] += left * chance / total / len(found)
        left *= taken / total
        if len(remaining) == 1:
            chances[remaining[0]] += left
            return chances
    return None


def _chance(token: Token) -> float:
    return 0.0 if token.logprob is None else math.exp(min(token.logprob, 0.0))


def _token_entropy(likeliest: list[Token]) -> float:
    """All the tokens that are not listed count as one."""
    chances = [*map(_chance, likeliest)]
    return _entropy([*chances, 1 - sum(chances)], TOP_LOGPROBS + 1)


def _entropy(chances: Sequence[float], outcomes: int) -> float:
    entropy = -sum(chance * math.log(chance, outcomes) for chance in chances if chance > 0)
    return min(1.0, max(0.0, entropy))
