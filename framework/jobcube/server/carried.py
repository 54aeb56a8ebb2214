"""The server's list of its runs: each from before it is stored until its end has been accounted for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jobcube.store.database import transaction
from jobcube.store.store import Store


class Listing(NamedTuple):
    run: str
    webhook: str | None
    counted: int  # How many of its attempts the totals already hold, from before a resume.


def listings(store: Store) -> list[Listing]:
    return [Listing(*row) for row in store.database.execute("SELECT run, webhook, counted FROM carried")]


def has(store: Store, run: str) -> bool:
    return bool(store.database.execute("SELECT 1 FROM carried WHERE run = ?", (run,)).fetchone())


def count_of_schedule(store: Store, schedule: str) -> int:
    query = "SELECT count(*) FROM carried WHERE schedule = ?"
    return int(store.database.execute(query, (schedule,)).fetchone()[0])


@contextmanager
def adding(store: Store, run: str, schedule: str | None = None, webhook: str | None = None) -> Iterator[None]:
    """List the run. If the block fails, the list is as it was."""
    statement = "INSERT OR IGNORE INTO carried SELECT ?1, ?2, ?3, count(*) FROM attempts WHERE run = ?1"
    with transaction(store.database):
        added = store.database.execute(statement, (run, schedule, webhook)).rowcount
    try:
        yield
    except BaseException:
        if added:
            with transaction(store.database):
                remove(store, run)
        raise


def remove(store: Store, run: str) -> Listing | None:
    """Within the caller's transaction."""
    statement = "DELETE FROM carried WHERE run = ? RETURNING run, webhook, counted"
    rows = store.database.execute(statement, (run,)).fetchall()
    return Listing(*rows[0]) if rows else None
