"""Starts the runs of schedules. A tick decides its run's id, so a crash cannot make it start twice."""

import asyncio
import hashlib
import logging
import os
import time
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

from jobcube.engine.requests import Options
from jobcube.engine.submission import new_run_id
from jobcube.errors import Forbidden, JobcubeError, NotFound
from jobcube.server import carried
from jobcube.server.carrier import Carrier
from jobcube.server.schedules import Entry, Schedules
from jobcube.server.tokens import Caller, Tokens
from jobcube.store.records import CANCEL_STEPS, State
from jobcube.store.reports import timestamp

RECHECK_SECONDS = 30.0  # Timers do not notice a clock that is set, or a machine that slept.
MAX_OVERLAP = 20
log = logging.getLogger(__name__)


async def keep_time(carrier: Carrier, wake: int) -> None:
    """`wake` is a pipe that is written to when a schedule changes or a run ends."""
    changed = asyncio.Event()
    turns: dict[str, asyncio.Task[float]] = {}
    nudged: set[str] = set()  # Something changed since their turn began.

    def woken() -> None:
        os.read(wake, 4096)
        nudged.update(turns)
        changed.set()

    asyncio.get_running_loop().add_reader(wake, woken)
    while True:
        changed.clear()
        now = time.time()
        earliest, previous, turns = now + RECHECK_SECONDS, turns, {}
        for entry in Schedules(carrier.store()).entries():
            turn = previous.get(entry.id)
            if turn is None or (turn.done() and (entry.id in nudged or _has_come(turn.result(), now))):
                nudged.discard(entry.id)
                turn = asyncio.create_task(asyncio.to_thread(take_turn, carrier, entry, now))
                turn.add_done_callback(lambda _: changed.set())
            elif turn.done():
                earliest = min(earliest, turn.result())
            turns[entry.id] = turn
        with suppress(TimeoutError):
            async with asyncio.timeout(earliest - now):
                await changed.wait()


def _has_come(next_look: float, now: float) -> bool:
    """One that is further off than any is ever set shows that the clock was put back."""
    return next_look <= now or next_look > now + RECHECK_SECONDS


def take_turn(carrier: Carrier, seen: Entry, now: float) -> float:
    """Deal with the ticks that are due, and return when to look again. A refused tick stays due."""
    schedules, later = Schedules(carrier.store()), now + RECHECK_SECONDS
    try:
        while not (entry := schedules.current(seen)).paused:
            tick = next(entry.schedule.ticks(entry.handled_until), None)
            if tick is None or tick > now:
                return min(tick or later, later)
            try:
                waiting = _handle(carrier, entry, tick, now)
            except JobcubeError as error:
                waiting = error.reason
            if waiting:
                with schedules.editing(entry) as entry:
                    entry.note = f"the tick at {_shown(tick)} waits: {waiting}"
                break
    except NotFound:
        pass  # It was removed meanwhile.
    except Exception:
        log.exception("the schedule %s/%s failed", seen.user, seen.name)
    return later


def _handle(carrier: Carrier, entry: Entry, tick: int, now: float) -> str | None:
    """Start or skip the tick, or return what it waits for."""
    schedules, schedule = Schedules(carrier.store()), entry.schedule
    run_id = new_run_id(hashlib.sha256(f"{entry.id} {tick}".encode()).digest())
    note = None
    last = carrier.find(entry.last_run) if entry.last_run else None
    busy = last if last and not last.state.finished else None
    if carrier.find(run_id):
        pass  # The server died just after starting it.
    elif not schedule.catch_up and (superseded := _last_superseded(entry, tick, now)):
        tick, note = superseded, f"skipped missed ticks up to {_shown(superseded)}"
    elif schedule.overlap == "skip" and last and last.created_at <= tick < (last.finished_at or now + 1):
        note = f"skipped the tick at {_shown(tick)}, since run {last.id} was still going"
    elif busy and (schedule.overlap != "allow" or schedule.depends_on_past):
        if schedule.overlap == "replace" and busy.created_at <= tick and not schedule.depends_on_past:
            carrier.cancel(busy.id, CANCEL_STEPS)
        return f"run {busy.id} is still going"
    elif schedule.depends_on_past and last and last.state is not State.SUCCEEDED:
        return f"run {last.id} has not succeeded; resume it, or delete it with `jobcube clean {last.id}`"
    elif carried.count_of_schedule(carrier.store(), entry.id) >= MAX_OVERLAP:
        return f"{MAX_OVERLAP} of its runs are still going"
    else:
        caller = Tokens(carrier.store()).standing(entry.user) if entry.by_token else Caller(entry.user, True)
        if not caller:
            raise Forbidden(f"{entry.user} no longer has a token")
        pipeline = schedules.upload_of(entry).load(carrier.config)
        options = Options(scheduled_at=_local_time(entry, tick), run_id=run_id)
        carrier.submit(caller, pipeline, entry.params, options, entry.backend, entry.id)
    with schedules.editing(entry) as entry:
        entry.handled_until, entry.note = max(entry.handled_until, tick), note
        entry.last_run = entry.last_run if note else run_id
    return None


def _last_superseded(entry: Entry, tick: int, now: float) -> int | None:
    """The last due tick that has a later one due as well."""
    superseded = None
    for following in entry.schedule.ticks(tick):
        if following > now:
            break
        superseded, tick = tick, following
    return superseded


def _local_time(entry: Entry, tick: int) -> str:
    """In the schedule's own zone, so that a nightly run's `strftime` names the day that its owner means."""
    return datetime.fromtimestamp(tick, ZoneInfo(entry.schedule.timezone)).isoformat()


def _shown(tick: int) -> str:
    return timestamp(tick).replace(".000000+00:00", "Z")
