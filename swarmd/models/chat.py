"""Turn a prompt, an input and an answer into token ids, for inference and training alike.

The model's template is rendered around placeholders. Control tokens are looked for only in what
the template itself wrote, so a user's `<|im_end|>` stays ordinary text.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache, lru_cache, partial
from itertools import takewhile
from typing import NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from swarmd.models.answers import Overlong, conversation, merge_turns
from swarmd.models.engine import Model
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Turn

MAX_TASK_TOKENS = 8192

# Text averages about four. Past this, a task is refused without the cost of tokenising it.
_MAX_CHARS_PER_TOKEN = 32
_PLACEHOLDER = re.compile("\ue000([0-9]+)\ue000")
_BASE_MODEL_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}\n"
    "{% if message.role == 'system' %}\n\n{% endif %}{% endfor %}"
)
# Some templates print today's date, which would change an agent's fitness from day to day.
_FIXED_DATE = date(2025, 1, 1)


class Chat:
    def __init__(self, model: Model, prompt: str) -> None:
        self._model, self._prompt = model, prompt
        self.limit = min(model.context_tokens, MAX_TASK_TOKENS)
        self._skeleton = cache(partial(_skeleton, model))
        self._pieces = cache(self._split_at_controls)
        self._tokenise = lru_cache(16)(model.tokenise)
        asking = _stand_ins(conversation(prompt, (), "?"))
        lead = self._pieces(self._skeleton(asking))[-1]
        self._answer_lead = _PLACEHOLDER.split(lead)[-1] if isinstance(lead, str) else ""
        self._end = self._find_end(asking)

    def question(self, text: str, answer_tokens: int, history: Sequence[Turn] = ()) -> list[int]:
        """Everything up to where the answer starts, checked to leave room for the answer."""
        turns = conversation(self._prompt, history, text)
        if (chars := sum(len(t.content) for t in turns)) > self.limit * _MAX_CHARS_PER_TOKEN:
            raise self._overlong(text, f"{chars} characters")
        texts = [turn.content.strip() for turn in turns]
        tokens = []
        for piece in self._pieces(self._skeleton(_stand_ins(turns))):
            if isinstance(piece, int):
                tokens.append(piece)
            else:
                tokens += self._tokenise(_PLACEHOLDER.sub(lambda m: texts[int(m[1])], piece))
        if self._model.adds_bos and tokens[:1] != [self._model.bos]:
            tokens.insert(0, self._model.bos)
        if len(tokens) + answer_tokens > self.limit:
            raise self._overlong(text, f"{len(tokens) + answer_tokens} tokens")
        return tokens

    def answer(self, text: str) -> list[int]:
        """The tokens that the model would write for `text`, and the one that ends its turn."""
        if len(text) > self.limit * _MAX_CHARS_PER_TOKEN:
            raise self._overlong(text, f"over {len(text)} characters")
        # Tokenised alone, an answer would gain a leading space under SentencePiece.
        lead = self._model.tokenise(self._answer_lead)
        joined = self._model.tokenise(self._answer_lead + text)
        tokens = joined[len(lead) :] if joined[: len(lead)] == lead else self._model.tokenise(text)
        return [*tokens, self._end]

    def _overlong(self, text: str, size: str) -> Overlong:
        return Overlong(
            f"the text that starts {text[:40]!r} does not fit: it takes {size} with the prompt and "
            f"the answer, and the limit on this model is {self.limit} tokens; shorten it or the "
            "prompt"
        )

    def _find_end(self, asking: tuple[Turn, ...]) -> int:
        answered = self._skeleton(_stand_ins([*asking, Turn("assistant", "!")]))
        tokens = self._model.tokenise(_PLACEHOLDER.split(answered)[-1], controls=True)
        return next(filter(self._model.ends_answer, tokens), self._model.eos)

    def _split_at_controls(self, skeleton: str) -> list[int | str]:
        model = self._model
        pieces: list[int | str] = []
        rest = skeleton
        for token in filter(model.is_control, model.tokenise(skeleton, controls=True)):
            before, _, rest = rest.partition(model.text([token], controls=True))
            left, right = model.strips(token)
            pieces += [before.rstrip() if left else before, token]
            rest = rest.lstrip() if right else rest
        return [*pieces, rest]


def shared_length(questions: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all questions share, leaving each at least one of its own."""
    columns = zip(*(question[:-1] for question in questions), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def _stand_ins(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """Each text's outer white space stays visible, since templates differ in trimming it."""
    return tuple(
        Turn(turn.role, turn.content.replace(core, f"\ue000{index}\ue000", 1))
        if (core := turn.content.strip())
        else turn
        for index, turn in enumerate(turns)
    )


def _skeleton(model: Model, turns: tuple[Turn, ...]) -> str:
    wanted = {number for turn in turns for number in _PLACEHOLDER.findall(turn.content)}
    with suppress(ModelError):
        if wanted == set(_PLACEHOLDER.findall(skeleton := _render(model, turns))):
            return skeleton
    # Some templates refuse or ignore a system message.
    as_user = (Turn("user", turn.content) if turn.role == "system" else turn for turn in turns)
    skeleton = _render(model, merge_turns(as_user))
    if wanted != set(_PLACEHOLDER.findall(skeleton)):
        raise ModelError("the model's chat template drops a message; use another model")
    return skeleton


@lru_cache(4)
def _compiled(source: str) -> Template:
    # The template comes with the model file, so it is someone else's code.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers' `generation` blocks only mark spans and print nothing themselves.
    return sandbox.from_string(re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source))


def _render(model: Model, turns: Sequence[Turn]) -> str:
    try:
        return _compiled(model.chat_template or _BASE_MODEL_TEMPLATE).render(
            messages=[{"role": turn.role, "content": turn.content} for turn in turns],
            add_generation_prompt=turns[-1].role == "user",
            enable_thinking=False,
            bos_token=model.text([model.bos], controls=True) if model.bos >= 0 else "",
            eos_token=model.text([model.eos], controls=True) if model.eos >= 0 else "",
            raise_exception=_refuse,
            strftime_now=_FIXED_DATE.strftime,
        )
    except Exception as error:
        raise ModelError(f"the model's chat template fails ({error}); use another model") from None


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
