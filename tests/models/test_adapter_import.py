import json
from hashlib import sha256
from pathlib import Path

import pytest
from support import cli, cli_json, git
from tiny_models import FAMILIES, last_logits, quiet, rebuild, save_model, save_peft, write_adapter

from swarmd import SwarmConsensus
from swarmd.client import config_edits
from swarmd.client.adapter_blobs import store_adapter
from swarmd.models.jobs import AdapterJob
from swarmd.schema.errors import ModelError
from swarmd.schema.suite import Scoring, Task

pytestmark = pytest.mark.models

TOKENS = list(range(5, 60))
PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\..*": 6},
    "alpha_pattern": {"^model.layers.0.self_attn.k_proj": 24, "proj": 100, "up_proj": 1},
}


@pytest.fixture
def take(families, tmp_path):
    from swarmd.models.adapter_import import import_adapter

    def run(source, family="llama"):
        _, model, stored = families[family]
        job = AdapterJob(stored, str(source), str(tmp_path / "taken.gguf"))
        return import_adapter(model, job, quiet), job.output_path

    return run


@pytest.fixture
def refusal(take, tmp_path):
    def run(source):
        with pytest.raises(ModelError) as refused:
            take(source)
        assert not list(tmp_path.glob("taken*"))
        return str(refused.value)

    return run


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, PATTERNS) for family in FAMILIES),
        ("llama", {"dtype": "bfloat16", "target_modules": ["q_proj", "v_proj"]}),
        ("llama", {"dtype": "float16", "use_rslora": True, "task_type": "CAUSAL_LM"}),
        ("qwen3", {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [0]}),
    ],
)
def test_a_peft_folder_serves_and_trains_on_with_pefts_logits(
    families, take, tmp_path, family, settings
):
    from swarmd.models.adapter_file import read_adapter
    from swarmd.models.adapters import Adapter
    from swarmd.models.gguf_file import GgufFile

    original, model, stored = families[family]
    expected = last_logits(save_peft(original, tmp_path / "peft", **settings), TOKENS)
    assert abs(expected - last_logits(original, TOKENS)).max() > 0.2
    facts, path = take(tmp_path / "peft", family)
    assert facts.rank == (6 if settings is PATTERNS else 4)
    assert model.next_logits(TOKENS, path) == pytest.approx(expected, abs=0.02)

    network, layout = rebuild(stored.path)
    Adapter(network, layout, 4, 16, read_adapter(path, GgufFile(stored.path)))
    assert last_logits(network, TOKENS) == pytest.approx(expected, abs=0.01)


def test_a_gguf_is_taken_as_it_is_and_its_alpha_counts(families, take, tmp_path):
    import struct

    from swarmd.models.adapter_file import read_adapter
    from swarmd.models.adapters import Adapter
    from swarmd.models.gguf_file import GgufFile

    _, model, stored = families["llama"]
    source, key = tmp_path / "own.gguf", b"adapter.lora.alpha\6\0\0\0"
    write_adapter(stored.path, source)
    unscaled = model.next_logits(TOKENS, str(source))
    source.write_bytes(source.read_bytes().replace(key + bytes(4), key + struct.pack("<f", 32)))
    facts, path = take(source)
    assert Path(path).read_bytes() == source.read_bytes() and (facts.rank, facts.tensors) == (8, 28)
    network, layout = rebuild(stored.path)
    Adapter(network, layout, 8, 16, read_adapter(path, GgufFile(stored.path)))
    assert last_logits(network, TOKENS) == pytest.approx(model.next_logits(TOKENS, path), abs=0.02)
    assert abs(last_logits(network, TOKENS) - unscaled).max() > 0.2


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_dora": True}, "is DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens.lora_embedding_A"),
        ({"bias": "all"}, "trained biases"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights=pissa"),
        ({"spread": float("nan")}, "NaN or infinity in blk.0."),
        ({"spread": 0}, "changes no logits"),
    ],
)
def test_what_is_not_plain_lora_is_named(families, refusal, tmp_path, settings, named):
    save_peft(families["llama"][0], tmp_path / "peft", **settings)
    assert named in refusal(tmp_path / "peft")


