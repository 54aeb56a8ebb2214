"""Steps that need a GPU or meet a limit: refuse the impossible, and queue the rest."""

import asyncio
import hashlib
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobcube import queues
from jobcube.backends.base import Backend, RunInfo
from jobcube.backends.kubernetes.api import Unreachable
from jobcube.config import Config
from jobcube.errors import InvalidInput, JobcubeError, suggest
from jobcube.placement.picking import pools_of
from jobcube.queues.model import Grant, Option
from jobcube.resources import Placement
from jobcube.scheduling import holders, services
from jobcube.scheduling.offers import CPU_QUEUE, Offer, Offers, Request, Site, cpu_offer
from jobcube.scheduling.slots import Slot, lasting_grant, read_slot, store_id
from jobcube.workload import PLACEHOLDER, Attempt

if TYPE_CHECKING:
    from jobcube.backends.kubernetes.client import Client

Findings = list[tuple[str | None, str, bool]]
_OF_A_CARD = re.compile(r"gpu-queue-[\w.-]+")


class _Group(Struct):
    """The steps of this run that ask for the same thing."""

    request: Request
    offers: Offers
    queue: str = CPU_QUEUE
    waiting: int = 0
    # Every offer ever made, since a grant may be for one that has just been withdrawn.
    made: dict[tuple[str | None, str | None], Offer] = {}


