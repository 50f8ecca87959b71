"""Small random models and adapters, saved as transformers and PEFT save real ones."""

import copy
import json

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FAMILIES = {"llama": {}, "qwen2": {"tie_word_embeddings": True}, "qwen3": {"head_dim": 32}}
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
        "qwen": [pre_tokenizers.Split(Regex(LLAMA3_SPLIT.replace("{1,3}", "")), "isolated")],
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


def save_model(
    folder, *, family=None, style="gpt2", template=CHATML, dtype="float32", shard="1GB", **changes
):
    """Returns the network in fp32, with the values that were saved. Its norms are all ones unless
    a family is named."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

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
    config = AutoConfig.for_model(family or "llama", **settings | changes)
    network = AutoModelForCausalLM.from_config(config)
    for name, weight in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
        elif family and "norm" in name:
            torch.nn.init.normal_(weight, mean=1, std=0.3)
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    make_tokenizer(style).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def save_peft(network, folder, *, dtype="float32", spread=0.1, **settings):
    """Returns a copy of the network under a random LoRA, with the values that were saved."""
    import torch
    from peft import LoraConfig, get_peft_model

    from swarmd.models.network import import_bitsandbytes

    import_bitsandbytes()
    torch.manual_seed(0)
    defaults = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"}
    adapted = get_peft_model(copy.deepcopy(network), LoraConfig(**defaults | settings))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn_like(weight) * spread
        if "lora_" in name:
            weight.data = weight.data.to(getattr(torch, dtype))
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.float()


def rebuild(model_path, dtype="float32", method="lora"):
    """The network in a GGUF, and its layout."""
    import torch

    from swarmd.models.blueprint import Blueprint
    from swarmd.models.devices import Device
    from swarmd.models.gguf_file import GgufFile
    from swarmd.models.network import load_network

    blueprint = Blueprint(GgufFile(model_path))
    device = Device(torch.device("cpu"), getattr(torch, dtype))
    return load_network(blueprint, device, method), blueprint.layout


def random_adapter(network, layout, spread=0.02):
    import torch

    from swarmd.models.adapters import Adapter

    torch.manual_seed(0)
    adapter = Adapter(network, layout, rank=8, alpha=16, earlier={})
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data = torch.randn_like(weight) * spread
    return adapter


def write_adapter(model_path, path, spread=0.02):
    """Writes a random GGUF adapter, and returns the network under it."""
    network, layout = rebuild(model_path)
    random_adapter(network, layout, spread).write(path)
    return network


def last_logits(network, tokens):
    import torch

    return network(torch.tensor([tokens])).logits[0, -1].detach().numpy()


def quiet(progress):
    pass
