"""What a queue store does: keep a board and shelves of entries, commit changes whole, and wake runners."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from jobcube.config.model import Config
from jobcube.errors import needs_extra


class Stale(Exception):
    """Someone else committed since `begin`. Begin again."""


class Reading(NamedTuple):
    board: bytes | None
    now: float  # On the one clock that all runners share.
    boot: str


class Row(NamedTuple):
    id: str
    shelf: str
    order: str  # `ORDER_LENGTH` characters.
    data: bytes
    lists: tuple[str, ...] = ()
    label: bytes = b""  # What the lists show.


ORDER_LENGTH = 32
Change = tuple[Row | None, Row | None]  # Before and after.


class Store(Protocol):
    """Used by one thread at a time. Every method may raise `Unreachable`."""

    address: str

    def begin(self) -> Reading:
        """Start a transaction. Its reads agree with each other or raise `Stale`, and it blocks nobody."""

    def get(self, ids: Sequence[str]) -> list[bytes | None]: ...

    def shelf(self, name: str, start: int, count: int) -> list[bytes]:
        """Entries by their order."""

    def everything(self) -> tuple[bytes | None, list[bytes]]:
        """The board and all entries at one moment, perhaps later than `begin`. Never stale, however busy."""

    def commit(self, board: bytes, changes: Sequence[Change], wake: Collection[str]) -> None:
        """Write all of it and wake these runners, or raise `Stale`."""

    def end(self) -> None:
        """Let go of what `begin` took, whether or not there was a commit."""

    def listen(self, runner: str, woken: Callable[[], None]) -> None:
        """Make sure that `woken` is called, on another thread, at each wake and when wakes may be lost."""

    def listening(self, runners: Collection[str]) -> set[str]:
        """Those that listen. A stalled process does, and a dead one does not."""

    def call_back_runners(self) -> float:
        """After a loss of data: wake every runner, and say how many seconds they need to return."""

    def warnings(self) -> list[str]: ...

    def close(self) -> None: ...


def sqlite_folder(home: Path) -> Path:
    return home / "queues"


def is_unused(config: Config, home: Path) -> bool:
    """True if there is nothing to read, so that looking creates nothing."""
    return not config.redis and not sqlite_folder(home).exists()


def open_store(config: Config, home: Path) -> Store:
    if config.redis:
        with needs_extra("redis"):
            from jobcube.queues.redis_store import RedisStore
        return RedisStore(config.redis)
    from jobcube.queues.sqlite_store import SqliteStore

    return SqliteStore(sqlite_folder(home))
