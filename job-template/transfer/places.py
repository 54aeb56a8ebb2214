"""The two ends of a transfer, and which file goes where."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import fsspec
import jobcube_launcher

PARTIAL = ".jobcube-partial"


class Failure(Exception):
    """The step fails, and this says why."""


class File(NamedTuple):
    source: str
    target: str
    name: str  # Relative to the source folder.
    size: int | None


class Place:
    def __init__(self, location: str, options: dict[str, Any], connections: int) -> None:
        storage = jobcube_launcher.Submission()
        if location.startswith("storage://"):
            if not storage.bucket:
                raise Failure(f"{location} needs a bucket: add a `storage` section to the configuration")
            location = location.replace("storage://", f"s3://{storage.bucket}/", 1)
        self.location = location
        scheme = location.partition("://")[0].lower() if "://" in location else "file"
        self.is_local = scheme in ("file", "local")
        self.is_http = scheme in ("http", "https")
        self.is_s3 = scheme in ("s3", "s3a")
        if self.is_local:
            self.fs = fsspec.filesystem("file")
            self.path = os.path.abspath(os.path.expanduser(location.split("://", 1)[-1]))
        elif self.is_http:
            self.fs = fsspec.filesystem("http", **{**_http_options(), **options})
            self.path = quote(location, safe="%/:?#[]@!$&'()*+,;=")  # A signed URL must not be respelt.
        elif self.is_s3:
            defaults = {
                "endpoint_url": storage.endpoint,
                "config_kwargs": {"max_pool_connections": connections},
            }
            self.fs, self.path = fsspec.url_to_fs(location, **{**defaults, **options})
            _leave_dates_as_text(self.fs)
        else:
            self.fs, self.path = fsspec.url_to_fs(location, **options)

    def join(self, name: str) -> str:
        return posixpath.join(self.path, quote(name) if self.is_http else name)

    def contents(self) -> tuple[str | None, dict[str, int | None]]:
        """The folder that names are relative to (None for a single file), and each file's size."""
        if self.is_http:  # fsspec would take any page with links for a folder.
            return None, {self.path: None}
        try:
            info = self.fs.info(self.path)
        except FileNotFoundError:
            if "*" not in self.path:
                raise Failure(f"{self.location} does not exist") from None
            matches = self.fs.glob(self.path, detail=True)
            return self.path.partition("*")[0].rpartition("/")[0], _sizes(matches)
        if info["type"] != "directory":
            return None, {self.path: info["size"]}
        if self.is_local:
            return self.path, dict(_walk(self.path, ()))
        return self.path, _sizes(self.fs.find(self.path, detail=True))


def pair(source: Place, destination: Place) -> tuple[list[File], bool]:
    """The files to copy, and whether the source is a single one.

    A folder's contents go straight into the destination, so that a retry does what the first try did.
    """
    folder, sizes = source.contents()
    if folder is None:
        name = posixpath.basename(unquote(urlsplit(source.path).path) if source.is_http else source.path)
        inside = destination.location.endswith("/") or (
            os.path.isdir(destination.path) if destination.is_local else "/" not in destination.path
        )
        if inside and name in ("", ".", ".."):
            raise Failure(f"{source.location} has no file name, so the destination must give one")
        target = destination.join(name) if inside else destination.path
        return [File(source.path, target, name, sizes[source.path])], True
    if not sizes:
        raise Failure(f"{source.location} has no files")
    files = []
    for path, size in sorted(sizes.items()):
        name = path[len(folder) :].lstrip("/")
        if ".." in name.split("/"):
            raise Failure(f"{path} would land outside the destination")
        files.append(File(path, destination.join(name), name, size))
    return files, False


def redacted(text: str) -> str:
    """URLs without their passwords and signatures."""
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"(?<=://)[^/\s]*@", "", text))


def _sizes(entries: dict[str, dict[str, Any]]) -> dict[str, int | None]:
    # Some S3 tools stand an empty object named `folder/` in for a folder.
    return {
        path: entry["size"]
        for path, entry in entries.items()
        if entry["type"] == "file" and not path.endswith(("/", PARTIAL))
    }


def _walk(folder: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, int | None]]:
    """Follows links to folders, which fsspec's own listing leaves out."""
    real = os.path.realpath(folder)
    if real in ancestors:
        raise Failure(f"{folder} links to a folder that contains it")
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            yield from _walk(entry.path, (*ancestors, real))
        elif (entry.is_file() or entry.is_symlink()) and not entry.name.endswith(PARTIAL):
            yield entry.path, entry.stat().st_size


def _leave_dates_as_text(s3: Any) -> None:
    """As the AWS command line does. None is used here, and parsing them is a tenth of a small file's cost."""
    s3.connect()
    s3.session.get_component("response_parser_factory").set_parser_defaults(
        timestamp_parser=lambda text: text
    )


def _http_options() -> dict[str, Any]:
    import aiohttp

    # aiohttp's default gives up on any download after five minutes.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
    client = {"timeout": timeout, "trust_env": True, "headers": {"Accept-Encoding": "identity"}}
    return {"client_kwargs": client, "encoded": True}
