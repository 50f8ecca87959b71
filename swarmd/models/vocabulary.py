"""Describe a tokenizer.json in a GGUF's terms, or refuse one that llama.cpp would not match."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import msgspec
from gguf import TokenType

from swarmd.schema.errors import ModelError

_Step = dict[str, Any]

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its text splitters built in, and a GGUF names the one to use.
_SPLITTERS = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"),): "llama-bpe",
    (_WORDS.replace("DIGITS", r"\p{N}"),): "qwen2",
}


class _AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool = False


class _Merges(msgspec.Struct):
    vocab: dict[str, int]
    merges: list[str | tuple[str, str]]
    byte_fallback: bool = False
    unk_token: str | None = None


class TokenizerFile(msgspec.Struct):
    model: _Merges
    added_tokens: list[_AddedToken] = []
    normalizer: _Step | None = None
    pre_tokenizer: _Step | None = None


def write_vocabulary(
    writer: gguf.GGUFWriter, folder: Path, tokenizer: TokenizerFile, size: int
) -> None:
    sentencepiece = tokenizer.model.byte_fallback
    known = {index: (text, TokenType.NORMAL) for text, index in tokenizer.model.vocab.items()}
    for added in tokenizer.added_tokens:
        kind = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
        known[added.id] = (added.content, kind)
    if sentencepiece:
        for index, (text, _) in known.items():
            if re.fullmatch(r"<0x[0-9A-F]{2}>", text):
                known[index] = (text, TokenType.BYTE)
    # Embeddings are often padded past the last token.
    tokens = [known.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(size)]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])

    steps = [*_steps(tokenizer.normalizer), *_steps(tokenizer.pre_tokenizer)]
    if sentencepiece:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores(_scores(tokenizer.model, [text for text, _ in tokens]))
        writer.add_add_space_prefix(any(map(_prepends_space, steps)))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(steps))
    special = gguf.SpecialVocab(folder, load_merges=not sentencepiece, n_vocab=size)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _steps(step: _Step | None) -> Iterator[_Step]:
    if step and step.get("type") == "Sequence":
        for inner in step.get("normalizers") or step.get("pretokenizers") or []:
            yield from _steps(inner)
    elif step:
        yield step


def _scores(model: _Merges, tokens: list[str]) -> list[float]:
    """llama.cpp merges the pair whose result scores highest, so an earlier merge scores more."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(model.merges):
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), rank)
    return [-float(ranks.get(token, len(model.merges))) for token in tokens]


def _prepends_space(step: _Step) -> bool:
    if step.get("type") == "Metaspace":
        return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    return step.get("type") == "Prepend"


def _splitter(steps: list[_Step]) -> str:
    splits = []
    for step in steps:
        match step:
            case {"type": "ByteLevel", "add_prefix_space": False}:
                splits += ["words"] if step.get("use_regex", True) else []
            case {"type": "Digits", "individual_digits": True}:
                splits.append("digits")
            case {"type": "Split", "pattern": {"Regex": pattern}}:
                splits.append(pattern)
            case {"type": "NFC"}:
                pass  # It changes only text with decomposed accents.
            case _:
                splits.append("unknown")
    if tuple(splits) not in _SPLITTERS:
        raise ModelError(
            "its tokenizer splits text in a way that is not converted; pull a GGUF of it instead"
        )
    return _SPLITTERS[tuple(splits)]
