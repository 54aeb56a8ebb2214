"""A run's workspace. Steps wrote these bytes, so a browser gets them only as something that cannot run."""

import mimetypes
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

from anyio import to_thread
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from jobcube.errors import InvalidInput
from jobcube.remote import archives
from jobcube.server.carrier import Carrier
from jobcube.server.replies import Routes
from jobcube.server.routes.common import Run, Server
from jobcube.server.workspaces import Workspaces
from jobcube.workload import FileEntry

route = Routes("files")
_SHOWN = ("text/html", "image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_SANDBOX = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"


class _FromScratch(StreamingResponse):
    """Deletes its folder afterwards, also when the client has gone."""

    def __init__(self, scratch: Path, chunks: Iterator[bytes], media: str, headers: dict[str, str]) -> None:
        super().__init__(chunks, media_type=media, headers=headers)
        self._scratch = scratch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await to_thread.run_sync(shutil.rmtree, self._scratch, True)


@asynccontextmanager
async def _scratch(server: Carrier) -> AsyncIterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=server.folder.scratch))
    try:
        yield folder
    except BaseException:
        await to_thread.run_sync(shutil.rmtree, folder, True)
        raise


def _workspaces(request: Request) -> Workspaces:
    workspaces: Workspaces = request.app.state.workspaces
    return workspaces


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


def _content(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(archives.CHUNK_BYTES):
            yield chunk


def _everything(root: Path) -> Iterator[tuple[str, str]]:
    """The name and path of all that is under it, each folder before its contents."""
    for parent, folders, files in os.walk(root):
        folders.sort()
        for name in (*folders, *sorted(files)):
            path = f"{parent}/{name}"
            yield path.removeprefix(f"{root}/"), path


@route("GET", "/runs/{run}/files")
async def list_files(request: Request, record: Run, path: str = ".") -> list[FileEntry]:
    """One folder of the workspace."""
    return await _workspaces(request).list(record, path)


@route("GET", "/runs/{run}/file", media="*/*")
async def get_file(
    request: Request, server: Server, record: Run, path: str, inline: bool = False
) -> Response:
    """One file. With `inline`, pages and pictures are shown in a sandbox, and anything else as text."""
    async with _scratch(server) as scratch:
        file = await _workspaces(request).fetch(record, path, scratch)
        if not file.is_file():
            raise InvalidInput(f"{path} is not a file; ask for its archive")
        media, headers = "application/octet-stream", _attachment(file.name)
        if inline:
            guess = mimetypes.guess_type(file.name)[0] or ""
            media, headers = guess if guess in _SHOWN else "text/plain", {"Content-Security-Policy": _SANDBOX}
        headers["Content-Length"] = str(file.stat().st_size)
        return _FromScratch(scratch, _content(file), media, headers)


@route("GET", "/runs/{run}/archive", media="application/x-tar")
async def get_archive(request: Request, server: Server, record: Run, path: str = ".") -> Response:
    """A file or folder as a tar, under its path in the workspace. X-Path says which that is."""
    async with _scratch(server) as scratch:
        inside = (await _workspaces(request).fetch(record, path, scratch)).relative_to(scratch)
        headers = _attachment(f"{inside.name or record.id}.tar") | {"X-Path": quote(str(inside))}
        return _FromScratch(scratch, archives.pack(_everything(scratch)), "application/x-tar", headers)
