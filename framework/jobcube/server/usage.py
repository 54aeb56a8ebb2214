"""GPU time and waits, added up from attempts. The totals outlive the runs that they came from."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable

from jobcube.scheduling.slots import read_slot
from jobcube.server import carried
from jobcube.store.records import AttemptRecord, RunRecord
from jobcube.store.store import Store

WAIT_BUCKETS = (1, 10, 60, 300, 1800, 3600, 4 * 3600, 24 * 3600, math.inf)
Totals = defaultdict[str, float]  # By "measure\tlabel\tlabel".


def tally(run: RunRecord, attempts: Iterable[AttemptRecord]) -> Totals:
    totals: Totals = defaultdict(float)
    for each in attempts:
        placement, waited = each.attempt.placement, max(0, each.admitted_at - each.queued_at)
        queue = placement.queue or "none"
        totals[f"waited\t{queue}\t"] += waited
        for bound in WAIT_BUCKETS:
            totals[f"waits\t{queue}\t{bound}"] += waited <= bound
        if (slot := read_slot(placement.slot)) and slot.grant.gpus:
            held = max(0, (each.finished_at or time.time()) - each.admitted_at)
            totals[f"gpu_hours\t{run.user}\t{placement.gpu_type or 'any'}"] += slot.grant.gpus * held / 3600
    return totals


def add(store: Store, totals: Totals) -> None:
    statement = "INSERT INTO totals VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"
    store.database.executemany(statement, totals.items())


def so_far(store: Store) -> Totals:
    """The stored totals, and those of the runs under way."""
    with store.database:
        store.database.execute("BEGIN")  # A run that ends meanwhile counts once.
        totals: Totals = defaultdict(float, store.database.execute("SELECT * FROM totals"))
        for listing in carried.listings(store):
            if attempts := store.attempts(listing.run)[listing.counted :]:
                for key, value in tally(store.find_run(listing.run), attempts).items():
                    totals[key] += value
    return totals
