"""A local run's workspace, and the cache beside it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from jobcube.backends.base import RunInfo
from jobcube.backends.local import files
from jobcube.folders import RunFolder, cache_folder
from jobcube.workload import FileEntry


class Workspace:
    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._root = RunFolder(run.home, run.id).workspace

    async def seed(self, image: str | None) -> None:
        await self.fill(self._root)

    async def save_cache(self, entry: str, paths: Sequence[str], image: str | None) -> None:
        with files.explained("save the cache entry"):
            await asyncio.to_thread(files.save, *self._cached(entry, paths))

    async def restore_cache(self, entry: str, paths: Sequence[str], image: str | None) -> bool:
        with files.explained("restore the cache entry"):
            return await asyncio.to_thread(files.restore, *self._cached(entry, paths))

    async def drop_cache(self, entries: Sequence[str], image: str | None) -> None:
        with files.explained("delete a cache entry"):
            for entry in entries:
                await asyncio.to_thread(files.drop, cache_folder(self._run.home) / entry)

    async def download(self, path: str, target: Path, image: str | None) -> None:
        with files.explained(f"download {path}"):
            await asyncio.to_thread(files.download, self._root, path, target)

    async def list_files(self, path: str, image: str | None) -> list[FileEntry]:
        with files.explained(f"list {path}"):
            return await asyncio.to_thread(files.listing, self._root, path)

    async def delete(self, image: str | None) -> None:
        await self.remove(self._root)

    async def fill(self, workspace: Path) -> None:
        with files.explained("copy the run's files into its workspace"):
            workspace.mkdir(parents=True, exist_ok=True)
            if self._run.files and any(self._run.files.iterdir()):
                await asyncio.to_thread(files.copy, self._run.files, workspace, self._run.files)

    async def remove(self, workspace: Path) -> None:
        with files.explained("delete the workspace"):
            await asyncio.to_thread(files.remove, workspace)

    def _cached(self, entry: str, paths: Sequence[str]) -> tuple[Path, Sequence[str], Path]:
        shared = () if self._run.private_workspaces else paths  # No other step could read a private file.
        return self._root, shared, cache_folder(self._run.home) / entry
