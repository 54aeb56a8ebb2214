"""The stored schedules. The command line edits them here too, with or without a running server."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, json
from msgspec.structs import asdict

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import Conflict, InvalidInput, NotFound, Problem, suggest
from jobcube.folders import ServerFolder
from jobcube.pipelines.schedule import Schedule
from jobcube.server.tokens import Caller
from jobcube.server.uploads import Upload
from jobcube.server.vetting import check_host
from jobcube.store.database import transaction
from jobcube.store.ownership import wake_owner
from jobcube.store.reports import optional_timestamp
from jobcube.store.store import Store


class Entry(Struct, kw_only=True):
    id: str  # With a tick, it decides the run's id. It outlives a replacement.
    user: str
    name: str
    inputs: str  # The name of the folder that holds its pipeline and files.
    schedule: Schedule
    params: dict[str, Any]
    backend: str | None
    by_token: bool  # Otherwise by someone who may write to the state folder itself.
    handled_until: float  # No tick up to this time will start again, whatever the clock does.
    paused: bool = False
    last_run: str | None = None
    note: str | None = None  # Why the last tick did not start, or has not yet.


class ScheduleReport(Schedule, frozen=True, kw_only=True):
    name: str
    user: str
    params: dict[str, Any]
    paused: bool
    next_tick: str | None
    last_run: str | None
    note: str | None


def _report(entry: Entry) -> ScheduleReport:
    tick = None if entry.paused else next(entry.schedule.ticks(entry.handled_until), None)
    return ScheduleReport(
        **asdict(entry.schedule),
        name=entry.name,
        user=entry.user,
        params=entry.params,
        paused=entry.paused,
        last_run=entry.last_run,
        note=entry.note,
        next_tick=optional_timestamp(tick),
    )


def _times(entry: Entry) -> tuple[str, str]:
    return entry.schedule.cron, entry.schedule.timezone


class Schedules:
    """A `name` is NAME, or for an administrator also USER/NAME."""

    def __init__(self, store: Store) -> None:
        self._database, self._folder = store.database, ServerFolder(store.home)

    def entries(self, user: str | None = None) -> list[Entry]:
        query = "SELECT record FROM schedules WHERE user = coalesce(?, user) ORDER BY user, name"
        return [json.decode(record, type=Entry) for (record,) in self._database.execute(query, (user,))]

    def reports(self, caller: Caller) -> list[ScheduleReport]:
        return list(map(_report, self.entries(caller.scope)))

    def upload_of(self, entry: Entry) -> Upload:
        return Upload(self._folder.schedules / entry.inputs)

    def add(
        self,
        caller: Caller,
        upload: Upload,
        config: Config,
        params: Mapping[str, Any],
        *,
        name: str | None = None,
        backend: str | None = None,
    ) -> ScheduleReport:
        """One of the same name is replaced, and the new one carries on from its last tick."""
        pipeline = upload.load(config, params)
        if not pipeline.schedule:
            raise InvalidInput(
                Problem("has no `schedule`; add one, such as schedule: '0 3 * * *'", pipeline.file)
            )
        if pipeline.schedule.webhook:
            check_host(pipeline.schedule.webhook, config.serve, "schedule.webhook")
        if "/" in (name := name or pipeline.name) or name in (".", ".."):
            raise InvalidInput(f"'{name}' cannot name a schedule; give it another name")
        bound = pipelines.bind_params(pipeline, params)
        entry = Entry(
            id=os.urandom(16).hex(),
            user=caller.user,
            name=name,
            inputs=os.urandom(16).hex(),
            schedule=pipeline.schedule,
            params={key: bound[key] for key in params},
            backend=backend,
            by_token=bool(caller.token),
            handled_until=time.time(),
        )
        self._folder.schedules.mkdir(mode=0o700, parents=True, exist_ok=True)
        upload.root.rename(self._folder.schedules / entry.inputs)
        with transaction(self._database):
            if old := self._get(entry.user, name):
                entry.id, entry.paused, entry.last_run = old.id, old.paused, old.last_run
                if _times(old) == _times(entry):
                    entry.handled_until = old.handled_until
                else:
                    entry.handled_until = max(old.handled_until, entry.handled_until)
            self._put(entry)
        if old:
            self._drop_inputs(old)
        wake_owner(self._folder)
        return _report(entry)

    def set_paused(self, caller: Caller, name: str, paused: bool) -> ScheduleReport:
        """Ticks that fall in a pause never run."""
        with self.editing(self._find(caller, name)) as entry:
            if entry.paused and not paused:
                entry.handled_until = max(entry.handled_until, time.time())
            entry.paused, entry.note = paused, None
        wake_owner(self._folder)
        return _report(entry)

    def remove(self, caller: Caller, name: str) -> ScheduleReport:
        """Its runs stay, and carry on."""
        with transaction(self._database):
            entry = self._find(caller, name)
            self._database.execute(
                "DELETE FROM schedules WHERE user = ? AND name = ?", (entry.user, entry.name)
            )
        self._drop_inputs(entry)
        return _report(entry)

    def current(self, seen: Entry) -> Entry:
        if not (entry := self._get(seen.user, seen.name)) or entry.id != seen.id:
            raise NotFound(f"the schedule '{seen.name}' has been removed")
        return entry

    @contextmanager
    def editing(self, seen: Entry) -> Iterator[Entry]:
        with transaction(self._database):
            yield (entry := self.current(seen))
            self._put(entry)

    def _find(self, caller: Caller, name: str) -> Entry:
        entries = self.entries(caller.scope)
        found = [each for each in entries if f"{each.user}/{each.name}" in (name, f"{caller.user}/{name}")]
        found = found or [each for each in entries if each.name == name]
        if not found:
            raise NotFound(f"there is no schedule '{name}'{suggest(name, {each.name for each in entries})}")
        if len(found) > 1:
            raise Conflict(f"several users have a schedule '{name}'; write USER/{name}")
        return found[0]

    def _get(self, user: str, name: str) -> Entry | None:
        query = "SELECT record FROM schedules WHERE user = ? AND name = ?"
        row = self._database.execute(query, (user, name)).fetchone()
        return json.decode(row[0], type=Entry) if row else None

    def _put(self, entry: Entry) -> None:
        self._database.execute(
            "REPLACE INTO schedules VALUES (?, ?, ?)", (entry.user, entry.name, json.encode(entry))
        )

    def _drop_inputs(self, entry: Entry) -> None:
        shutil.rmtree(self._folder.schedules / entry.inputs, ignore_errors=True)
