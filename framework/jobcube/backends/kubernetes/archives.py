"""Unpacks an archive of a part of the workspace on the runner's machine."""

import posixpath
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from jobcube.backends.kubernetes import layout


class Unpacked(NamedTuple):
    files: int
    links: dict[str, tuple[str, Path]]  # By name: where in the workspace it leads, and where it belongs.


def unpack(archive: IO[bytes], source: str, destination: Path) -> Unpacked:
    """Write the files under `source` to `destination`.

    A step's image made the archive, so no name in it is trusted and no link is ever written.
    """
    files, links = 0, {}
    with tarfile.open(fileobj=archive, mode="r:") as members:
        for member in members:
            name = posixpath.normpath(member.name)
            if leaves(name) or not PurePosixPath(name).is_relative_to(source):
                continue
            place = destination / PurePosixPath(name).relative_to(source)
            if member.isdir():
                place.mkdir(parents=True, exist_ok=True)
            elif member.issym():
                leads_to = posixpath.join(layout.WORKSPACE, posixpath.dirname(name), member.linkname)
                links[name] = posixpath.relpath(leads_to, layout.WORKSPACE), place
            elif (member.isfile() or member.islnk()) and (content := members.extractfile(member)):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.unlink(missing_ok=True)
                place.touch(0o777 if member.mode & 0o100 else 0o666)
                with place.open("wb") as file:
                    shutil.copyfileobj(content, file)
                files += 1
    return Unpacked(files, links)


def leaves(path: str) -> bool:
    """Whether a normalised path leads out of the workspace."""
    return path.partition("/")[0] in ("", "..")
