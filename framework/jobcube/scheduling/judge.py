"""Which ways to run a request are acceptable at all, under the settings and on the hardware."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from jobcube import queues
from jobcube.config import Config
from jobcube.errors import suggest
from jobcube.placement.picking import pools_of
from jobcube.scheduling import services
from jobcube.scheduling.offers import CPU_QUEUE, Offers, Request
from jobcube.scheduling.sites import Site
from jobcube.scheduling.slots import read_slot

_OF_A_CARD = re.compile(r"gpu-queue-[\w.-]+")


class Finding(NamedTuple):
    message: str
    is_warning: bool


class Judge:
    def __init__(self, config: Config, site: Site, user: str, store: str) -> None:
        self.config = config  # Replaced when an administrator stores a change.
        self._site, self._user, self._store = site, user, store
        self._findings: dict[str, list[Finding]] = {}

    async def findings(self, request: Request) -> list[Finding]:
        """Each shape of request is judged once."""
        if (shape := request.shape) not in self._findings:
            self._findings[shape] = await self._judge(request)
        return self._findings[shape]

    def offers(self, request: Request) -> Offers:
        """The site must have been prepared for it."""
        config = self.config
        if request.hopeful:
            enabled = {name: replace(entry, enabled=True) for name, entry in config.gpu_types.items()}
            config = replace(config, gpu_types=enabled)
        offered = self._site.offers(config, request)
        offers = Offers([], offered.refused)
        previous = request.replaces and read_slot(request.replaces.placement.slot)
        holds_some = previous and previous.counts_in(self._store, same_namespace=True)
        for offer in offered.acceptable:
            if refusal := queues.refusal(config, request.owner or self._user, offer.option):
                offers.refused.append(refusal)
            else:
                offers.acceptable.append(services.credited(offer, request) if holds_some else offer)
        return offers

    async def _judge(self, request: Request) -> list[Finding]:
        if mistake := self._unknown_queue(request.task.queue):
            return [Finding(mistake, is_warning=False)]
        await self._site.prepare(request)
        offers = self.offers(request)
        if not offers.acceptable:
            return [Finding(f"can never start: {'; '.join(offers.refused)}", is_warning=False)]
        # A type that the step names and cannot have is probably a slip.
        return [Finding(reason, is_warning=True) for reason in offers.refused if request.names_types]

    def _unknown_queue(self, queue: str | None) -> str | None:
        catalogue = self.config.gpu_types
        known = {CPU_QUEUE, *self.config.queues, *(pool.queue for pool in pools_of(catalogue, ()))}
        # With no catalogue, the types and so the names of their queues come from the cards themselves.
        if not queue or queue in known or (not catalogue and _OF_A_CARD.fullmatch(queue)):
            return None
        return f"there is no queue '{queue}'{suggest(queue, known)}"
