"""The queues of one machine: an SQLite file, and a named pipe per runner to wake it."""

import errno
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jobcube.queues.model import Unreachable
from jobcube.queues.store import Change, Reading, Stale

SCHEMA = """
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS board (version INTEGER NOT NULL, data BLOB);
CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, shelf TEXT NOT NULL, place TEXT NOT NULL, data BLOB);
CREATE INDEX IF NOT EXISTS by_shelf ON entries (shelf, place);
INSERT INTO board SELECT 0, NULL WHERE NOT EXISTS (SELECT * FROM board);
PRAGMA user_version = 1;
COMMIT;
"""


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.address = str(folder / "queues.sqlite")
        self._connection: sqlite3.Connection | None = None
        self._version = 0
        self._pipe: tuple[Path, int] | None = None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise Unreachable(f"cannot use the queues in {self.address}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        database = sqlite3.connect(self.address, timeout=5, isolation_level=None, check_same_thread=False)
        database.execute("PRAGMA synchronous = NORMAL")
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            with open(self._folder / "setup.lock", "w") as lock:
                os.fchmod(lock.fileno(), 0o600)
                fcntl.flock(lock, fcntl.LOCK_EX)  # SQLite does not wait its turn to switch to WAL.
                os.chmod(self.address, 0o600)
                database.executescript(SCHEMA)
        return database

    def begin(self) -> Reading:
        with self._database() as database:
            database.rollback()
            database.execute("BEGIN")
            self._version, board = database.execute("SELECT version, data FROM board").fetchone()
        return Reading(board, time.time(), "")

    def get(self, ids: Sequence[str]) -> list[bytes | None]:
        with self._database() as database:
            rows = [database.execute("SELECT data FROM entries WHERE id = ?", (id,)).fetchone() for id in ids]
        return [row and row[0] for row in rows]

    def shelf(self, name: str, start: int, count: int) -> list[bytes]:
        return self._select("entries WHERE shelf = ? ORDER BY place LIMIT ? OFFSET ?", name, count, start)

    def everything(self) -> tuple[bytes | None, list[bytes]]:
        return self._select("board")[0], self._select("entries")

    def _select(self, source: str, *values: object) -> list[bytes]:
        with self._database() as database:
            return [data for (data,) in database.execute(f"SELECT data FROM {source}", values)]

    def commit(self, board: bytes, changes: Sequence[Change], wake: Collection[str]) -> None:
        gone = [(before.id,) for before, after in changes if before and not after]
        rows = [after[:4] for _, after in changes if after]
        with self._database() as database:
            database.rollback()  # The write lock is taken only now, so that a stalled runner rarely has it.
            with database:
                database.execute("BEGIN IMMEDIATE")
                update = "UPDATE board SET version = version + 1, data = ? WHERE version = ?"
                if not database.execute(update, (board, self._version)).rowcount:
                    raise Stale
                database.executemany("DELETE FROM entries WHERE id = ?", gone)
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
        for runner in wake:
            self._knock(runner, b".")

    def end(self) -> None:
        if self._connection:
            with self._database() as database:
                database.rollback()

    def listen(self, runner: str, woken: Callable[[], None]) -> None:
        if self._pipe:
            return
        path = self._pipe_path(runner)
        with self._database():
            # The pipe gets its name once it has a reader, since others remove one that has none.
            draft = path.with_suffix(".new")
            os.mkfifo(draft, 0o600)
            reader = os.open(draft, os.O_RDONLY | os.O_NONBLOCK)
            self._pipe = path, os.open(draft, os.O_WRONLY)
            draft.rename(path)
        os.set_blocking(reader, True)

        def relay() -> None:
            while os.read(reader, 4096):
                woken()
            os.close(reader)

        threading.Thread(target=relay, name="jobcube-queue-wakes", daemon=True).start()

    def listening(self, runners: Collection[str]) -> set[str]:
        return {runner for runner in runners if self._knock(runner, b"")}

    def _pipe_path(self, runner: str) -> Path:
        return self._folder / f"{runner}.wake"

    def _knock(self, runner: str, message: bytes) -> bool:
        path = self._pipe_path(runner)
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:
                path.unlink(missing_ok=True)
            return error.errno not in (errno.ENXIO, errno.ENOENT)  # Being out of descriptors proves no death.
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(pipe, message)
        os.close(pipe)
        return True

    def call_back_runners(self) -> float:
        return 0  # The file outlives its runners, so one that is new has had none.

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        if self._pipe:
            path, writer = self._pipe
            path.unlink(missing_ok=True)
            os.close(writer)
        if self._connection:
            self._connection.close()
        self._pipe = self._connection = None
