"""A training run's state on disk, so that the same job can go on after an interruption.

The file is safetensors behind a SHA-256 of the job's identity and that content. So one comparison
rejects both another job's file and a damaged one, and nothing in it can run as code.
"""

from hashlib import sha256
from pathlib import Path

import safetensors.torch
import torch

from swarmd.ledger import disk

_SEAL_BYTES = sha256().digest_size


class Checkpoint:
    def __init__(self, path: Path, identity: bytes) -> None:
        self._path, self._identity = path, sha256(identity).digest()

    def save(self, optimiser: torch.optim.Optimizer, losses: list[float]) -> None:
        tensors = {"losses": torch.tensor(losses, dtype=torch.float64, device="cpu")}
        for index, weight in enumerate(optimiser.param_groups[0]["params"]):
            for key, tensor in {"weight": weight.data, **optimiser.state[weight]}.items():
                tensors[f"{index}.{key}"] = tensor
        content = safetensors.torch.save(tensors)
        disk.make_folders(self._path.parent)
        disk.replace(self._path, self._seal(content) + content)

    def restore(self, optimiser: torch.optim.Optimizer) -> list[float]:
        """Returns the loss of each step taken so far."""
        try:
            with self._path.open("rb") as file:
                seal, content = file.read(_SEAL_BYTES), file.read()
        except OSError:
            return []
        if seal != self._seal(content):
            return []
        tensors = safetensors.torch.load(content)
        losses: list[float] = tensors.pop("losses").tolist()
        saved = optimiser.state_dict()
        for name, tensor in tensors.items():
            number, key = name.split(".")
            saved["state"].setdefault(int(number), {})[key] = tensor
        for index, weight in enumerate(optimiser.param_groups[0]["params"]):
            weight.data.copy_(saved["state"][index].pop("weight"))
        optimiser.load_state_dict(saved)
        return losses

    def _seal(self, content: bytes) -> bytes:
        seal = sha256(self._identity)
        seal.update(content)
        return seal.digest()
