"""Turn a prompt, an input and an answer into token ids, for inference and training alike.

The model's template is rendered around placeholders. Control tokens are looked for only in what
the template itself wrote, so a user's `<|im_end|>` stays ordinary text.
"""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from itertools import takewhile
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from swarmd.models.engine import Model
from swarmd.schema.errors import ModelError

MAX_TASK_TOKENS = 8192

_PROMPT, _INPUT, _ANSWER = "\ue000prompt\ue000", "\ue000input\ue000", "\ue000answer\ue000"
_PLACEHOLDER = re.compile(f"{_PROMPT}|{_INPUT}")
_BASE_MODEL_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}\n"
    "{% if message.role == 'system' %}\n\n{% endif %}{% endfor %}"
)
# Some templates print today's date, which would change an agent's fitness from day to day.
_FIXED_DATE = date(2025, 1, 1)


class Chat:
    def __init__(self, model: Model, prompt: str) -> None:
        self._model, self._prompt = model, prompt
        self._render = cache(self._render_uncached)
        self._pieces = cache(self._split_at_controls)
        skeleton = self._render(_INPUT)
        if _INPUT not in skeleton:
            raise ModelError(
                "the model's chat template drops the user's message; use another model"
            )
        lead = self._pieces(skeleton)[-1]
        self._answer_lead = lead.rpartition(_INPUT)[2] if isinstance(lead, str) else ""
        self._end = self._find_end()

    def question(self, text: str, answer_tokens: int) -> list[int]:
        """Everything up to where the answer starts, checked to leave room for the answer."""
        texts = {_PROMPT: self._prompt.strip(), _INPUT: text.strip()}
        tokens = []
        for piece in self._pieces(self._render(_stand_in(text, _INPUT))):
            if isinstance(piece, int):
                tokens.append(piece)
            else:
                tokens += self._model.tokenise(_PLACEHOLDER.sub(lambda m: texts[m[0]], piece))
        if self._model.adds_bos and tokens[:1] != [self._model.bos]:
            tokens.insert(0, self._model.bos)
        limit = min(self._model.context_tokens, MAX_TASK_TOKENS)
        if len(tokens) + answer_tokens > limit:
            raise ModelError(
                f"the task that starts {text[:40]!r} takes {len(tokens) + answer_tokens} tokens "
                f"with the prompt and the answer, and the limit on this model is {limit}; "
                "shorten the task or the prompt"
            )
        return tokens

    def answer(self, text: str) -> list[int]:
        """The tokens that the model would write for `text`, and the one that ends its turn."""
        # Tokenised alone, an answer would gain a leading space under SentencePiece.
        lead = self._model.tokenise(self._answer_lead)
        joined = self._model.tokenise(self._answer_lead + text)
        tokens = joined[len(lead) :] if joined[: len(lead)] == lead else self._model.tokenise(text)
        return [*tokens, self._end]

    def _find_end(self) -> int:
        after_answer = self._render(_INPUT, answered=True).partition(_ANSWER)[2]
        tokens = self._model.tokenise(after_answer, controls=True)
        return next(filter(self._model.ends_answer, tokens), self._model.eos)

    def _render_uncached(self, user: str, answered: bool = False) -> str:
        reply = [("assistant", _ANSWER)] if answered else []
        if not self._prompt.strip():
            return _render(self._model, [("user", user), *reply])
        system = _stand_in(self._prompt, _PROMPT)
        try:
            skeleton = _render(self._model, [("system", system), ("user", user), *reply])
            if _PROMPT in skeleton:
                return skeleton
        except ModelError:
            pass
        # Some templates refuse or ignore a system message.
        return _render(self._model, [("user", f"{system}\n\n{user}"), *reply])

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


def _stand_in(text: str, placeholder: str) -> str:
    """The text's outer white space stays visible, since templates differ in trimming it."""
    core = text.strip()
    return text.replace(core, placeholder, 1) if core else text


def _render(model: Model, messages: list[tuple[str, str]]) -> str:
    # The template comes with the model file, so it is someone else's code.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    source = model.chat_template or _BASE_MODEL_TEMPLATE
    # transformers' `generation` blocks only mark spans and print nothing themselves.
    source = re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source)
    try:
        return sandbox.from_string(source).render(
            messages=[{"role": role, "content": content} for role, content in messages],
            add_generation_prompt=messages[-1][0] == "user",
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
