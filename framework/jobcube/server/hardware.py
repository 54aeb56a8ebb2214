"""How many cards of each type the cluster has, and how many of them no pod holds."""

import asyncio
import threading
import time
from contextlib import suppress

from msgspec import Struct

from jobcube import backends
from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.errors import JobcubeError
from jobcube.placement import hami
from jobcube.placement.discovery import Stock, stocks_of
from jobcube.placement.inventory import Cluster
from jobcube.placement.objects import reserved
from jobcube.placement.picking import pools_of

FRESH_SECONDS = 5.0


class Cards(Struct, frozen=True):
    cards: int | None = None
    free: int | None = None  # None without the right to see every namespace's pods.


class Hardware:
    """However many pages ask, the cluster is read at most once in a few seconds."""

    def __init__(self, config: Config) -> None:
        self._config, self._lock = config, threading.Lock()
        self._read_at = -FRESH_SECONDS
        self._cluster, self._sees_pods = Cluster(nodes=None), False

    def count(self, name: str, gpu_type: GpuType) -> Cards:
        # Whoever finds a reading under way makes do with the last.
        if self._config.backend == "kubernetes" and self._lock.acquire(blocking=False):
            try:
                if time.monotonic() - self._read_at > FRESH_SECONDS:
                    with suppress(JobcubeError):
                        asyncio.run(self._read())
                    self._read_at = time.monotonic()
            finally:
                self._lock.release()
        if self._cluster.nodes is None:
            return Cards()
        pools = pools_of({name: gpu_type}, stocks_of(self._cluster.nodes, [gpu_type.resource_name]))
        stocks = [stock for pool in pools for stock in pool.stocks]
        return Cards(
            sum(each.count for each in stocks), sum(map(self._free, stocks)) if self._sees_pods else None
        )

    async def _read(self) -> None:
        from jobcube.backends.kubernetes.client import Client
        from jobcube.scheduling.sites.kubernetes import view

        client = Client(backends.pin(self._config).kubernetes, patience=2)
        try:
            cluster = await view.read_cluster(client)
            self._sees_pods = await view.read_pods(client, cluster)
            self._cluster = cluster
        finally:
            await client.close()

    def _free(self, stock: Stock) -> int:
        pods = self._cluster.pods.get(stock.node, [])
        if stock.cards:
            in_use = hami.usage(pods)
            return sum(card.usable and card.id not in in_use for card in stock.cards)
        return max(0, stock.count - reserved(pods).get(stock.resource, 0) // 1000)
