"""For probes and for Prometheus."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from jobcube import queues
from jobcube.server import usage
from jobcube.server.carrier import Carrier
from jobcube.server.replies import Routes
from jobcube.server.routes.common import Server

route = Routes("health")


@route("GET", "/healthz")
async def health(server: Server) -> dict[str, str]:
    """Needs no token. It answers once the runners' loop has."""
    await asyncio.wrap_future(server.background.spawn(asyncio.sleep(0)))
    return {"status": "ok"}


@route("GET", "/metrics", media="text/plain")
def metrics(server: Server) -> Response:
    return Response(generate_latest(_Metrics(server)), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, server: Carrier) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("jobcube_runs", "Stored runs.", labels=["state"])
        for state, count in self._server.store().database.execute(
            "SELECT state, count(*) FROM runs GROUP BY 1"
        ):
            runs.add_metric([state], count)
        yield runs
        yield from self._totals()
        try:
            snapshot = queues.snapshot(self._server.config, self._server.home)
        except queues.Unreachable:
            snapshot = None
        yield GaugeMetricFamily("jobcube_queue_store_up", "Whether the queues can be read.", bool(snapshot))
        yield from _queues(snapshot) if snapshot else ()

    def _totals(self) -> Iterator[Metric]:
        totals = usage.so_far(self._server.store())
        hours = CounterMetricFamily("jobcube_gpu_hours", "Cards held, times hours.", labels=["user", "type"])
        waits = HistogramMetricFamily("jobcube_queue_wait_seconds", "Of admitted attempts.", labels=["queue"])
        for key, value in sorted(totals.items()):
            measure, *labels = key.split("\t")
            if measure == "gpu_hours":
                hours.add_metric(labels, value)
            elif measure == "waited":
                buckets = [
                    ("+Inf" if math.isinf(bound) else str(bound), totals[f"waits\t{labels[0]}\t{bound}"])
                    for bound in usage.WAIT_BUCKETS
                ]
                waits.add_metric(labels[:1], buckets, value)
        yield from (hours, waits)


def _queues(snapshot: queues.Snapshot) -> Iterator[Metric]:
    depth = GaugeMetricFamily("jobcube_queue_depth", "Steps that wait.", labels=["queue"])
    held = GaugeMetricFamily("jobcube_queue_running", "Steps that hold a slot.", labels=["queue"])
    oldest = GaugeMetricFamily(
        "jobcube_queue_oldest_wait_seconds", "Of steps that still wait.", labels=["queue"]
    )
    gpus = GaugeMetricFamily("jobcube_gpus_held", "Cards held now.", labels=["user", "type"])
    for load in snapshot.loads:
        if load.scope == "queue":
            depth.add_metric([load.name], load.waiting)
            held.add_metric([load.name], load.steps)
            seconds = (waiter.seconds for waiter in snapshot.waiting if load.name in waiter.positions)
            oldest.add_metric([load.name], max(seconds, default=0))
    cards: defaultdict[tuple[str, str], float] = defaultdict(float)
    for holder in snapshot.holders:
        if holder.grant.gpus:
            cards[holder.ticket.user, holder.grant.gpu_type or "any"] += holder.grant.gpus
    for labels, count in cards.items():
        gpus.add_metric(labels, count)
    yield from (depth, held, oldest, gpus)