class Admission:
    def __init__(self, files: Config, config: Config, run: RunInfo, backend: Backend) -> None:
        self.config = config
        self._files = files
        self._run = run
        self._backend = backend
        self._store = store_id(files, run.home)
        self._checked: dict[str, list[tuple[str, bool]]] = {}
        self._groups: dict[str, _Group] = {}
        self._granted: set[str] = set()
        self._opening = asyncio.Lock()
        self._open: tuple[queues.Queues, holders.Place] | None = None
        self._widening: asyncio.Task[None] | None = None

    async def check(self, request: Request) -> Findings:
        shape = _shape(request)
        if PLACEHOLDER in shape:
            return []
        findings: Findings = [(request.attempt.step, *each) for each in await self._judged(request, shape)]
        while self._site.warnings:
            findings.append((None, self._site.warnings.pop(), True))
        return findings

    async def require_possible(self, request: Request, waiting: Callable[[str | None, str], None]) -> None:
        """Mid-run, a disabled type, a cordoned node or an outage makes a step wait rather than fail."""
        request = replace(request, replaces=None)
        while True:
            try:
                findings = await self._judged(replace(request, hopeful=True), _shape(request))
                break
            except Unreachable as error:
                waiting(None, error.reason)
        if refusals := [message for message, is_warning in findings if not is_warning]:
            raise InvalidInput(*refusals)

    async def admit(self, request: Request, waiting: Callable[[str | None, str], None]) -> Placement:
        line, place = await self._queues()
        name = f"{self._run.id}-{hashlib.sha256(_shape(request).encode()).hexdigest()[:12]}"
        if request.gpus:
            await self._site.prepare(request)
            await self._site.follow(self._reconsider, usage=False)
        group = self._groups.setdefault(name, _Group(request, Offers()))
        if not group.waiting:
            self._renew(group)
        if len(group.offers.acceptable) > 1:
            group.waiting += 1  # So that learning of other pods renews its offers.
            try:
                await self._site.follow(self._reconsider, usage=True)
            finally:
                group.waiting -= 1

        def explain(queue: str | None, reason: str) -> None:
            waiting(queue, "; ".join([reason, *(group.offers.refused if group.offers.acceptable else ())]))

        user = request.owner or self._run.user
        ticket = holders.ticket_for(request.attempt, user, place, request.task.priority, name)
        group.waiting += 1
        try:
            grant = await line.acquire(ticket, _options(group), explain)
        finally:
            group.waiting -= 1
        self._granted.add(ticket.id)
        return self._placement(group, request.attempt, grant)

    async def crowded_out(self, request: Request) -> list[str]:
        """Why services alone leave no room for it. Empty if one of its choices has some."""
        await self._site.prepare(request)
        held, user = await services.standing(self._files, self._run.home), request.owner or self._run.user
        offers = self._offers(replace(request, hopeful=True)).acceptable
        reasons = [services.crowded_out(self.config, user, offer.option, held) for offer in offers]
        return [reason for reason in reasons if reason and all(reasons)]

    async def hand_over(self, owner: str, winner: Attempt | None, loser: Attempt | None) -> None:
        """Both changes reach the store together, so the room is never free, and never counted twice."""
        line, place = await self._queues()
        changes = [self.release(loser)] if loser else []
        if winner and (grant := lasting_grant(winner.placement.slot)):
            changes.append(
                line.hold(replace(holders.ticket_for(winner, owner, place), permanent=True), grant)
            )
        elif winner:
            changes.append(self.release(winner))
        await asyncio.gather(*changes)

    def started(self, attempt: Attempt) -> None:
        if self._open:
            self._open[0].started(attempt.name)

    async def readmit(self, attempt: Attempt) -> None:
        if slot := read_slot(attempt.placement.slot):
            line, place = await self._queues()
            await line.hold(holders.ticket_for(attempt, self._run.user, place), slot.grant)

    async def release(self, attempt: Attempt) -> None:
        if attempt.placement.slot or attempt.name in self._granted:
            await (await self._queues())[0].release(attempt.name)
            self._granted.discard(attempt.name)

    async def close(self) -> None:
        if self._widening:
            self._widening.cancel()
        await self._site.close()
        if self._open:
            await self._open[0].close()

    @property
    def _client(self) -> "Client":
        return cast("Client", self._backend.client)  # type: ignore[attr-defined]

    @cached_property
    def _site(self) -> Site:
        if self.config.backend == "local":
            from jobcube.scheduling.local import LocalSite

            return LocalSite()
        from jobcube.scheduling.cluster import ClusterSite

        return ClusterSite(self._client, self._backend, self._store, self.config.kubernetes.context)

    async def _queues(self) -> tuple["queues.Queues", holders.Place]:
        async with self._opening:
            if self._open is None:
                own: holders.LocalHolders | holders.ClusterHolders = holders.LocalHolders(self._run.home)
                if self.config.backend == "kubernetes":
                    cluster = await holders.cluster_id(self._client, self.config.kubernetes.context)
                    own = holders.ClusterHolders(self._files, self._run.home, self._client, cluster)
                line = queues.Queues(
                    self._files,
                    self._run.home,
                    site=str(own.place),
                    has_ended=partial(holders.has_ended, self._files, own.place),
                    list_holders=own.list,
                    on_settings=self._on_settings,
                )
                self._open = line, own.place
        return self._open

    async def _judged(self, request: Request, shape: str) -> list[tuple[str, bool]]:
        """Each kind of request is judged once."""
        if shape not in self._checked:
            self._checked[shape] = await self._judge(request)
        return self._checked[shape]

    async def _judge(self, request: Request) -> list[tuple[str, bool]]:
        """(message, is_warning)."""
        known = {
            CPU_QUEUE,
            *self.config.queues,
            *(pool.queue for pool in pools_of(self.config.gpu_types, ())),
        }
        queue = request.task.queue
        # With no catalogue, the types and so the names of their queues come from the cards themselves.
        if queue and queue not in known and (self.config.gpu_types or not _OF_A_CARD.fullmatch(queue)):
            return [(f"there is no queue '{queue}'{suggest(queue, known)}", False)]
        if request.gpus or self.config.backend == "kubernetes":
            await self._site.prepare(request)
            offers = self._offers(request)
        else:
            offers = self._within_limits(self.config, Offers([cpu_offer(request.task)]))
        if not offers.acceptable:
            return [(f"can never start: {'; '.join(offers.refused)}", False)]
        # A type that the step names and cannot have is probably a slip.
        return [(reason, True) for reason in offers.refused if any(gpu.types for gpu in request.gpus)]

    def _offers(self, request: Request) -> Offers:
        config = self.config
        if request.hopeful:
            enabled = {name: replace(entry, enabled=True) for name, entry in config.gpu_types.items()}
            config = replace(config, gpu_types=enabled)
        offers = self._within_limits(config, self._site.offers(config, request))
        previous = request.replaces and read_slot(request.replaces.placement.slot)
        if previous and previous.counts_in(self._store, same_namespace=True):
            offers.acceptable = [services.credited(offer, request) for offer in offers.acceptable]
        return offers

    def _within_limits(self, config: Config, offers: Offers) -> Offers:
        kept = Offers([], offers.refused)
        for offer in offers.acceptable:
            if refusal := queues.refusal(config, self._run.user, offer.option):
                kept.refused.append(refusal)
            else:
                kept.acceptable.append(offer)
        return kept

    def _renew(self, group: _Group) -> None:
        request = group.request
        try:
            group.offers = self._offers(request) if request.gpus else Offers([cpu_offer(request.task)])
            # With nothing acceptable just now, a step waits where it will run once that has passed.
            hoped_for = group.offers.acceptable or self._offers(replace(request, hopeful=True)).acceptable
        except JobcubeError as error:  # Such as a new type's overlay that the policy refuses.
            group.offers, hoped_for = Offers(refused=[error.reason]), []
        group.queue = hoped_for[0].option.queue if hoped_for else group.queue
        group.made.update({_key(offer.option): offer for offer in group.offers.acceptable})

    def _on_settings(self, config: Config) -> None:
        self.config = config
        self._reconsider()

    def _reconsider(self) -> None:
        """The catalogue or the cluster changed, so waiting steps may have other choices."""
        for name, group in self._groups.items():
            if group.waiting and self._open:
                before = _options(group)
                self._renew(group)
                if _options(group) != before:
                    self._open[0].update(name, _options(group))
                if len(group.offers.acceptable) > 1 and not self._widening:
                    self._widening = asyncio.create_task(self._site.follow(self._reconsider, usage=True))

    def _placement(self, group: _Group, attempt: Attempt, grant: Grant) -> Placement:
        offer = group.made[_key(grant)]
        free = [*(offer.lasting.cards if offer.lasting else ()), *grant.cards]
        cards = {
            replica.name: tuple(free.pop(0) for _ in range(replica.role.resources.gpu.count))
            for replica in (attempt.replicas if free else ())
        }
        lasting = offer.lasting and replace(offer.lasting, cards=sum(cards.values(), ()))
        return replace(
            offer.placement,
            note="; ".join(filter(None, [grant.note, *_others(group, grant)])) or None,
            cards=cards,
            slot=str(Slot(self._store, replace(grant, note=None), lasting)),
        )


