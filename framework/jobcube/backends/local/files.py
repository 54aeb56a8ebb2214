"""Copying into and out of a local workspace. Steps make links, so none is followed blindly."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jobcube.errors import JobcubeError, NotFound
from jobcube.workload import FileEntry


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobcubeError(f"cannot {action}: {error}") from error


def copy(source: Path, target: Path, root: Path) -> None:
    """Copy over what is there. A link to a place in `root` becomes relative, so it moves with the copy."""
    mode = source.lstat().st_mode
    if stat.S_ISDIR(mode):
        _make_folder(target)
        for name in os.listdir(source):
            copy(source / name, target / name, root)
    elif stat.S_ISLNK(mode):
        link = source.readlink()
        remove(target)
        target.symlink_to(os.path.relpath(link, source.parent) if link.is_relative_to(root) else link)
    elif stat.S_ISREG(mode):
        remove(target)
        shutil.copy2(source, target)


def make_new_folder(path: str) -> bool:
    """False if something has that name already."""
    try:
        os.mkdir(path)
    except FileNotFoundError:
        os.makedirs(path)
    except FileExistsError:
        return False
    return True


def remove(path: Path) -> None:
    try:
        is_folder = stat.S_ISDIR(path.lstat().st_mode)
    except FileNotFoundError:
        return
    if not is_folder:
        path.unlink()
        return
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):  # Package caches make their folders read-only.
        path.chmod(0o700)
    for name in os.listdir(path):
        remove(path / name)
    path.rmdir()


def save(workspace: Path, paths: Sequence[str], entry: Path) -> None:
    """An entry appears whole or not at all."""
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    drop(entry)
    partial = _draft(entry)
    partial.mkdir(mode=0o700)
    try:
        for index, path in enumerate(paths):
            if not _is_inside(workspace, path):
                raise JobcubeError(f"the cache path {path} leads outside the workspace")
            if not os.path.lexists(workspace / path):
                raise JobcubeError(f"the cache path {path} does not exist")
            copy(workspace / path, partial / str(index), workspace)
        partial.rename(entry)
    finally:
        remove(partial)


def restore(workspace: Path, paths: Sequence[str], entry: Path) -> bool:
    saved = [entry / str(index) for index in range(len(paths))]
    if not (entry.is_dir() and all(map(os.path.lexists, saved))):
        return False
    identity = entry.stat().st_ino
    try:
        for source, path in zip(saved, paths, strict=True):
            if not _is_inside(workspace, path):
                return False
            remove(workspace / path)
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            copy(source, workspace / path, entry)
        return entry.stat().st_ino == identity
    except FileNotFoundError:  # Another process dropped the entry meanwhile.
        return False


def drop(entry: Path) -> None:
    """The entry loses its name first, so that nobody restores half of it."""
    with suppress(FileNotFoundError):  # It is gone, or another process is dropping it too.
        remove(_draft(entry))
        entry.rename(_draft(entry))
        remove(_draft(entry))


def _draft(entry: Path) -> Path:
    """Where it is while being saved or dropped, and so where a killed process leaves it."""
    return entry.with_name(f"{entry.name}.draft")


def download(workspace: Path, path: str, target: Path) -> None:
    """Links within the workspace arrive as what they lead to, and all others are left out."""
    root = Path(os.path.realpath(workspace))

    def fetch(source: Path, destination: Path, ancestors: tuple[Path, ...]) -> None:
        if source.is_symlink():
            source = Path(os.path.realpath(source))
            if not source.is_relative_to(root) or source in ancestors or not source.exists():
                return
        mode = source.stat().st_mode  # `is_file` would pass over one that may not be looked at.
        if stat.S_ISDIR(mode):
            destination.mkdir(parents=True, exist_ok=True)
            for name in os.listdir(source):
                fetch(source / name, destination / name, (*ancestors, source))
        elif stat.S_ISREG(mode):
            destination.unlink(missing_ok=True)
            shutil.copy2(source, destination)

    source = _resolve(root, path)
    if Path(os.path.realpath(target / path)).is_relative_to(root):
        raise JobcubeError("cannot download a workspace into itself")
    (target / path).parent.mkdir(parents=True, exist_ok=True)
    fetch(source, target / path, ())


def listing(workspace: Path, path: str) -> list[FileEntry]:
    folder = _resolve(Path(os.path.realpath(workspace)), path)
    if not folder.is_dir():
        raise NotFound(f"{path} is not a folder")
    entries = []
    for entry in os.scandir(folder):
        name = os.fsencode(entry.name).decode(errors="replace")
        if entry.is_symlink() or entry.is_dir():
            entries.append(FileEntry(name, "link" if entry.is_symlink() else "folder"))
        elif entry.is_file():
            entries.append(FileEntry(name, "file", entry.stat().st_size))
    return entries


def _resolve(root: Path, path: str) -> Path:
    source = Path(os.path.realpath(root / path))
    if os.path.isabs(path) or ".." in Path(path).parts or not source.is_relative_to(root):
        raise NotFound(f"{path} is outside the run's workspace")
    if not os.path.exists(source):
        raise NotFound(f"the run's workspace has no {path}" if root.exists() else "the run has no workspace")
    return source


def _make_folder(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        remove(path)
        path.mkdir(parents=True)


def _is_inside(workspace: Path, path: str) -> bool:
    """The path itself may be a link, but no folder above it may lead outside."""
    place = Path(os.path.normpath(workspace / path))
    return Path(os.path.realpath(place.parent)).is_relative_to(os.path.realpath(workspace))
