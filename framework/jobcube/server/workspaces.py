"""Looking into runs' workspaces. On a cluster that takes a helper pod, which serves a burst of requests."""

import asyncio
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from jobcube.backends import open_backend
from jobcube.backends.base import Backend
from jobcube.engine.upkeep import inside_workspace, place_of
from jobcube.errors import InvalidInput
from jobcube.server.carrier import Carrier
from jobcube.store.records import RunRecord
from jobcube.workload import FileEntry

LINGER_SECONDS = 15


class Workspaces:
    """Use it from one loop."""

    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._open: dict[str, Backend] = {}
        self._users: Counter[str] = Counter()
        self._timers: dict[str, asyncio.Task[None]] = {}

    async def list(self, run: RunRecord, path: str) -> list[FileEntry]:
        async with self._backend(run) as backend:
            entries = await backend.files.list_files(inside_workspace(run, path), run.spec.helper_image)
        return sorted(entries, key=lambda entry: (entry.kind != "folder", entry.name))

    async def fetch(self, run: RunRecord, path: str, target: Path) -> Path:
        """Copy a path to the same path under `target`. The state's disk is never filled for it."""
        inside = inside_workspace(run, path)
        reserve = shutil.disk_usage(target).free * 0.6  # Unpacking takes as much again.
        async with self._backend(run) as backend:
            copying = asyncio.create_task(backend.files.download(inside, target, run.spec.helper_image))
            try:
                while not (await asyncio.wait([copying], timeout=0.1))[0]:
                    if shutil.disk_usage(target).free < reserve:
                        raise InvalidInput(
                            f"{inside} is too large to pass through the server; ask for a part"
                        )
                copying.result()
            finally:
                copying.cancel()
                await asyncio.wait([copying])
        return target / inside

    async def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        await asyncio.gather(*(backend.close() for backend in self._open.values()))

    @asynccontextmanager
    async def _backend(self, run: RunRecord) -> AsyncIterator[Backend]:
        if timer := self._timers.pop(run.id, None):
            timer.cancel()
        if run.id not in self._open:
            self._open[run.id] = open_backend(*place_of(self._carrier.store(), run, self._carrier.config))
        self._users[run.id] += 1
        try:
            yield self._open[run.id]
        finally:
            self._users[run.id] -= 1
            if not self._users[run.id]:
                self._timers[run.id] = asyncio.create_task(self._close_later(run.id))

    async def _close_later(self, run: str) -> None:
        await asyncio.sleep(LINGER_SECONDS)
        del self._timers[run], self._users[run]
        await self._open.pop(run).close()
