"""Converted models, and networks rebuilt from them, against transformers on the original files."""

import pytest
from tiny_models import CORPUS, last_logits, make_tokenizer, rebuild

from swarmd.schema.errors import ModelError

pytestmark = pytest.mark.models

TEXTS = [*CORPUS, "It'S 1234567 o'clock!!\n\n\tthe  end ", "naïve 日本語 🙂", "a->b(c_d, 3.14);"]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float16", "tie_word_embeddings": True},
        {"dtype": "bfloat16", "shard": "100KB"},
        {"head_dim": 32, "attention_bias": True, "mlp_bias": True},
        {"rope_parameters": LLAMA3_ROPE},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
        {"family": "qwen2", "tie_word_embeddings": True, "sliding_window": 16},
        {"family": "qwen3", "head_dim": 32, "dtype": "bfloat16"},
    ],
    ids=["tied", "sharded-bf16", "biases", "llama3-rope", "linear-rope", "qwen2", "qwen3"],
)
def test_logits_survive_conversion_both_ways(converted, options):
    original, model, path = converted(**options)
    tokens = list(range(5, 105))
    expected = last_logits(original, tokens)
    assert model.next_logits(tokens) == pytest.approx(expected, abs=0.05)
    assert last_logits(rebuild(path)[0], tokens) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("style", ["gpt2", "llama3", "qwen", "sentencepiece"])
def test_text_gets_the_original_tokens(converted, style):
    _, model, _ = converted(style=style)
    original = make_tokenizer(style)
    assert [model.tokenise(text) for text in TEXTS] == [original.encode(t).ids for t in TEXTS]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"style": "unusual"}, "tokenizer splits text"),
        ({"hidden_act": "gelu"}, "gelu activations"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}, "yarn"),
        ({"family": "qwen2", "rope_parameters": LLAMA3_ROPE}, "llama3 rotary"),
    ],
)
def test_what_would_convert_wrongly_is_refused(converted, options, cause):
    with pytest.raises(ModelError, match=cause):
        converted(**options)


def test_a_real_chat_gets_the_tokens_that_transformers_gives(small_model, small_weights):
    from transformers import AutoTokenizer

    from swarmd.models.chat import Chat
    from swarmd.models.engine import Model

    reference = AutoTokenizer.from_pretrained(small_weights)
    model = Model(small_model.path)
    chat = Chat(model, "Be brief.")
    for text in TEXTS:
        turns = [("system", "Be brief."), ("user", text), ("assistant", "No, 42.")]
        messages = [{"role": role, "content": content} for role, content in turns]
        *expected, _newline = reference.apply_chat_template(messages)["input_ids"]
        assert chat.question(text, 0) + chat.answer("No, 42.") == expected
    model.close()
