"""The life of one step instance: cache, queue, attempts and retries."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from jobcube import pipelines, storage
from jobcube.engine.caching import StepCache
from jobcube.engine.graph import Instance
from jobcube.engine.journal import Journal
from jobcube.engine.plan import Plan
from jobcube.errors import InvalidInput, JobcubeError
from jobcube.placement.advice import right_size
from jobcube.store.database import StoreError
from jobcube.store.records import AttemptRecord, State
from jobcube.units import format_duration
from jobcube.workload import Attempt, Ending, Outcome

MAX_DISRUPTIONS = 5  # Evictions and lost nodes that cost no retry. Later ones do.
MAX_BACKOFF = 300.0  # Doubling stops here.
CANCELLED = "the run was cancelled"


def record_outcome(journal: Journal, record: AttemptRecord, outcome: Outcome) -> None:
    record.ending, record.reason = outcome.ending, outcome.reason
    record.exit_code, record.replica, record.usage = outcome.exit_code, outcome.replica, outcome.usage
    record.started_at = outcome.started_at or record.started_at
    record.finished_at = outcome.finished_at or time.time()
    journal.save_attempt(record)


def stop_attempt(plan: Plan, journal: Journal, record: AttemptRecord) -> None:
    """Stored first, since the next runner may be the one to see it end."""
    record.stopping = True
    journal.save_attempt(record)
    journal.try_commit()
    plan.driver(record.attempt).stop(record.attempt)


async def release(plan: Plan, journal: Journal, record: AttemptRecord) -> None:
    """In this order: the result is stored, then its objects are gone, then its slot is free."""
    if not record.attempt.placement.slot:
        await asyncio.sleep(0)  # Nobody waits for this, so the next step goes first and shares its commit.
    journal.commit_attempt(record)
    if record.attempt.service:
        await plan.rollouts.release(record.attempt, keep=record.ending is Ending.SUCCEEDED)
    else:
        await plan.backend.release(record.attempt)
        await plan.scheduler.release(record.attempt)
    record.released = True
    journal.save_attempt(record)


class Execution:
    """It is also the backend's Observer. `inherited` is an attempt that an earlier runner started."""

    def __init__(
        self,
        plan: Plan,
        journal: Journal,
        instance: Instance,
        background: Callable[[Coroutine[Any, Any, None]], object],
        inherited: AttemptRecord | None = None,
    ) -> None:
        self.instance = instance
        self._plan, self._journal, self._background = plan, journal, background
        self._record, self._task = instance.record, instance.task
        self._live = inherited
        self._stopped = False
        self._wait: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Returns when the step's record has its last state."""
        record, wanted = self._record, self._task.cache
        cache = wanted and StepCache(self._plan, self._journal, record, wanted)
        if cache and not self._live and await cache.restore():
            record.started_at = time.time()
            self._journal.move(record, State.SUCCEEDED, record.reason)
            return
        try:
            while (delay := await self._attempt()) is not None:
                async with self._stoppable():
                    await asyncio.sleep(delay)
        except _Stopped:
            self._end(State.CANCELLED, CANCELLED)
        except InvalidInput as error:
            self._end(State.FAILED, error.reason)
        if cache and record.state is State.SUCCEEDED:
            self._journal.commit()
            await cache.save()

    def stop(self) -> None:
        self._stopped = True
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)
        elif self._live:
            stop_attempt(self._plan, self._journal, self._live)

    @asynccontextmanager
    async def _stoppable(self) -> AsyncIterator[None]:
        if self._stopped:
            raise _Stopped
        try:
            async with asyncio.timeout(None) as self._wait:
                yield
        except TimeoutError:
            if not self._stopped:
                raise
        finally:
            self._wait = None
        if self._stopped:
            raise _Stopped

    async def _attempt(self) -> float | None:
        """Make one attempt. Returns the seconds to wait before another, if there is to be one."""
        outcome = await (self._adopt(self._live) if self._live else self._start())
        assert self._live
        attempt, self._live = self._live, None
        outcome = self._take_outputs(outcome)
        if storage.uses(self._task, "callback"):
            workload = self._plan.workload(self._record, attempt.attempt, self._task)
            self._note(await storage.report(self._plan.config, workload, outcome))
        record_outcome(self._journal, attempt, outcome)
        delay = self._judge(attempt, outcome)
        releasing = release(self._plan, self._journal, attempt)
        if delay is None:
            self._background(releasing)
        else:
            await releasing
        return delay

    async def _adopt(self, live: AttemptRecord) -> Outcome:
        await self._plan.scheduler.readmit(live.attempt)
        if self._stopped:
            asyncio.get_running_loop().call_soon(self.stop)
        return await self._plan.driver(live.attempt).adopt(live.attempt, self)

    async def _start(self) -> Outcome:
        plan, journal, record = self._plan, self._journal, self._record
        queued_at = time.time()
        attempt = plan.attempt(record.name, journal.last_attempt.get(record.name, 0) + 1, self._task)
        attempt = await self._admit(attempt)
        placement = attempt.placement
        record.attempts += 1
        record.gpu_type, record.queue = placement.gpu_type, placement.queue
        self._note(placement.note)
        journal.last_attempt[record.name] = attempt.number
        self._live = AttemptRecord(attempt=attempt, queued_at=queued_at, admitted_at=time.time())
        journal.save_attempt(self._live)
        journal.move(record, State.PENDING, "starting")
        journal.commit()  # The intent: after a crash, this is how its work is found.
        try:
            return await plan.driver(attempt).run(plan.workload(record, attempt, self._task), self)
        except StoreError:
            raise
        except JobcubeError as error:
            return Outcome(Ending.REFUSED, error.reason)

    async def _admit(self, attempt: Attempt) -> Attempt:
        gate = self._plan.rollouts if attempt.service else self._plan.scheduler
        try:
            async with self._stoppable():
                placement = await gate.admit(attempt, self._task, self._queued)
        except _Stopped:
            await self._plan.scheduler.release(attempt)
            raise
        return replace(attempt, placement=placement)

    def _take_outputs(self, outcome: Outcome) -> Outcome:
        if outcome.ending is Ending.SUCCEEDED:
            try:
                self._record.outputs = pipelines.read_outputs(self.instance.step, outcome.outputs)
            except InvalidInput as error:
                return replace(outcome, ending=Ending.FAILED, reason=error.reason)
        elif own_words := re.findall("^reason=(.{1,300})", outcome.outputs.decode(errors="replace"), re.M):
            return replace(outcome, reason=f"{outcome.reason}: {own_words[-1]}")
        return outcome

    def _note(self, note: str | None) -> None:
        if note and note not in self._record.notes:
            self._record.notes += (note,)

    def _judge(self, attempt: AttemptRecord, outcome: Outcome) -> float | None:
        record, task, ending = self._record, self._task, outcome.ending
        if ending is Ending.NEVER_STARTED:
            record.attempts -= 1
        elif ending is not Ending.REFUSED:
            record.fresh = False
        record.started_at = min(filter(None, (record.started_at, attempt.started_at)), default=None)
        if ending is Ending.SUCCEEDED:
            assert attempt.finished_at
            seconds = attempt.finished_at - (attempt.started_at or attempt.admitted_at)
            self._note(right_size(task, outcome.usage, seconds))
            self._end(State.SUCCEEDED, None, attempt.finished_at)
        elif self._stopped or ending is Ending.STOPPED:
            self._end(State.CANCELLED, CANCELLED, attempt.finished_at)
        elif ending is Ending.NEVER_STARTED:
            return 0
        elif attempt.stopping:
            self._queued(record.queue, "an earlier runner stopped it; starting again, which costs no retry")
            return 0
        elif ending is Ending.DISRUPTED and record.disruptions < MAX_DISRUPTIONS:
            record.disruptions += 1
            self._queued(record.queue, f"{outcome.reason}; starting again, which costs no retry")
            return 0
        elif ending is not Ending.REFUSED and record.failures < task.retries:
            delay: float = max(task.backoff, min(task.backoff * 2 ** min(record.failures, 30), MAX_BACKOFF))
            record.failures += 1
            retry = f"retry {record.failures} of {task.retries} in {format_duration(delay)}"
            self._queued(record.queue, f"{outcome.reason}; {retry}")
            return delay
        else:
            self._end(State.FAILED, outcome.reason, attempt.finished_at)
        return None

    def _end(self, state: State, reason: str | None, at: float | None = None) -> None:
        self._record.finished_at, self._record.forced = at, False
        self._journal.conclude(self._record, state, reason)

    def _queued(self, queue: str | None, reason: str) -> None:
        self._record.queue = queue
        self._report(State.QUEUED, reason)

    def _report(self, state: State, reason: str | None) -> None:
        if (self._record.state, self._record.reason) != (state, reason):
            self._journal.move(self._record, state, reason)

    def created(self, handle: str) -> None:
        assert self._live
        self._live.attempt = replace(self._live.attempt, handle=handle)
        self._journal.save_attempt(self._live)
        self._journal.try_commit()
        self._plan.scheduler.started(self._live.attempt)

    def pending(self, reason: str) -> None:
        self._report(State.PENDING, reason)

    def running(self, reason: str | None = None) -> None:
        assert self._live
        if not self._live.started_at:
            self._live.started_at = time.time()
            self._record.started_at = self._record.started_at or self._live.started_at
            self._journal.save_attempt(self._live)
            self._plan.scheduler.started(self._live.attempt)
        self._report(State.RUNNING, reason)


class _Stopped(Exception):
    """The step was cancelled while it had no attempt under way."""
