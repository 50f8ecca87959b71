"""Download from a Hugging Face repository, at one revision, with errors that say what to do."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors
from tqdm import tqdm

from swarmd.models.jobs import Progress, Report
from swarmd.models.store import file_sha256
from swarmd.schema.errors import ModelError

_REPORT_EVERY_S = 0.2


class Repository:
    def __init__(self, name: str) -> None:
        self._name, self._api = name, HfApi()
        with _explained():
            info = self._api.model_info(name, files_metadata=True, timeout=30)
        self._revision = info.sha
        self._hashes = {
            file.rfilename: file.lfs and file.lfs.sha256 for file in info.siblings or []
        }
        self.files = list(self._hashes)

    def download(self, names: list[str], folder: Path, report: Report) -> None:
        for name in names:
            if name not in self._hashes:
                offered = ", ".join(file for file in self.files if file.endswith(".gguf"))
                raise ModelError(f"{self._name} has no {name}; its GGUFs are: {offered or 'none'}")
            with _explained():
                self._api.hf_hub_download(
                    self._name,
                    name,
                    revision=self._revision,
                    local_dir=folder,
                    tqdm_class=_reporting_bar(f"downloading {name}", report),
                )
            if self._hashes[name] and file_sha256(folder / name) != self._hashes[name]:
                raise ModelError(f"{name} does not match its published SHA-256; pull it again")


def _reporting_bar(stage: str, report: Report) -> type[tqdm]:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            total, initial = options.get("total"), options.get("initial", 0)
            super().__init__(total=total, initial=initial, mininterval=_REPORT_EVERY_S, leave=False)

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            report(Progress(stage, int(self.n), int(self.total or self.n)))

        def update_transfer(self, *args: Any, **options: Any) -> None:
            """Without these two, a Xet download opens a second bar for its network bytes."""

        set_transfer_postfix_str = update_transfer

    return Bar


@contextmanager
def _explained() -> Iterator[None]:
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except errors.GatedRepoError:
        raise ModelError(
            "the repository is gated; accept its terms on huggingface.co and set HF_TOKEN"
        ) from None
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise ModelError(
                "there is no such path here, and Hugging Face has no such model that you may "
                f"read (HTTP {status}); check the spelling, or set HF_TOKEN for a private one"
            ) from None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"the download from Hugging Face failed ({cause}); check the connection and free "
            "disk space, or pull a local file"
        ) from None
