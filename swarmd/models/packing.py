"""Run several examples as one sequence: their shared prefix once, each example behind it.

Every example sees the prefix and itself, at the positions it would have alone, so the result is
that of a padded batch without the padding or the repeated prompt.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy
from transformers import LlamaForCausalLM

from swarmd.models.chat import shared_length

_PREFIX = -1


class Example(NamedTuple):
    question: list[int]
    answer: list[int]
    rivals: list[list[int]] | None = None
    """For each answer token, the only tokens that may be written there."""


def answer_logits(network: LlamaForCausalLM, examples: list[Example]) -> torch.Tensor:
    """One row for each answer token, in order. No other token reaches the output layer."""
    shared = shared_length([example.question for example in examples])
    tokens = examples[0].question[:shared]
    positions, owners = list(range(shared)), [_PREFIX] * shared
    predicting: list[int] = []
    for index, (question, answer, _) in enumerate(examples):
        own = question[shared:] + answer[:-1]
        tokens += own
        positions += range(shared, shared + len(own))
        owners += [index] * len(own)
        predicting += range(len(tokens) - len(answer), len(tokens))
    owner = torch.tensor(owners)
    visible = ((owner[:, None] == owner) | (owner == _PREFIX)).tril()
    hidden = network.model(
        input_ids=torch.tensor([tokens]),
        position_ids=torch.tensor([positions]),
        attention_mask=visible[None, None],
    ).last_hidden_state
    logits: torch.Tensor = network.lm_head(hidden[0, predicting])
    return logits.float()


def summed_loss(network: LlamaForCausalLM, examples: list[Example]) -> torch.Tensor:
    logits = answer_logits(network, examples)
    allowed = [rivals for e in examples for rivals in e.rivals or [[]] * len(e.answer)]
    barred = torch.zeros(logits.shape, dtype=torch.bool)
    for row, rivals in zip(barred, allowed, strict=True):
        if rivals:
            row.fill_(True)[rivals] = False
    targets = torch.tensor([token for example in examples for token in example.answer])
    return cross_entropy(logits.masked_fill(barred, -torch.inf), targets, reduction="sum")
