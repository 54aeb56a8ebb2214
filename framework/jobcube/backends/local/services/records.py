"""The records of a state folder's services, each in a folder of its own."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from jobcube.backends.local import files
from jobcube.backends.services import Service

_RECORD = "record.json"


class Records:
    def __init__(self, home: Path) -> None:
        self._root = home / "services"

    def folder(self, name: str) -> Path:
        return self._root / name

    def read(self, name: str) -> Service | None:
        try:
            return msgspec.json.decode((self.folder(name) / _RECORD).read_bytes(), type=Service)
        except FileNotFoundError:
            return None

    def all(self) -> list[Service]:
        found = (self.read(path.parent.name) for path in self._root.glob(f"*/{_RECORD}"))
        return list(filter(None, found))

    def swap(self, before: Service | None, after: Service) -> bool:
        """False, with nothing written, if the record is no longer `before`."""
        with self._locked():
            if self.read(after.name) != before:
                return False
            self.folder(after.name).mkdir(exist_ok=True)
            write_whole(self.folder(after.name) / _RECORD, msgspec.json.encode(after))
        return True

    def delete(self, service: Service) -> None:
        """Unless its record has changed."""
        with self._locked(), files.explained("delete the service"):
            if self.read(service.name) == service:
                files.remove(self.folder(service.name))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Nothing is awaited under it, so it is held only for a moment."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        with (self._root / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def write_whole(path: Path, data: bytes) -> None:
    """No reader sees a part of it."""
    draft = path.with_suffix(".new")
    draft.write_bytes(data)
    draft.replace(path)
