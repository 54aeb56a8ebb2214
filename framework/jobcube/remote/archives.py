"""Tars of folders and regular files, written and read as streams between a client and a server."""

import io
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from jobcube.errors import InvalidInput

CHUNK_BYTES = 1024 * 1024
_MAX_HEADER_BYTES = 65536


class Member(NamedTuple):
    name: str
    content: IO[bytes] | None  # None for a folder. It can be read until the next member is asked for.
    executable: bool


def pack(paths: Iterable[tuple[str, str]]) -> Iterator[bytes]:
    """Each path under the name before it, in large chunks. A folder stands only for itself."""
    chunk = bytearray()
    for name, path in paths:
        for piece in _member(name, path):
            chunk += piece
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk) + bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, path: str) -> Iterator[bytes]:
    header, status = tarfile.TarInfo(name), os.stat(path)
    header.mode, header.mtime = 0o755 if status.st_mode & stat.S_IXUSR else 0o644, int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        header.type = tarfile.DIRTYPE
        yield header.tobuf()
        return
    header.size = left = status.st_size
    yield header.tobuf()
    with open(path, "rb", buffering=0) as file:
        while left:
            if not (piece := file.read(min(left, CHUNK_BYTES))):
                raise OSError(f"{path} shrank while it was being read")
            left -= len(piece)
            yield piece
    yield bytes(-header.size % tarfile.BLOCKSIZE)


def check_name(name: str) -> None:
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise InvalidInput(f"{name!r} is not a relative path inside the workspace")


@contextmanager
def opened(archive: IO[bytes]) -> Iterator[Iterator[Member]]:
    """Its members, in order. Someone else made it, so it may hold anything."""
    try:
        with tarfile.open(fileobj=archive, mode="r|*", tarinfo=_Header) as tar:
            yield _members(tar)
    except (tarfile.TarError, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the archive is not a whole tar file: {error}") from error


def _members(tar: tarfile.TarFile) -> Iterator[Member]:
    for header in tar:
        check_name(header.name)
        if not (header.isdir() or header.isreg()):
            raise InvalidInput(f"{header.name!r} in the archive is neither a file nor a folder")
        yield Member(header.name, tar.extractfile(header), bool(header.mode & stat.S_IXUSR))


def unpack(chunks: Iterator[bytes], target: str) -> None:
    """Over what is there, while it arrives. A file gets its name only when it is whole."""
    draft_name = f".{os.urandom(8).hex()}.partial"
    with opened(io.BufferedReader(_Chunks(chunks))) as members:
        for name, content, executable in members:
            path = os.path.join(target, name)
            if not content:
                os.makedirs(path, exist_ok=True)
                continue
            draft = os.path.join(os.path.dirname(path), draft_name)
            created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
            try:
                with open(created, "wb") as file:
                    shutil.copyfileobj(content, file)
                os.replace(draft, path)
            except BaseException:
                with suppress(FileNotFoundError):
                    os.unlink(draft)
                raise


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(unread))
        buffer[:size], self._unread = unread[:size], unread[size:]
        return size


class _Header(tarfile.TarInfo):
    """tarfile reads a long name or extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > _MAX_HEADER_BYTES:
            raise tarfile.TarError("a header is too large")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member
