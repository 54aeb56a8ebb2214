"""Copies files in parallel. A file gets its final name only when it is whole and its checksum is right."""

from __future__ import annotations

import asyncio
import hashlib
import os
import posixpath
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.asyn import get_loop
from fsspec.callbacks import Callback
from places import PARTIAL, Failure, File, Place, pair

CHUNK = 1024**2
PART = 16 * 1024**2
PROGRESS_SECONDS = 2


class Progress(Callback):  # type: ignore[misc]
    """Every copy reports here, so this is also where each learns that it should give up."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = 0
        self.abandoned = False
        self._lock = threading.Lock()

    def relative_update(self, inc: int = 1) -> None:
        if self.abandoned:
            raise Failure("stopped")
        with self._lock:
            self.bytes += inc


class Transfer:
    def __init__(self, args: dict[str, Any]) -> None:
        self._parallel = args["parallel"]
        self.source = Place(args["source"], args["source_options"], self._parallel)
        self.destination = Place(args["destination"], args["destination_options"], self._parallel)
        self.algorithm, _, self._expected = args.get("checksum", "").lower().partition(":")
        self.files, self.single = pair(self.source, self.destination)
        if self._expected and not self.single:
            raise Failure(
                f"a checksum to compare with needs a single file; `{self.algorithm}` alone reports one"
            )
        self.progress = Progress()
        self.digests: dict[File, str] = {}  # Of the files that have arrived. Empty text if none is asked for.
        self._partials: set[str] = set()
        self._threads = ThreadPoolExecutor(self._parallel)

    def run(self) -> None:
        """On fsspec's own loop, since handing each small file to it from a thread takes a fifth longer."""
        waiting = iter(self.files)
        workers = [
            asyncio.run_coroutine_threadsafe(self._copy_each(waiting), get_loop())
            for _ in range(self._parallel)
        ]
        try:
            while True:
                done, busy = wait(workers, PROGRESS_SECONDS, FIRST_EXCEPTION)
                for worker in done:
                    worker.result()
                if not busy:
                    return
                total = sum(file.size or 0 for file in self.files)
                amount = megabytes(self.progress.bytes) + (f" of {megabytes(total)}" if total else "")
                print(f"{len(self.digests)} of {len(self.files)} files, {amount}", flush=True)
        except BaseException:
            self.progress.abandoned = True
            wait(workers, timeout=3)
            for partial in list(self._partials):  # Of copies that hang.
                self._discard(partial)
            raise

    async def _copy_each(self, waiting: Iterator[File]) -> None:
        for file in waiting:
            if self.progress.abandoned:
                return
            try:
                self.digests[file] = await self._copy(file)
            except Exception as error:  # Each protocol's library has errors of its own.
                cause = "not found" if type(error) is FileNotFoundError and self.source.is_http else error
                message = f"cannot copy {file.source} to {file.target}: {str(cause) or repr(error)}"
                raise Failure(message) from None

    async def _copy(self, file: File) -> str:
        source, destination = self.source, self.destination
        if source.is_local and (destination.is_s3 or destination.is_http):
            return await self._upload(file)
        if destination.is_local and (source.is_s3 or source.is_http):
            return await self._download(file)
        if destination.is_http:
            raise Failure("only a file in the workspace can be sent over HTTP")
        stream = self._stream_to_s3 if destination.is_s3 else self._stream_to_partial
        return await asyncio.wrap_future(self._threads.submit(stream, file))

    async def _upload(self, file: File) -> str:
        """It appears whole or not at all."""
        digest = await self._checked_file(file.source)
        options = self._put_options(file) if self.destination.is_http else self._s3_options(file)
        await self.destination.fs._put_file(file.source, file.target, callback=self.progress, **options)
        return digest

    async def _download(self, file: File) -> str:
        options = self._s3_options(file) if self.source.is_s3 else {}
        with self._partial(file.target) as partial:
            await self.source.fs._get_file(file.source, partial, callback=self.progress, **options)
            self._check_size(file, os.path.getsize(partial))
            return await self._checked_file(partial)

    def _put_options(self, file: File) -> dict[str, Any]:
        # Many servers, S3 behind a signed URL among them, refuse a body that does not state its length.
        headers = {**self.destination.fs.kwargs.get("headers", {}), "Content-Length": str(file.size)}
        return {"method": "put", "headers": headers}

    def _s3_options(self, file: File) -> dict[str, int]:
        # The defaults hold 500 MB for each file. S3 allows 10,000 parts.
        part = max(PART, (file.size or 0) // 9000)
        return {"chunksize": part, "max_concurrency": max(1, self._parallel // len(self.files))}

    def _stream_to_s3(self, file: File) -> str:
        part = self._s3_options(file)["chunksize"]
        writer = self.destination.fs.open(file.target, "wb", block_size=part, autocommit=False)
        try:
            digest = self._stream(file, writer)
            writer.close()
            writer.commit()
        except BaseException:
            with suppress(Exception):
                writer.discard()
            writer.closed = True
            raise
        return digest

    def _stream_to_partial(self, file: File) -> str:
        with self._partial(file.target) as partial:
            with self.destination.fs.open(partial, "wb") as writer:
                digest = self._stream(file, writer)
            if self.source.is_local and self.destination.is_local:
                shutil.copymode(file.source, partial)
        return digest

    def _stream(self, file: File, writer: Any) -> str:
        digest, size = hashlib.new(self.algorithm) if self.algorithm else None, 0
        options = {"block_size": 0 if self.source.is_http else PART}
        with self.source.fs.open(file.source, "rb", **options) as reader:
            while chunk := reader.read(CHUNK):
                writer.write(chunk)
                size += len(chunk)
                if digest:
                    digest.update(chunk)
                self.progress.relative_update(len(chunk))
        self._check_size(file, size)
        return self._checked(digest.hexdigest()) if digest else ""

    @contextmanager
    def _partial(self, target: str) -> Iterator[str]:
        """The same name on each attempt, so that a retry takes over what a killed one left."""
        owner = [os.environ.get(name) or os.getpid() for name in ("JOBCUBE_RUN_ID", "JOBCUBE_STEP")]
        folder, name = posixpath.split(target)
        partial = posixpath.join(
            folder, f".{hashlib.sha256(ascii([owner, name]).encode()).hexdigest()[:16]}{PARTIAL}"
        )
        self.destination.fs.makedirs(folder, exist_ok=True)
        self._partials.add(partial)
        try:
            yield partial
            (os.replace if self.destination.is_local else self.destination.fs.mv)(partial, target)
        except BaseException:
            self._discard(partial)
            raise
        finally:
            self._partials.discard(partial)

    def _discard(self, partial: str) -> None:
        with suppress(Exception):
            self.destination.fs.rm_file(partial)

    def _check_size(self, file: File, size: int) -> None:
        if file.size not in (None, size):
            raise Failure(f"got {size} bytes of {file.size}; did it change meanwhile?")

    async def _checked_file(self, path: str) -> str:
        if not self.algorithm:
            return ""
        return self._checked(await asyncio.wrap_future(self._threads.submit(_digest, path, self.algorithm)))

    def _checked(self, digest: str) -> str:
        if self._expected and digest != self._expected:
            raise Failure(f"its {self.algorithm} checksum is {digest}, not {self._expected}")
        return digest


def _digest(path: str, algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with open(path, "rb") as reader:
        while chunk := reader.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"
