"""Every query on runs and the cache."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec import json

from jobcube.errors import InvalidInput, NotFound
from jobcube.folders import RunFolder
from jobcube.store.database import connect, transaction
from jobcube.store.records import (
    AttemptRecord,
    CacheRecord,
    Event,
    RunHead,
    RunRecord,
    RunSpec,
    State,
    StepRecord,
)

_RUN_COLUMNS = ("id", "pipeline", "user", "backend", "state", "reason", "created_at", "finished_at")
_SELECT_RUNS = f"SELECT {', '.join(_RUN_COLUMNS)} FROM runs"
_SELECT_WHOLE = f"SELECT {', '.join(_RUN_COLUMNS)}, spec FROM runs"

NewEvent = tuple[str | None, str, str | None, int, float]  # An Event's fields, less its id.


def _head_fields(row: Iterable[Any]) -> dict[str, Any]:
    fields = dict(zip(_RUN_COLUMNS, row, strict=True))
    return fields | {"state": State(fields["state"])}


class Store:
    """One connection. Use it from one thread at a time."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.database = connect(home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.home, run)

    def write(
        self,
        run_id: str,
        *,
        run: RunRecord | None = None,
        steps: Iterable[StepRecord] = (),
        dropped: Iterable[str] = (),
        attempts: Iterable[AttemptRecord] = (),
        events: Iterable[NewEvent] = (),
    ) -> None:
        """Store all of these changes to one run, or none."""
        execute_many = self.database.executemany
        with transaction(self.database):
            if run:
                self.database.execute(
                    f"INSERT INTO runs ({', '.join(_RUN_COLUMNS)}, spec) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET state = excluded.state, reason = excluded.reason, "
                    "finished_at = excluded.finished_at, spec = excluded.spec",
                    (*(getattr(run, column) for column in _RUN_COLUMNS), json.encode(run.spec)),
                )
            for name in dropped:
                self.database.execute("DELETE FROM steps WHERE run = ? AND name = ?", (run_id, name))
            execute_many(
                "INSERT INTO steps VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
                ((run_id, step.name, json.encode(step)) for step in steps),
            )
            execute_many(
                "INSERT INTO attempts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
                ((run_id, each.attempt.step, each.attempt.number, json.encode(each)) for each in attempts),
            )
            execute_many(
                "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", ((run_id, *event) for event in events)
            )

    def delete_run(self, run: str) -> None:
        with transaction(self.database):
            self.database.execute("DELETE FROM runs WHERE id = ?", (run,))
            for table in ("steps", "attempts", "events", "callbacks"):
                self.database.execute(f"DELETE FROM {table} WHERE run = ?", (run,))

    def find_run(self, name: str, user: str | None = None) -> RunRecord:
        """The run with this id or unique prefix, or the `last`. With `user`, others' runs do not exist."""
        if name == "last":
            found = self.runs(user=user, limit=1)
        else:
            conditions = {"id >= ?": name, "id < ?": name + "~", "+user = ?": user}
            found = self._runs(conditions, "ORDER BY id LIMIT 5") if name else []
        if not found:
            raise NotFound("there are no runs yet" if name == "last" else f"there is no run '{name}'")
        if len(found) > 1:
            raise InvalidInput(f"'{name}' begins several runs' ids: {', '.join(run.id for run in found)}")
        row = self.database.execute(f"{_SELECT_WHOLE} WHERE id = ?", (found[0].id,)).fetchone()
        if not row:  # It has just been deleted.
            raise NotFound(f"there is no run '{name}'")
        return RunRecord(**_head_fields(row[:-1]), spec=json.decode(row[-1], type=RunSpec))

    def runs(
        self,
        *,
        user: str | None = None,
        pipeline: str | None = None,
        state: str | None = None,
        before: str | None = None,
        finished_before: float | None = None,
        limit: int = -1,
    ) -> list[RunHead]:
        """Newest first. `before` is the id of the last run on the previous page."""
        conditions = {
            "user = ?": user,
            "pipeline = ?": pipeline,
            "state = ?": state,
            "seq < (SELECT seq FROM runs WHERE id = ?)": before,
            "finished_at < ?": finished_before,
        }
        return self._runs(conditions, f"ORDER BY seq DESC LIMIT {limit:d}")

    def _runs(self, conditions: dict[str, Any], order: str) -> list[RunHead]:
        given = {condition: value for condition, value in conditions.items() if value is not None}
        rows = self.database.execute(
            f"{_SELECT_RUNS} WHERE {' AND '.join(given) or 'true'} {order}", list(given.values())
        )
        return [RunHead(**_head_fields(row)) for row in rows]

    def steps(self, run: str) -> list[StepRecord]:
        rows = self.database.execute("SELECT record FROM steps WHERE run = ?", (run,))
        return [json.decode(record, type=StepRecord) for (record,) in rows]

    def attempts(self, run: str, step: str | None = None) -> list[AttemptRecord]:
        """In the order they were admitted. `step` is an instance's name."""
        query, values = ("run = ? AND step = ?", [run, step]) if step else ("run = ?", [run])
        rows = self.database.execute(f"SELECT record FROM attempts WHERE {query} ORDER BY rowid", values)
        return [json.decode(record, type=AttemptRecord) for (record,) in rows]

    def events(self, run: str, after: int = 0) -> list[Event]:
        rows = self.database.execute(
            "SELECT id, step, state, reason, attempt, at FROM events WHERE run = ? AND id > ? ORDER BY id",
            (run, after),
        )
        return [Event(*row) for row in rows]

    def last_event(self, run: str) -> int:
        row = self.database.execute("SELECT max(id) FROM events WHERE run = ?", (run,)).fetchone()
        return int(row[0] or 0)

    def request_cancel(self, run: str, level: int) -> None:
        """Level 0 withdraws the request."""
        with transaction(self.database):
            self.database.execute(
                "UPDATE runs SET cancel = iif(:level, max(cancel, :level), 0) WHERE id = :run",
                {"level": level, "run": run},
            )

    def cancel_requested(self, run: str) -> int:
        return int(self.database.execute("SELECT cancel FROM runs WHERE id = ?", (run,)).fetchone()[0])

    def cached(self, key: str) -> CacheRecord | None:
        row = self.database.execute("SELECT record FROM cache WHERE key = ?", (key,)).fetchone()
        return json.decode(row[0], type=CacheRecord) if row else None

    def cache_records(self) -> dict[str, CacheRecord]:
        rows = self.database.execute("SELECT key, record FROM cache")
        return {key: json.decode(record, type=CacheRecord) for key, record in rows}

    def set_cached(self, key: str, record: CacheRecord) -> CacheRecord | None:
        """Returns the record that this replaces, which is then loose.

        A loose record has its own entry as its key. No step finds it, but its files can still be deleted.
        """
        with transaction(self.database):
            replaced = self._loosen(key, self.cached(key))
            self.database.execute("DELETE FROM cache WHERE key = ?", (record.entry,))
            self.database.execute("INSERT INTO cache VALUES (?, ?)", (key, json.encode(record)))
        return replaced

    def loosen_cached(self, records: Mapping[str, CacheRecord]) -> None:
        with transaction(self.database):
            for key, record in records.items():
                if self.cached(key) == record:
                    self._loosen(key, record)

    def _loosen(self, key: str, record: CacheRecord | None) -> CacheRecord | None:
        if record:
            self.database.execute("UPDATE cache SET key = ? WHERE key = ?", (record.entry, key))
        return record

    def forget_loose(self, entries: Iterable[str]) -> None:
        with transaction(self.database):
            self.database.executemany("DELETE FROM cache WHERE key = ?", [(entry,) for entry in entries])
