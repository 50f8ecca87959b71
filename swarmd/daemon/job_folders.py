"""Each owner's folder under `jobs/`, and the locks by which processes share the jobs out."""

from pathlib import Path
from typing import TextIO

from swarmd.ledger.locks import is_held, try_lock

RUN_FILE = "run.json"
_CLAIM = "claim.lock"


def of(folder: Path, owner: str) -> Path:
    return folder / "jobs" / owner


def owners(folder: Path, having: str) -> list[str]:
    """Those whose folder holds something that matches `having`."""
    return sorted({path.parent.name for path in folder.glob(f"jobs/*/{having}")})


def claim(folder: Path, owner: str) -> TextIO | None:
    """Whoever runs an owner's job holds this, so a started job with no holder is not running."""
    own = of(folder, owner)
    own.mkdir(parents=True, exist_ok=True)
    lock = try_lock(own / _CLAIM)
    if lock is not None:
        (own / RUN_FILE).unlink(missing_ok=True)  # left by a crash
    return lock


def is_claimed(folder: Path, owner: str) -> bool:
    return is_held(of(folder, owner) / _CLAIM)


def take_next_turn(folder: Path) -> TextIO | None:
    """Held by a person's job while it waits for the cores, which the daemon then leaves to it."""
    return try_lock(folder / "next-turn.lock")


def take_cores(folder: Path, *, has_turn: bool = False) -> TextIO | None:
    """One job at a time uses this machine's threads: two would each run several times slower."""
    if not has_turn and is_held(folder / "next-turn.lock"):
        return None
    return try_lock(folder / "cores.lock")
