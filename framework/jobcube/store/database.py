"""Opening a state folder's database, at the right format version."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobcube.errors import JobcubeError

RESERVE_BYTES = 1024**2

# Script N brings format version N to N + 1. Never edit one that has been released.
MIGRATIONS = (
    """
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, pipeline TEXT NOT NULL,
        user TEXT NOT NULL, backend TEXT NOT NULL, state TEXT NOT NULL, reason TEXT,
        created_at REAL NOT NULL, finished_at REAL, cancel INTEGER NOT NULL DEFAULT 0, spec BLOB NOT NULL
    );
    CREATE INDEX runs_by_user ON runs (user, seq);
    CREATE INDEX runs_by_state ON runs (state, seq);
    CREATE INDEX runs_by_pipeline ON runs (pipeline, seq);
    CREATE TABLE steps (
        run TEXT NOT NULL, name TEXT NOT NULL, record BLOB NOT NULL, PRIMARY KEY (run, name)
    );
    CREATE TABLE attempts (
        run TEXT NOT NULL, step TEXT NOT NULL, number INTEGER NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, step, number)
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, step TEXT, state TEXT NOT NULL,
        reason TEXT, attempt INTEGER NOT NULL, at REAL NOT NULL
    );
    CREATE INDEX events_by_run ON events (run, id);
    CREATE TABLE cache (key TEXT PRIMARY KEY, record BLOB NOT NULL);

    -- The rest is the server's.
    CREATE TABLE tokens (
        digest TEXT PRIMARY KEY, user TEXT NOT NULL, admin INTEGER NOT NULL, created_at REAL NOT NULL,
        revoked_at REAL
    );
    CREATE TABLE sessions (digest TEXT PRIMARY KEY, token TEXT NOT NULL, expires_at REAL NOT NULL);
    CREATE TABLE carried (run TEXT PRIMARY KEY, schedule TEXT, webhook TEXT, counted INTEGER NOT NULL);
    CREATE TABLE callbacks (
        run TEXT NOT NULL, step TEXT NOT NULL, number INTEGER NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, step, number)
    );
    CREATE TABLE totals (key TEXT PRIMARY KEY, value REAL NOT NULL);
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, url TEXT NOT NULL, body BLOB NOT NULL, since REAL NOT NULL
    );
    CREATE TABLE schedules (
        user TEXT NOT NULL, name TEXT NOT NULL, record BLOB NOT NULL, PRIMARY KEY (user, name)
    );
    """,
)


class StoreError(JobcubeError):
    """The state folder could not be read or written."""


def connect(home: Path) -> sqlite3.Connection:
    path = home / "jobcube.db"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        _tend_reserve(home / "reserve")
        if not path.exists():
            path.touch(mode=0o600)
        database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        database.execute("PRAGMA synchronous = NORMAL")
        if _version(database) < len(MIGRATIONS):
            _migrate(database, home)
        version = _version(database)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot open the state folder {home}: {error}") from error
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{home} has format version {version}, and this jobcube reads up to {len(MIGRATIONS)}: "
            "upgrade jobcube, or point JOBCUBE_HOME at another folder"
        )
    return database


def _tend_reserve(reserve: Path) -> None:
    """Even reading SQLite takes room. With some set aside, `cancel` and `clean` work on a full disk."""
    disk = os.statvfs(reserve.parent)
    free = disk.f_bavail * disk.f_frsize
    if free < RESERVE_BYTES // 4:
        reserve.unlink(missing_ok=True)
    elif free > 4 * RESERVE_BYTES and not reserve.exists():
        reserve.touch(mode=0o600)
        reserve.write_bytes(os.urandom(RESERVE_BYTES))  # Zeros take no room on a disk that compresses.


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _migrate(database: sqlite3.Connection, home: Path) -> None:
    # SQLite does not wait its turn to switch to WAL, so first-time openers take turns here.
    with open(home / "migration.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (home / "migration.lock").chmod(0o600)
        database.execute("PRAGMA journal_mode = WAL")
        for version in range(_version(database), len(MIGRATIONS)):
            script = MIGRATIONS[version]
            database.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {version + 1}; COMMIT;")


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    try:
        with database:
            database.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot write to the state folder: {error}") from error
