"""Which optional libraries are installed, and how to get the rest."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from swarmd.schema.errors import MissingExtra

Extra = Literal["inference", "training"]
AnyExtra = Extra | Literal["cluster", "prediction"]

_INFERENCE = ("llama_cpp", "gguf", "huggingface_hub", "numpy")
_MODULES = {
    "inference": _INFERENCE,
    "training": (*_INFERENCE, "torch", "transformers", "peft"),
    "cluster": ("ray",),
    "prediction": ("sklearn",),
}


def installed(extra: AnyExtra) -> bool:
    return all(find_spec(module) for module in _MODULES[extra])


def require(extra: AnyExtra) -> None:
    if not installed(extra):
        raise MissingExtra(
            f"this needs swarmd's {extra} extra, which is not installed; "
            f"get it with: {shlex.join(_install_command(extra))}"
        )


def _install_command(extra: AnyExtra) -> list[str]:
    launcher = Path(sys.prefix).with_name("launch.sh")
    in_checkout = Path(__file__).resolve().parents[2] == launcher.parent.resolve()
    if launcher.is_file() and in_checkout and extra != "cluster":
        return [str(launcher), "install"]
    from importlib import metadata  # Slow to import, and needed only here.

    # The libraries are named one by one: on a package index, "swarmd" is not this project.
    declared = (line.partition(";") for line in metadata.requires("swarmd") or [])
    libraries = [library.strip() for library, _, marker in declared if extra in marker]
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", *libraries]
    return ["uv", "pip", "install", "--python", sys.executable, *libraries]
