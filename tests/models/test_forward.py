"""The packed, fused pass against transformers and PEFT on one example at a time."""

import random

import pytest
from tiny_models import FAMILIES, random_adapter, rebuild

pytestmark = pytest.mark.models


def draw_examples(seed, rivals):
    from swarmd.models.packing import Example

    chance = random.Random(seed)

    def tokens(least, most):
        return chance.sample(range(384), chance.randint(least, most))

    prefix, examples = tokens(0, 20), []
    for _ in range(1 + seed % 4):
        answer = tokens(1, 4)
        others = [sorted({token, *tokens(0, 3)}) for token in answer] if rivals else None
        examples.append(Example(prefix + tokens(1, 12), answer, others))
    return examples


def plain_loss(network, examples):
    import torch

    total = 0
    for question, answer, rivals in examples:
        rows = network(torch.tensor([question + answer])).logits[0, len(question) - 1 : -1].float()
        for at, (row, token) in enumerate(zip(rows, answer, strict=True)):
            total = total + (row[rivals[at]] if rivals else row).logsumexp(0) - row[token]
    return total


def assert_agreement(path, seeds, tolerance, dtype="float32", method="lora"):
    import torch

    from swarmd.models.forward import Forward
    from swarmd.models.packing import pack

    network, layout = rebuild(path, dtype, method)
    parameters = random_adapter(network, layout, spread=0.1).parameters()
    assert {weight.dtype for weight in parameters} == {torch.float32}
    cases = [draw_examples(seed, rivals=seed % 3 == 2) for seed in seeds]

    def results(loss):
        return loss.item(), torch.autograd.grad(loss, parameters)

    expected = [results(plain_loss(network.train(), examples)) for examples in cases]
    forward = Forward(network)
    for examples, (plain, plain_gradients) in zip(cases, expected, strict=True):
        loss, gradients = results(forward.summed_loss(pack(examples)))
        assert loss == pytest.approx(plain, rel=tolerance)
        for ours, theirs in zip(gradients, plain_gradients, strict=True):
            assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["lora", "qlora"])
def test_losses_and_gradients_are_pefts(families, family, method):
    assert_agreement(families[family][2].path, range(6), 1e-4, method=method)


def test_bf16_differs_only_by_rounding(families):
    assert_agreement(families["qwen3"][2].path, range(4), 0.1, dtype="bfloat16")


def test_what_long_packs_do_differently_changes_nothing(converted, monkeypatch):
    monkeypatch.setattr("swarmd.models.operations.MOST_PLAIN_KEYS", 0)
    monkeypatch.setattr("swarmd.models.packing._MOST_KEPT_TOKENS", 0)
    monkeypatch.setattr("swarmd.models.forward.LOGIT_ROWS", 2)
    _, _, path = converted(family="llama", attention_bias=True, mlp_bias=True)
    assert_agreement(path, range(4), 1e-4)


def test_qlora_never_holds_two_projections_unquantised(families, monkeypatch):
    import weakref

    from swarmd.models import network as module

    read, alive, most = module._read, weakref.WeakSet(), []

    def watched(blueprint, name, device):
        weight = read(blueprint, name, device)
        if name in blueprint.projections:
            most.append(len(alive))
            alive.add(weight.untyped_storage())
        return weight

    monkeypatch.setattr(module, "_read", watched)
    network, _ = rebuild(families["llama"][2].path, method="qlora")
    assert len(most) == 14 and max(most) <= 1
    assert network.model.layers[0].mlp.up_proj.weight.nbytes == 128 * 64 // 2
