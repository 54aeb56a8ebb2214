"""Steps that need a GPU or meet a limit: refuse the impossible, and queue the rest."""

import asyncio
import hashlib
from functools import partial

from msgspec.structs import replace

from jobcube import queues
from jobcube.backends.base import Backend, RunInfo
from jobcube.backends.kubernetes.api import Unreachable
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.resources import Placement
from jobcube.scheduling import holders, services
from jobcube.scheduling.groups import Group
from jobcube.scheduling.judge import Judge
from jobcube.scheduling.offers import Findings, Request, Waiting
from jobcube.scheduling.sites import Place, package_for
from jobcube.scheduling.slots import lasting_grant, read_slot, store_id
from jobcube.workload import PLACEHOLDER, Attempt


class Admission:
    def __init__(self, files: Config, config: Config, run: RunInfo, backend: Backend) -> None:
        if not (package := package_for(config.backend)):
            raise InvalidInput(
                f"the backend {config.backend} has no queues, so it cannot run a step that needs a GPU, "
                "names a queue or falls under a limit"
            )
        self._files, self._run = files, run
        self._store = store_id(files, run.home)
        self._site = package.open_site(config, run, backend)
        self.judge = Judge(config, self._site, run.user, self._store)
        self._groups: dict[str, Group] = {}
        self._granted: set[str] = set()
        self._queues: queues.Queues | None = None
        self._widening: asyncio.Task[None] | None = None

    async def check(self, request: Request) -> Findings:
        if PLACEHOLDER in request.shape:
            return []
        findings: Findings = [(request.attempt.step, *each) for each in await self.judge.findings(request)]
        while self._site.warnings:
            findings.append((None, self._site.warnings.pop(), True))
        return findings

    async def require_possible(self, request: Request, waiting: Waiting) -> None:
        """Mid-run, a disabled type, a cordoned node or an outage makes a step wait rather than fail."""
        while True:
            try:
                findings = await self.judge.findings(replace(request, replaces=None, hopeful=True))
                break
            except Unreachable as error:
                waiting(None, error.reason)
        if refusals := [finding.message for finding in findings if not finding.is_warning]:
            raise InvalidInput(*refusals)

    async def admit(self, request: Request, waiting: Waiting) -> Placement:
        line, place = await self._open()
        if request.gpus:
            await self._site.prepare(request)
            await self._site.follow(self._reconsider, usage=False)
        name = f"{self._run.id}-{hashlib.sha256(request.shape.encode()).hexdigest()[:12]}"
        group = self._groups.setdefault(name, Group(request, self.judge))
        if not group.waiting:
            group.renew()
        user = request.owner or self._run.user
        ticket = holders.ticket_for(request.attempt, user, place, request.task.priority, name)
        group.waiting += 1
        try:
            if group.has_a_choice:
                await self._site.follow(self._reconsider, usage=True)
            grant = await line.acquire(
                ticket, group.options, lambda queue, reason: waiting(queue, group.explained(reason))
            )
        finally:
            group.waiting -= 1
        self._granted.add(ticket.id)
        return group.placement(request.attempt, grant, self._store)

    async def crowded_out(self, request: Request) -> list[str]:
        """Why services alone leave no room for it. Empty if one of its choices has some."""
        await self._site.prepare(request)
        held, user = await services.standing(self._files, self._run.home), request.owner or self._run.user
        offers = self.judge.offers(replace(request, hopeful=True)).acceptable
        reasons = [services.crowded_out(self.judge.config, user, offer.option, held) for offer in offers]
        return list(filter(None, reasons)) if all(reasons) else []

    async def hand_over(self, owner: str, winner: Attempt | None, loser: Attempt | None) -> None:
        """Both changes reach the store together, so the room is never free, and never counted twice."""
        line, place = await self._open()
        changes = [self.release(loser)] if loser else []
        if winner and (grant := lasting_grant(winner.placement.slot)):
            ticket = replace(holders.ticket_for(winner, owner, place), permanent=True)
            changes.append(line.hold(ticket, grant))
        elif winner:
            changes.append(self.release(winner))
        await asyncio.gather(*changes)

    def started(self, attempt: Attempt) -> None:
        if self._queues:
            self._queues.started(attempt.name)

    async def readmit(self, attempt: Attempt) -> None:
        if slot := read_slot(attempt.placement.slot):
            line, place = await self._open()
            await line.hold(holders.ticket_for(attempt, self._run.user, place), slot.grant)

    async def release(self, attempt: Attempt) -> None:
        if attempt.placement.slot or attempt.name in self._granted:
            line, _ = await self._open()
            await line.release(attempt.name)
            self._granted.discard(attempt.name)

    async def close(self) -> None:
        if self._widening:
            self._widening.cancel()
        await self._site.close()
        if self._queues:
            await self._queues.close()

    async def _open(self) -> tuple[queues.Queues, Place]:
        place = await self._site.place()
        self._queues = self._queues or queues.Queues(
            self._files,
            self._run.home,
            site=str(place),
            has_ended=partial(holders.has_ended, self._files, here=place),
            list_holders=self._site.holders,
            on_settings=self._on_settings,
        )
        return self._queues, place

    def _on_settings(self, config: Config) -> None:
        self.judge.config = config
        self._reconsider()

    def _reconsider(self) -> None:
        """The catalogue or the cluster changed, so waiting steps may have other choices."""
        for name, group in self._groups.items():
            if group.waiting and self._queues:
                group.renew()
                self._queues.update(name, group.options)
                if group.has_a_choice and not self._widening:
                    self._widening = asyncio.create_task(self._site.follow(self._reconsider, usage=True))
