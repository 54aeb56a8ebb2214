"""Copies files in parallel. A file gets its final name only when it is whole and its checksum is right."""

from __future__ import annotations

import hashlib
import os
import posixpath
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

import jobcube_launcher
from fsspec.callbacks import Callback
from places import PARTIAL, Failure, File, Place, pair, redacted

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
        self._partials: set[str] = set()

    def run(self) -> list[str]:
        """Each file's digest, if one was asked for."""
        pool = ThreadPoolExecutor(self._parallel)
        copies = [pool.submit(self._copy, file) for file in self.files]
        try:
            while True:
                done, pending = wait(copies, PROGRESS_SECONDS, FIRST_EXCEPTION)
                for copy in done:
                    copy.result()
                if not pending:
                    return [copy.result() for copy in copies]
                total = sum(file.size or 0 for file in self.files)
                amount = _megabytes(self.progress.bytes) + (f" of {_megabytes(total)}" if total else "")
                print(f"{len(done)} of {len(copies)} files, {amount}", flush=True)
        except BaseException:
            self.progress.abandoned = True
            pool.shutdown(wait=False, cancel_futures=True)
            wait([copy for copy in copies if copy.running()], timeout=3)
            for partial in list(self._partials):  # Of copies that hang.
                self._discard(partial)
            raise

    def _copy(self, file: File) -> str:
        source, destination = self.source, self.destination
        try:
            if source.is_local and (destination.is_s3 or destination.is_http):
                # Such an upload appears whole or not at all.
                digest = self._checked_file(file.source)
                options = {"method": "put"} if destination.is_http else self._s3_options(file)
                destination.fs.put_file(file.source, file.target, callback=self.progress, **options)
                return digest
            if destination.is_http:
                raise Failure("only a file in the workspace can be sent over HTTP")
            if destination.is_s3:
                return self._stream_to_s3(file)
            with self._partial(file.target) as partial:
                if destination.is_local and (source.is_s3 or source.is_http):
                    options = self._s3_options(file) if source.is_s3 else {}
                    source.fs.get_file(file.source, partial, callback=self.progress, **options)
                    self._check_size(file, os.path.getsize(partial))
                    return self._checked_file(partial)
                with destination.fs.open(partial, "wb") as writer:
                    digest = self._stream(file, writer)
                if source.is_local and destination.is_local:
                    shutil.copymode(file.source, partial)
                return digest
        except Exception as error:  # Each protocol's library has errors of its own.
            cause = "not found" if type(error) is FileNotFoundError and source.is_http else error
            raise Failure(f"cannot copy {file.source} to {file.target}: {cause or repr(error)}") from None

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

    def _stream(self, file: File, writer: Any) -> str:
        digest, size = hashlib.new(self.algorithm) if self.algorithm else None, 0
        options = {"block_size": 0 if self.source.is_http else PART}
        with self.source.fs.open(file.source, "rb", **options) as reader:
            while chunk := reader.read(1024**2):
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

    def _checked_file(self, path: str) -> str:
        if not self.algorithm:
            return ""
        digest = hashlib.new(self.algorithm)
        with open(path, "rb") as reader:
            while chunk := reader.read(1024**2):
                digest.update(chunk)
        return self._checked(digest.hexdigest())

    def _checked(self, digest: str) -> str:
        if self._expected and digest != self._expected:
            raise Failure(f"its {self.algorithm} checksum is {digest}, not {self._expected}")
        return digest


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def _stop(*_: object) -> None:
    raise KeyboardInterrupt("stopped")


def transfer_files(task: jobcube_launcher.Task) -> None:
    started = time.monotonic()
    transfer = Transfer(task.args)
    digests = transfer.run()
    files, size, destination = transfer.files, transfer.progress.bytes, transfer.destination
    path = files[0].target if transfer.single else destination.path
    if not destination.is_local:
        path = redacted(destination.fs.unstrip_protocol(path))
    elif path.startswith(os.path.realpath(task.workspace) + "/"):
        path = os.path.relpath(path, os.path.realpath(task.workspace))
    task.output(path=path, files=len(files), bytes=size)
    if transfer.algorithm:
        listing = "".join(f"{digest}  {file.name}\n" for file, digest in zip(files, digests))  # noqa: B905
        print(listing, end="")
        whole = (
            digests[0]
            if transfer.single
            else hashlib.new(transfer.algorithm, os.fsencode(listing)).hexdigest()
        )
        task.output(checksum=f"{transfer.algorithm}:{whole}")
    count = "1 file" if len(files) == 1 else f"{len(files)} files"
    print(f"copied {count}, {_megabytes(size)}, to {path} in {time.monotonic() - started:.1f} s")


def main() -> None:
    task = jobcube_launcher.task()
    signal.signal(signal.SIGTERM, _stop)
    try:
        transfer_files(task)
    except (Exception, KeyboardInterrupt) as error:
        known = isinstance(error, (Failure, KeyboardInterrupt))
        message = str(error) if known else f"cannot copy {task.args['source']}: {error}"
        print(redacted(message), file=sys.stderr, flush=True)
        task.output(reason=" ".join(redacted(message).split()))
        os._exit(1)  # An ordinary exit would wait for copies that hang.


if __name__ == "__main__":
    main()