@pytest.mark.parametrize(
    ("other", "in_peft", "in_gguf"),
    [
        ({"family": "qwen2"}, "for Qwen2ForCausalLM", "for the qwen2 architecture"),
        ({"num_hidden_layers": 3}, "layer count is 3, and the model's is 2", "with its 2 layers"),
        ({"num_hidden_layers": 1}, "layer count is 1, and the model's is 2", None),
        ({"intermediate_size": 96}, "is 64 x 128 in the model, but 64 x 96", "but 96 x 64"),
    ],
)
def test_a_mismatch_with_the_model_is_named(converted, refusal, tmp_path, other, in_peft, in_gguf):
    network, _, path = converted(**other)
    save_peft(network, tmp_path / "peft", target_modules=["q_proj", "down_proj"])
    assert in_peft in refusal(tmp_path / "peft")
    if in_gguf:
        write_adapter(path, tmp_path / "own.gguf")
        assert in_gguf in refusal(tmp_path / "own.gguf")


def test_a_wrong_or_damaged_file_is_explained(families, take, refusal, tmp_path, monkeypatch):
    original, _, stored = families["llama"]
    folder, single = tmp_path / "peft", tmp_path / "own.gguf"
    assert "no adapter_config.json" in refusal(tmp_path)
    assert "not a LoRA adapter" in refusal(stored.path)
    write_adapter(stored.path, single)
    whole = single.read_bytes()
    for length in (0, 3, 30, 200, len(whole) // 2, len(whole) - 40):
        single.write_bytes(whole[:length])
        assert "corrupt, cut short" in refusal(single)

    save_peft(original, folder)
    config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    settings = json.loads(config.read_text())
    config.write_text(json.dumps(settings | {"r": 8}))
    assert "has rank 4, but adapter_config.json says 8" in refusal(folder)
    config.write_text(json.dumps(settings, indent=1), "utf-8-sig", newline="\r\n")
    with monkeypatch.context() as patch:
        patch.setattr("swarmd.schema.limits.MAX_ADAPTER_BYTES", 1000)
        assert "the limit is 1000" in refusal(folder)
    Path(take(weights)[1]).unlink()
    weights.write_bytes(weights.read_bytes()[:-8])
    assert "cut short" in refusal(folder)
    weights.rename(folder / "adapter_model.bin")
    assert "adapter_model.bin is a pickle" in refusal(folder)


def test_members_attach_and_detach_their_own_adapter(swarm, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMD_MODELS", str(Path(tiny_model.path).parent))
    tasks = [Task(f"{number}", "yes" if number % 2 else "no") for number in range(60)]
    swarm.land("suite", config_edits.add_suite("odd", tasks, Scoring("choice")))
    agent = {"swarm": "s", "suite": "odd", "prompt": "", "model": "acme/tiny"}
    swarm.land("agent", config_edits.set_agent("x", agent | {"model_sha256": tiny_model.sha256}))
    clone = swarm.clone("b")
    save_peft(save_model(tmp_path / "other"), clone / "peft")

    def merge(*command):
        proposal = swarm.client.show(cli_json(clone, "adapter", *command)["name"])
        swarm.vote(proposal, proposal.waiting_for)
        swarm.advance()
        return swarm.client.agent("x").adapter

    checked = cli_json(clone, "adapter", "validate", "x", "peft")
    assert f"trained on {tmp_path}/other, and x runs acme/tiny" in checked["warnings"][0]
    ref = f"refs/swarm/adapters/{checked['sha256']}"
    assert swarm.ref(ref) is None
    assert merge("attach", "x", "peft") == checked["sha256"] and swarm.ref(ref)
    assert merge("detach", "x") is None
    assert "x has no adapter" in cli(clone, "adapter", "detach", "x", status=1).stderr


def test_an_adapter_is_stored_once_by_either_transport(swarm, monkeypatch):
    monkeypatch.setattr("swarmd.client.connection.os.geteuid", lambda: -1)  # So it pushes by Git.
    with SwarmConsensus(swarm.clone("a")) as remote:
        for content, first, second in [
            (b"GGUF 1", remote, swarm.client),
            (b"GGUF 2", swarm.client, remote),
        ]:
            digests = {store_adapter(c.connection, content) for c in (first, first, second)}
            assert digests == {sha256(content).hexdigest()}
            stored = git(swarm.hub, "cat-file", "blob", f"refs/swarm/adapters/{digests.pop()}")
            assert stored == content.decode()
