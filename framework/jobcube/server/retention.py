"""Deletes what has been kept for long enough."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jobcube.errors import InUse, JobcubeError
from jobcube.server.carrier import Carrier
from jobcube.server.schedules import Schedules

log = logging.getLogger(__name__)


async def expire_for_ever(carrier: Carrier, retention: float) -> None:
    while True:
        before = time.time() - retention
        for run in await asyncio.to_thread(_expired, carrier, before):
            with _trying_to_delete(f"run {run}"):
                await asyncio.to_thread(_delete_run, carrier, run, before)
        with _trying_to_delete("cached results"):
            await asyncio.to_thread(carrier.delete_cache, before)
        await asyncio.sleep(min(max(retention / 10, 0.5), 3600))


def _expired(carrier: Carrier, before: float) -> list[str]:
    """A schedule's last run stays, since its next tick may depend on it."""
    kept = {entry.last_run for entry in Schedules(carrier.store()).entries()}
    return [run.id for run in carrier.store().runs(finished_before=before) if run.id not in kept]


def _delete_run(carrier: Carrier, run_id: str, before: float) -> None:
    run = carrier.find(run_id)
    if run and run.finished_at and run.finished_at < before:  # It has not been resumed since it was listed.
        carrier.delete(run_id)


@contextmanager
def _trying_to_delete(what: str) -> Iterator[None]:
    try:
        yield
    except InUse:
        pass  # By a service, for as long as that lasts.
    except (JobcubeError, OSError) as error:
        log.warning("cannot delete %s: %s", what, error)
