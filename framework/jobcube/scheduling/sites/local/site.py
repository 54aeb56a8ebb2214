"""Offers of this machine's cards. Each replica gets cards of its own, even when it asked for a share."""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.placement.discovery import Stock, discover
from jobcube.placement.picking import Pool, called, pick_for_all
from jobcube.placement.quantities import counted
from jobcube.queues.model import Grant, Option, Ticket
from jobcube.resources import Placement
from jobcube.scheduling.holders import ticket_for
from jobcube.scheduling.offers import Offer, Offers, Request, cpu_offer
from jobcube.scheduling.sites import Place
from jobcube.scheduling.sites.local.nvml import LocalCard, local_cards
from jobcube.scheduling.slots import lasting_grant, read_slot
from jobcube.store.store import Store

WITHOUT_GPUS = "run it on the CPU with --no-gpu, or on a cluster with --backend kubernetes"


def local_pools(catalogue: Mapping[str, GpuType], cards: Sequence[LocalCard]) -> list[Pool]:
    """The catalogue may describe a cluster, so a card that it does not name is a type by itself."""
    stocks = [Stock(model=card.model, count=1, memory=card.memory) for card in cards]
    pools = [
        Pool(name=name, gpu_type=gpu_type, stocks=tuple(named))
        for name, gpu_type in catalogue.items()
        if (named := called(name, gpu_type, stocks))
    ]
    for name, gpu_type in discover(stocks).items():
        alike = tuple(stock for stock in stocks if stock.type_name == name)
        if not any(alike[0] in pool.stocks for pool in pools):
            pools.append(Pool(name=name, gpu_type=gpu_type, stocks=alike))
    return pools


class LocalSite:
    def __init__(self, home: Path) -> None:
        self.warnings: list[str] = []
        self._home = home
        self._cards: list[LocalCard] = []
        self._reading: asyncio.Task[list[LocalCard]] | None = None

    async def prepare(self, request: Request) -> None:
        """Which cards are idle changes, so read again, but once for all the steps that ask together."""
        if not request.gpus:
            return
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(asyncio.to_thread(local_cards))
        self._cards = await asyncio.shield(self._reading)

    async def follow(self, changed: Callable[[], None], *, usage: bool) -> None:
        """Cards do not come and go."""

    async def place(self) -> Place:
        return Place("local", socket.gethostname(), str(self._home))

    async def holders(self) -> list[tuple[Ticket, Grant]]:
        from jobcube.backends.local.services.records import Records

        place = await self.place()
        serving = [
            (replace(ticket_for(version.attempt, service.owner, place), permanent=True), grant)
            for service in Records(self._home).all()
            if (version := service.serving) and (grant := lasting_grant(version.attempt.placement.slot))
        ]
        with Store(self._home) as store:
            return serving + [
                (ticket_for(record.attempt, run.user, place), slot.grant)
                for run in store.runs(state="running")
                if run.backend == "local"
                for record in store.attempts(run.id)
                if record.ending is None and (slot := read_slot(record.attempt.placement.slot))
            ]

    async def close(self) -> None:
        """Nothing stays open."""

    def offers(self, config: Config, request: Request) -> Offers:
        if not request.gpus:
            return Offers([cpu_offer(request.task)])
        if not self._cards:
            return Offers(refused=[f"it asks for a GPU, and NVML finds none on this machine; {WITHOUT_GPUS}"])
        pools, refused = pick_for_all(request.gpus, local_pools(config.gpu_types, self._cards))
        wanted = sum(role.replicas * role.resources.gpu.count for role in request.gpu_roles)
        idle, busy = list[Offer](), list[Offer]()
        for pool in pools:
            models = {stock.model for stock in pool.stocks}
            cards = sorted((card for card in self._cards if card.model in models), key=lambda card: card.busy)
            if wanted > len(cards):
                has = counted(len(cards), "such card")
                refused.append(f"{pool.name}: this machine has {has}, and the step needs {wanted} at once")
                continue
            queue = request.task.queue or pool.queue
            option = Option(
                queue=queue,
                gpu_type=pool.name,
                gpus=wanted,
                pool=socket.gethostname(),
                cards=tuple(card.uuid for card in cards),
            )
            offer = Offer(option, Placement(queue=queue, gpu_type=pool.name))
            (busy if cards[wanted - 1].busy else idle).append(offer)
        return Offers(idle + busy, refused if idle or busy else [*refused, f"or {WITHOUT_GPUS}"])
