"""A run's events and logs as one stream, for any viewer in any process.

Viewers read what the runner stored, so a slow or blocked one never holds up a step.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from jobcube.errors import NotFound, suggest
from jobcube.store.records import AttemptRecord, Event, State
from jobcube.store.store import Store

CHUNK_BYTES = 256 * 1024
ENDING_BYTES = 4096
_UNDER_WAY = (State.PENDING, State.RUNNING)


class LogText(Struct, frozen=True):
    """Whole lines, but for the end of a log and for a line longer than a chunk."""

    step: str
    attempt: int
    replica: str
    text: bytes

    @property
    def source(self) -> str:
        return self.step if self.replica == "main" else f"{self.step} {self.replica}"


class _Tail:
    def __init__(self, path: str, step: str, attempt: int, replica: str) -> None:
        self.path, self.step, self.attempt, self.replica = path, step, attempt, replica
        self.offset = 0

    def read(self, *, to_end: bool, backlog: int | None) -> Iterator[LogText]:
        try:
            size = os.stat(self.path).st_size
        except FileNotFoundError:
            return
        if size <= self.offset:
            return
        with open(self.path, "rb") as log:
            if backlog and size - self.offset > backlog:
                notice = f"[{size - backlog - self.offset} bytes not shown; `jobcube logs` has them]\n"
                yield LogText(self.step, self.attempt, self.replica, notice.encode())
                self.offset = size - backlog
            while text := os.pread(log.fileno(), min(CHUNK_BYTES, size - self.offset), self.offset):
                if not (to_end and self.offset + len(text) == size):
                    # A progress bar ends its updates with a carriage return.
                    end = text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1
                    if not end and len(text) < CHUNK_BYTES:
                        return
                    text = text[: end or None]
                self.offset += len(text)
                yield LogText(self.step, self.attempt, self.replica, text)


class Feed:
    """`step` is a step or an instance. `backlog` skips all but that many unread bytes of each log."""

    def __init__(
        self,
        store: Store,
        run: str,
        *,
        step: str | None = None,
        after: int = 0,
        backlog: int | None = None,
        logs: bool = True,
    ) -> None:
        self._store, self._run, self._step, self._backlog = store, run, step, backlog
        self._cursor, self._logs, self._folder = after, logs, store.folder(run)
        self._tails: dict[str, list[_Tail]] = {}  # Of each step's attempt under way.
        self._latest: dict[str, int] = {}  # The number of each step's last attempt so far.
        if step:
            names = {name for record in store.steps(run) for name in (record.step, record.name)}
            if step not in names:
                raise NotFound(f"run {run} has no step '{step}'{suggest(step, names)}")
        if after and logs:
            self._catch_up(after)

    def poll(self, *, last: bool = False) -> Iterator[Event | LogText]:
        """All that is new. The `last` poll also gives lines that have not ended yet."""
        for event in self._store.events(self._run, self._cursor):
            self._cursor = event.id
            if event.step is None:
                yield event
            elif self._wants(event.step):
                if self._logs:
                    yield from self._follow(event.step, event)
                yield event
        for tails in self._tails.values():
            yield from self._read(tails, to_end=last)

    def _wants(self, instance: str) -> bool:
        return self._step in (None, instance, step_of(instance))

    def _catch_up(self, after: int) -> None:
        """Pass over the attempts that had ended by that event, and follow those that were under way."""
        earlier = (event for event in self._store.events(self._run) if event.id <= after)
        for step, event in {event.step: event for event in earlier if event.step}.items():
            self._latest[step] = event.attempt
            if event.attempt and event.state in _UNDER_WAY and self._wants(step):
                self._open(step, event.attempt)

    def _follow(self, step: str, event: Event) -> Iterator[LogText]:
        """What is left of the logs that this event ends."""
        if event.attempt > self._latest.get(step, 0):
            self._latest[step] = event.attempt
            yield from self._read(self._tails.pop(step, []), to_end=True)
            self._open(step, event.attempt)
        if event.state not in _UNDER_WAY:
            yield from self._read(self._tails.pop(step, []), to_end=True)

    def _open(self, step: str, number: int) -> None:
        attempts = self._store.attempts(self._run, step)
        attempt = next(each.attempt for each in attempts if each.attempt.number == number)
        self._tails[step] = [
            _Tail(self._folder.log_name(attempt.name, replica.name), step, number, replica.name)
            for replica in attempt.replicas
        ]

    def _read(self, tails: list[_Tail], *, to_end: bool) -> Iterator[LogText]:
        for tail in tails:
            yield from tail.read(to_end=to_end, backlog=self._backlog)


def step_of(instance: str) -> str:
    """`train` for `train[3]`, and for `train` itself."""
    return instance.partition("[")[0]


def log_path(store: Store, record: AttemptRecord, replica: str | None = None) -> Path:
    """By default, that of the replica that failed first, or else of rank 0."""
    attempt = record.attempt
    return store.folder(attempt.run).log(attempt.name, replica or record.replica or attempt.replicas[0].name)


def log_ending(store: Store, record: AttemptRecord) -> bytes:
    with suppress(FileNotFoundError), open(log_path(store, record), "rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - ENDING_BYTES))
        return log.read()
    return b""