def _shape(request: Request) -> str:
    """All that decides where a step may run."""
    task = request.task
    visibility = {
        name: value for name, value in task.env.items() if name.startswith(("NVIDIA_VIS", "CUDA_DIS"))
    }
    parts = (task.kind, request.attempt.roles, task.queue, task.node_selector, task.pod, visibility)
    # No two updates add the same room.
    return msgspec.json.encode((*parts, request.owner, request.replaces and request.attempt.name)).decode()


def _key(chosen: Option | Grant) -> tuple[str | None, str | None]:
    return chosen.gpu_type, chosen.pool


def _options(group: _Group) -> list[Option]:
    options = [offer.option for offer in group.offers.acceptable]
    return options or [Option(queue=group.queue, blocked="; ".join(group.offers.refused))]


def _others(group: _Group, grant: Grant) -> list[str]:
    """Why each type lost that the queues did not try."""
    offers: list[Offer] = group.offers.acceptable
    keys = [_key(offer.option) for offer in offers]
    later = keys[keys.index(_key(grant)) + 1 :] if _key(grant) in keys else []
    named = any(gpu.types for gpu in group.request.gpus)
    why = "a later choice" if named else "not needed, since the smallest sufficient type with room goes first"
    return [
        *dict.fromkeys(f"{name}: {why}" for name, _ in later if name != grant.gpu_type),
        *group.offers.refused,
    ]
