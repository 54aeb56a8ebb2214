"""A run's files on the cluster: seeding, the cache, downloads, and the records that steps leave."""

import asyncio
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from jobcube.backends.kubernetes import helper, layout
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.archives import leaves, unpack
from jobcube.backends.kubernetes.bundles import WORKSPACE_SCRIPT
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.helper import Helper
from jobcube.backends.kubernetes.logfile import LogFile
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.backends.kubernetes.remote import CommandFailed, Sink, execute
from jobcube.backends.replica import command_line
from jobcube.errors import JobcubeError, NotFound
from jobcube.folders import RunFolder
from jobcube.workload import FileEntry, Task

_THERE_IS_NONE = 3
_MAX_LISTING_BYTES = 16 * 1024**2
_KINDS: dict[str, Literal["file", "folder", "link"]] = {"8": "file", "4": "folder", "a": "link"}  # Of a mode.


class Workspace:
    def __init__(self, client: Client, helper: Helper, pods: PodBuilder) -> None:
        self._client, self._helper, self._pods = client, helper, pods
        self._attempts = RunFolder(pods.run.home, pods.run.id).attempts
        self._used = self._attempts / "volume-used"
        self._prepared = False
        self._sending = asyncio.Lock()

    def mark_used(self) -> None:
        """Before anything that may write to the volume. Until then there is nothing to refresh or delete."""
        if not self._used.exists():
            self._attempts.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._used.touch()

    async def seed(self, image: str | None) -> None:
        """The first pod of a run unpacks `files` by itself, so only a refresh has work to do here."""
        bundles, bucket = self._pods.bundles, self._pods.bucket
        if bundles.files_size is None:
            return
        if self._pods.volume and self._used.exists():
            async with self._helper.pod(image) as pod:
                await self._send_files(pod, self._in_helper)
        elif bucket and not bundles.files:
            await asyncio.to_thread(bucket.offer_files, bundles)

    async def prepare_for(self, task: Task) -> None:
        """An image's own entry point has no wrapper, so a helper makes the workspace if it is wanted."""
        if command_line(task, "") or not self._pods.volume or self._prepared:
            return
        mentioned = any(layout.WORKSPACE in word for word in (*task.argv, *task.env.values()))
        if (
            mentioned
            or self._pods.bundles.files_size is not None
            or (task.workdir and task.workdir[0] != "/")
        ):
            async with self._helper.pod(task.image) as pod:
                await self._seed_if_new(pod, self._in_helper)
            self._prepared = True

    async def supply(self, need: str, pod: Object) -> None:
        """Give a step's pod what pod.sh is waiting for."""
        if need == "access":
            await self._do(pod["spec"]["containers"][0]["image"], "open")
        else:
            await self._seed_if_new(pod, layout.RUN_MOUNT)

    async def save_cache(self, entry: str, paths: Sequence[str], image: str | None) -> None:
        if self._pods.volume:  # Otherwise no file passes between steps, and a result is its outputs alone.
            await self._do(image, "save", entry, *paths)

    async def restore_cache(self, entry: str, paths: Sequence[str], image: str | None) -> bool:
        if not self._pods.volume:
            return True
        self.mark_used()
        async with self._helper.pod(image) as pod:
            await self._seed_if_new(pod, self._in_helper)
            return await self._do(image, "restore", entry, *paths)

    async def drop_cache(self, entries: Sequence[str], image: str | None) -> None:
        if not (entries and self._pods.volume):
            return
        # The kubelet would make a folder for a run that has none, in order to mount it.
        async with (self._helper.pod if self._used.exists() else self._helper.remover)(image) as pod:
            for batch in batched(entries, 50, strict=False):
                await self._call(pod, self._in_helper, ["drop", *batch])

    async def delete(self, image: str | None) -> None:
        if self._pods.volume and self._used.exists():
            async with self._helper.remover(image) as pod:
                await self._call(pod, self._in_helper, ["delete"])
        elif self._pods.bucket:
            await asyncio.to_thread(self._pods.bucket.delete)

    async def read_record(self, record: str, name: str, image: str | None) -> bytes | None:
        """A small file of what the wrapper left on the volume. None if it is not there."""

        async def once() -> bytes | None:
            content = bytearray()
            found = await self._do(image, "record", f"{record}/{name}", "1", stdout=content.extend)
            return bytes(content) if found else None

        return await self._client.connection.retrying(once, self._client.patience)

    async def finish_log(self, record: str, file: LogFile, image: str | None) -> None:
        async def once() -> None:
            line = file.lines
            await self._do(image, "record", f"{record}/log", str(line + 1), stdout=file.continuing_from(line))

        await self._client.connection.retrying(once, self._client.patience)

    async def download(self, path: str, target: Path, image: str | None) -> None:
        """Links within the workspace arrive as what they lead to, and all others are left out."""
        wanted = posixpath.normpath(path)
        if leaves(wanted):
            raise NotFound(f"{path} is outside the run's workspace")
        try:
            if self._pods.volume:
                found = self._used.exists() and await self._fetch(wanted, target / wanted, image, ())
            elif self._pods.bucket:
                found = await asyncio.to_thread(self._pods.bucket.download, wanted, target / wanted)
            else:
                raise NotFound(
                    "the run has 'workspace: none', so the files of its steps went with their pods; "
                    "to keep them, set kubernetes.workspace to a volume, or storage.bucket and storage.secret"
                )
        except (OSError, tarfile.TarError) as error:
            raise JobcubeError(f"cannot download {path}: {error}") from error
        if not found:
            raise NotFound(f"the run's workspace has no {path}")

    async def list_files(self, path: str, image: str | None) -> list[FileEntry]:
        if self._pods.bucket and not self._pods.volume:
            return await asyncio.to_thread(self._pods.bucket.list_files, path)
        if not self._pods.volume:
            raise NotFound("the run has 'workspace: none', so the files of its steps went with their pods")
        text = bytearray()

        def collect(chunk: bytes) -> None:
            if len(text) < _MAX_LISTING_BYTES:
                text.extend(chunk)

        with suppress(CommandFailed):
            if self._used.exists() and await self._do(image, "list", path, stdout=collect):
                found = re.findall(r"/(\d{1,18}) (\w)\w{3}/\./([^/]*)\n", text.decode(errors="replace"))
                return [
                    FileEntry(name, _KINDS[kind], int(size) if kind == "8" else None)
                    for size, kind, name in found
                    if kind in _KINDS
                ]
        raise NotFound(f"the run's workspace has no folder {path}")

    async def _fetch(self, source: str, destination: Path, image: str | None, via: tuple[str, ...]) -> bool:
        with tempfile.TemporaryFile(dir=next(filter(Path.is_dir, destination.absolute().parents))) as spool:
            if not await self._do(image, "pack", source, stdout=spool.write):
                return False
            spool.seek(0)
            _, links = await asyncio.to_thread(unpack, spool, source, destination)
        for name, (leads_to, place) in links.items():
            circular = name in via or PurePosixPath(name).is_relative_to(leads_to)
            if not leaves(leads_to) and not circular:
                with suppress(CommandFailed):
                    await self._fetch(leads_to, place, image, (*via, name))
            if name == source and not place.exists():
                raise NotFound(f"{source} is a link that leads outside the run's workspace, or nowhere")
        return True

    @property
    def _in_helper(self) -> str:
        return f"{helper.MOUNT}/runs/{self._pods.run.id}"

    async def _seed_if_new(self, pod: Object, folder: str) -> None:
        async with self._sending:
            if not await self._call(pod, folder, ["seeded"]):
                await self._send_files(pod, folder)

    async def _send_files(self, pod: Object, folder: str) -> None:
        with tempfile.TemporaryFile(dir=self._attempts) as archive:
            await asyncio.to_thread(self._pods.bundles.pack_files, archive)
            size = archive.tell()
            archive.seek(0)
            await self._call(pod, folder, ["receive", str(size)], stdin=archive)

    async def _do(self, image: str | None, *operation: str, stdout: Sink | None = None) -> bool:
        async with self._helper.pod(image) as pod:
            return await self._call(pod, self._in_helper, operation, stdout)

    async def _call(
        self,
        pod: Object,
        folder: str,
        operation: Sequence[str],
        stdout: Sink | None = None,
        stdin: IO[bytes] | None = None,
    ) -> bool:
        """Run an operation of workspace.sh. False if what it looked for is not there."""
        command = ["sh", "-c", WORKSPACE_SCRIPT.read_text(), "jobcube", folder, *operation]
        try:
            await execute(self._client, pod, command, stdout, stdin)
        except CommandFailed as error:
            if error.code != _THERE_IS_NONE:
                raise
            return False
        return True
