"""Small random llama models, saved as transformers saves real ones."""

import json

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIALS = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>"]
CORPUS = [
    "the quick brown fox jumps over the lazy dog, and it's 12345 miles from home",
    "system user assistant: answer yes or no.\nDon't  guess; déjà vu costs $30 or 2024 cents",
]
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def make_tokenizer(style):
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE(byte_fallback=style == "sentencepiece"))
    if style == "sentencepiece":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        trainer = trainers.BpeTrainer(vocab_size=120, special_tokens=SPECIALS, show_progress=False)
        tokenizer.train_from_iterator(" ".join(CORPUS).split(), trainer)
        saved = json.loads(tokenizer.to_str())
        vocab = saved["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        return Tokenizer.from_str(json.dumps(saved))
    steps = {
        "gpt2": [],
        "llama3": [pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated")],
        "unusual": [pre_tokenizers.Punctuation()],
    }[style]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        special_tokens=SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def save_model(folder, *, style="gpt2", template=CHATML, dtype="float32", shard="1GB", **changes):
    """Returns the network in fp32, with the values that were saved."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    settings = {
        "vocab_size": 384,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "initializer_range": 0.1,
        "bos_token_id": 1,
        "eos_token_id": 3,
    }
    torch.manual_seed(0)
    network = LlamaForCausalLM(LlamaConfig(**settings | changes))
    for name, weight in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    make_tokenizer(style).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def quiet(progress):
    pass
