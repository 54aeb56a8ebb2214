"""The owner's view of one run's records. Changes gather here, and are stored together."""

import asyncio
import time
from contextlib import suppress

from jobcube.store.database import StoreError
from jobcube.store.records import AttemptRecord, RunRecord, State, StepRecord
from jobcube.store.store import NewEvent, Store

# How long a change may wait to share a commit. Anything that must be stored first calls `commit`.
COMMIT_DELAY = 0.02


class Journal:
    def __init__(self, store: Store, run: RunRecord) -> None:
        self.store = store
        self.run = run
        self.steps: dict[str, list[StepRecord]] = {}
        for record in store.steps(run.id):
            self.steps.setdefault(record.step, []).append(record)
        attempts = store.attempts(run.id)
        self.unreleased = [record for record in attempts if not record.released]  # By earlier runners.
        self.last_attempt = {record.attempt.step: record.attempt.number for record in attempts}
        self._run_changed = False
        self._changed_steps: dict[str, StepRecord] = {}
        self._dropped: list[str] = []
        self._changed_attempts: dict[int, AttemptRecord] = {}
        self._events: list[NewEvent] = []
        self._timer: asyncio.TimerHandle | None = None

    def explain_run(self, reason: str | None) -> None:
        self.move_run(self.run.state, reason)

    def move_run(self, state: State, reason: str | None = None) -> None:
        self.run.state, self.run.reason = state, reason
        self.run.finished_at = time.time() if state.finished else None
        self._run_changed = True
        self._events.append((None, state, reason, 0, time.time()))
        self._commit_soon()

    def move(self, record: StepRecord, state: State, reason: str | None = None) -> None:
        name, now = record.name, time.time()
        record.state, record.reason = state, reason
        record.finished_at = (record.finished_at or now) if state.finished else None
        self._events.append((name, state, reason, self.last_attempt.get(name, 0), now))
        self.save(record)

    def conclude(self, record: StepRecord, state: State, reason: str | None) -> None:
        """Give a ready step its result, which stands for any later runner that is not asked for another."""
        record.result_id = f"{self.run.id}/{record.name}/{self.last_attempt.get(record.name, 0)}"
        self.move(record, state, reason)

    def reset(self, record: StepRecord, reason: str) -> None:
        record.forget_result()
        self.move(record, State.WAITING, reason)

    def save(self, record: StepRecord) -> None:
        self._changed_steps[record.name] = record
        self._commit_soon()

    def set_records(self, step: str, records: list[StepRecord]) -> None:
        """Make these the step's only records."""
        names = {record.name for record in records}
        for old in self.steps.get(step, ()):
            if old.name not in names:
                self._changed_steps.pop(old.name, None)
                self._dropped.append(old.name)
        self.steps[step] = records

    def save_attempt(self, record: AttemptRecord) -> None:
        self._changed_attempts[id(record)] = record
        self._commit_soon()

    def commit(self) -> None:
        if not (self._run_changed or self._changed_steps or self._changed_attempts or self._dropped):
            return
        self.store.write(
            self.run.id,
            run=self.run if self._run_changed else None,
            steps=self._changed_steps.values(),
            dropped=self._dropped,
            attempts=self._changed_attempts.values(),
            events=self._events,
        )
        self._run_changed = False
        for pending in (self._changed_steps, self._dropped, self._changed_attempts, self._events):
            pending.clear()

    def commit_attempt(self, record: AttemptRecord) -> None:
        """Commit, unless this record is stored already."""
        if id(record) in self._changed_attempts:
            self.commit()

    def try_commit(self) -> None:
        """On a full disk the changes stay here, for the next commit that matters to store or report."""
        with suppress(StoreError):
            self.commit()

    def _commit_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(COMMIT_DELAY, self._commit_when_due)

    def _commit_when_due(self) -> None:
        self._timer = None
        self.try_commit()
