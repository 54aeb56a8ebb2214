"""Deletes what has been kept for long enough."""

import asyncio
import logging
import time

from jobcube.engine import upkeep
from jobcube.errors import InUse, JobcubeError
from jobcube.server.carrier import Carrier
from jobcube.server.schedules import Schedules

log = logging.getLogger(__name__)


async def expire_for_ever(carrier: Carrier, retention: float) -> None:
    while True:
        before = time.time() - retention
        for run in await asyncio.to_thread(_expired, carrier, before):
            await asyncio.to_thread(_delete, carrier, run, before)
        await asyncio.to_thread(_delete, carrier, None, before)
        await asyncio.sleep(min(max(retention / 10, 0.5), 3600))


def _expired(carrier: Carrier, before: float) -> list[str]:
    """A schedule's last run stays, since its next tick may depend on it."""
    kept = {entry.last_run for entry in Schedules(carrier.store()).entries()}
    return [run.id for run in carrier.store().runs(finished_before=before) if run.id not in kept]


def _delete(carrier: Carrier, run: str | None, before: float) -> None:
    """With no run, the cached results."""
    try:
        if run is None:
            asyncio.run(upkeep.delete_cache(carrier.store(), carrier.config, before))
        elif (found := carrier.find(run)) and (found.finished_at or before) < before:  # Not resumed since.
            carrier.delete(run)
    except InUse:
        pass  # By a service, for as long as that lasts.
    except (JobcubeError, OSError) as error:
        log.warning("cannot delete %s: %s", f"run {run}" if run else "cached results", error)
