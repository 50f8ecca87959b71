"""Where training runs, in what precision, and how much memory is free there."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from swarmd.schema.errors import ModelError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the controller, its limit, its use, and the reclaimable part of that use.
_ACCOUNTS = (
    ("", "memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", r"^total_\w*active_file (\d+)"),
)


class Device(NamedTuple):
    place: torch.device
    dtype: torch.dtype

    def free_bytes(self) -> int:
        if self.place.type == "cuda":
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info(self.place)[0]
        return min([psutil.virtual_memory().available, *_cgroup_room()])


def choose_device() -> Device:
    """Without instructions for it, bf16 is emulated and far slower than fp32."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    wanted = os.environ.get("SWARMD_DEVICE", "").strip().lower() or ("cuda" if gpus else "cpu")
    if wanted == "cpu":
        features = torch.cpu.get_capabilities()
        place, native = torch.device("cpu"), features.get("avx512_bf16") or features.get("amx_bf16")
    elif named := re.fullmatch(r"cuda(?::(\d+))?", wanted):
        if (index := int(named[1] or 0)) >= gpus:
            raise ModelError(
                f"SWARMD_DEVICE is {wanted}, but torch {torch.__version__} sees {gpus} GPUs; "
                "unset it, or install a CUDA build of torch and its driver"
            )
        place, native = torch.device("cuda", index), torch.cuda.get_device_capability(index)[0] >= 8
    else:
        raise ModelError(f"SWARMD_DEVICE is {wanted!r}; set it to cpu, cuda or cuda:N, or unset it")
    return Device(place, torch.bfloat16 if native else torch.float32)


def _cgroup_room() -> Iterator[int]:
    """What each control group around this process has left. A container sees the host's total."""
    listed = _OWN_CGROUPS.read_text() if _OWN_CGROUPS.exists() else ""
    for controller, limit, used, cached in _ACCOUNTS:
        for own in map(Path, re.findall(rf"^\d+:{controller}:/(.*)", listed, re.M)):
            for group in (_CGROUPS / controller / path for path in (own, *own.parents)):
                with suppress(OSError, ValueError):  # No such group here, or a limit of "max".
                    room = int((group / limit).read_text()) - int((group / used).read_text())
                    stats = (group / "memory.stat").read_text()
                    yield room + sum(map(int, re.findall(cached, stats, re.M)))
