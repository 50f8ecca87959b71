"""Noticing that a hub has changed, once for all who follow it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path

from swarmd.daemon import activity
from swarmd.ledger import refs
from swarmd.ledger.hub import Hub
from swarmd.schema.errors import SwarmError

_LOOK_EVERY_S = 0.05
_LOOKS_PER_JOB_LOOK = 5
_QUIET_S = 15


class Changes:
    def __init__(self, hub: Path) -> None:
        self._hub, self._announced = Hub(hub), 0
        self._followers: set[asyncio.Event] = set()
        self._looking: asyncio.Task[None] | None = None

    def announce(self) -> None:
        """From any thread, of a change that the hub's files do not show."""
        self._announced += 1

    async def follow(self) -> AsyncGenerator[bool, None]:
        """True at once and after changes, however many; False after a long quiet."""
        changed = asyncio.Event()
        changed.set()
        self._followers.add(changed)
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _QUIET_S)
                news = changed.is_set()
                changed.clear()
                yield news
        finally:
            self._followers.remove(changed)

    async def _look(self) -> None:
        seen, jobs, looks = None, None, 0
        while self._followers:
            with suppress(SwarmError, OSError):
                jobs = jobs if looks % _LOOKS_PER_JOB_LOOK else self._jobs()
                now = (self._hub.ref(refs.LEDGER), self._hub.ref(refs.CANDIDATE), jobs)
                if now != seen:
                    seen = now
                    for follower in self._followers:
                        follower.set()
            looks += 1
            await asyncio.sleep(_LOOK_EVERY_S)

    def _jobs(self) -> object:
        folder = self._hub.folder
        return self._announced, activity.read_runs(folder), activity.read_troubles(folder)
