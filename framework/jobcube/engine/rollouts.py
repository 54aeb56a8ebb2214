"""Steps of kind `service`. To an `Execution` this is their backend: the attempt ends when it answers.

Whether the new version stays is decided on release, from the stored outcome, so a crash cannot split the two.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.backends.services import DELETED, Service, Version, open_services
from jobcube.config import Config
from jobcube.errors import Conflict, Forbidden, InvalidInput, JobcubeError
from jobcube.kinds.service import UNNAMED, serving
from jobcube.resources import Placement
from jobcube.scheduling import Scheduler
from jobcube.scheduling.offers import Request, Waiting
from jobcube.workload import Attempt, Ending, Outcome, Task, Workload

_LOOK_SECONDS = 0.5  # While a step waits, between looks at what other runs have done to its service.
_OVERTAKEN = Outcome(Ending.NEVER_STARTED, "another run changed the service first")


def require_owner(service: Service, user: str, admin: bool) -> None:
    if service.owner != user and not admin:
        raise Forbidden(
            f"the service '{service.name}' belongs to {service.owner}; "
            "only they or an administrator may do that"
        )


class Rollouts:
    def __init__(
        self, config: Config, run: RunInfo, backend: Backend, scheduler: Scheduler, admin: bool
    ) -> None:
        self._config, self._run, self._scheduler, self._admin = config, run, scheduler, admin
        self._services = open_services(config, run, backend)
        self._admitted_over: dict[str, Service | None] = {}  # This and the next are by attempt.
        self._stops: dict[str, asyncio.Event] = {}

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str]]:
        mistakes: list[tuple[str | None, str]] = []
        for workload in workloads:
            attempt, task = workload.attempt, workload.task
            try:
                before = None if attempt.service == UNNAMED else await self._current(task)
                if before and not before.arriving:
                    await self._scheduler.require_room(await self._request(attempt, task, before))
            except JobcubeError as error:
                mistakes.append((attempt.step, error.reason))
        return mistakes

    async def admit(self, attempt: Attempt, task: Task, waiting: Waiting) -> Placement:
        """What it must hold depends on the version before it, so it starts over whenever that changes."""
        while True:
            try:
                before = await self._current(task)
                if before and before.arriving:
                    run = before.arriving.attempt.run
                    hint = f"if that run has no runner: jobcube cancel {run}"
                    waiting(None, f"run {run} is rolling out the service '{before.name}'; {hint}")
                    await self._changed(before.name, before)
                elif placement := await self._admit_over(before, attempt, task, waiting):
                    self._admitted_over[attempt.name] = before
                    return placement
            except InvalidInput:
                raise
            except JobcubeError as error:
                waiting(None, f"{error.reason}; trying again")
                await asyncio.sleep(_LOOK_SECONDS)

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        attempt, wanted = workload.attempt, serving(workload.task)
        before = self._admitted_over.pop(attempt.name)
        self._stops[attempt.name] = asyncio.Event()
        version = Version(
            attempt=attempt, since=time.time(), port=wanted.port, health_path=wanted.health_path
        )
        first = Service(name=wanted.name, owner=self._run.user, knative=wanted.knative)
        if not await self._services.begin(workload, before, replace(before or first, arriving=version)):
            return _OVERTAKEN
        observer.created(wanted.name)
        return await self._follow(attempt, observer) or DELETED

    async def adopt(self, attempt: Attempt, observer: Observer) -> Outcome:
        self._stops[attempt.name] = asyncio.Event()
        unseen = Outcome(Ending.NEVER_STARTED, "its runner died before starting it")
        return await self._follow(attempt, observer) or (DELETED if attempt.handle else unseen)

    def stop(self, attempt: Attempt) -> None:
        if stop := self._stops.get(attempt.name):
            stop.set()

    async def release(self, attempt: Attempt, keep: bool) -> None:
        """In this order: one version is gone, then its slot is free, then other rollouts may begin."""
        self._stops.pop(attempt.name, None)
        service = await self._find(attempt)
        if service and service.awaits(attempt):
            previous = service.serving.attempt if service.serving else None
            await self._services.settle(service, keep)
            winner, loser = (attempt, previous) if keep else (previous, attempt)
            await self._scheduler.hand_over(service.owner, winner, loser)
            await self._services.finish(service, keep)
            if loser:
                await self._services.forget(loser)
        elif not (service and service.has(attempt)):
            await self._services.forget(attempt)
            await self._scheduler.release(attempt)
        else:  # It was settled before a crash, and adopting the run must not have changed its slot.
            await self._scheduler.hand_over(service.owner, attempt, None)

    async def _find(self, attempt: Attempt) -> Service | None:
        assert attempt.service
        try:
            return await self._services.find(attempt.service, patient=True)
        except Conflict:
            return None

    async def _current(self, task: Task) -> Service | None:
        """The service that the task would update. Raises InvalidInput if it may not."""
        wanted = serving(task)
        if service := await self._services.find(wanted.name):
            require_owner(service, self._run.user, self._admin)
            if service.knative != wanted.knative:
                raise Conflict(
                    f"'knative' cannot change in an update; first run: jobcube service delete {service.name}"
                )
        return service

    async def _request(self, attempt: Attempt, task: Task, before: Service | None) -> Request:
        previous = before.serving.attempt if before and before.serving else None
        if previous and await self._services.has_ended(previous):
            previous = None
        return Request(attempt, task, replaces=previous, owner=before.owner if before else None)

    async def _admit_over(
        self, before: Service | None, attempt: Attempt, task: Task, waiting: Waiting
    ) -> Placement | None:
        """None if the service changed meanwhile."""
        assert attempt.service
        request = await self._request(attempt, task, before)
        admitting = await _unless(
            self._changed(attempt.service, before), self._scheduler.admit_service(request, waiting)
        )
        if admitting.cancelled():
            return None
        if admitting.exception() and await self._find(attempt) != before:
            return None
        return admitting.result()

    async def _changed(self, name: str, before: Service | None) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if await self._services.find(name) != before:
                return

    async def _follow(self, attempt: Attempt, observer: Observer) -> Outcome | None:
        """None if the service does not know the attempt."""
        service = await self._find(attempt)
        if not service or not service.awaits(attempt):
            return None
        following = await _unless(self._stops[attempt.name].wait(), self._services.follow(service, observer))
        if following.cancelled():
            return Outcome(Ending.STOPPED, "stopped")
        try:
            outcome = following.result()
        except JobcubeError as error:
            outcome = Outcome(Ending.REFUSED, error.reason)
        if service.serving and outcome.ending is not Ending.SUCCEEDED and outcome != DELETED:
            kept = f"the version of run {service.serving.attempt.run} stays"
            return replace(outcome, reason=f"{outcome.reason}; {kept}")
        return outcome


async def _unless[T](
    interruption: Coroutine[Any, Any, object], work: Coroutine[Any, Any, T]
) -> asyncio.Task[T]:
    """The work's task once it is done. It is cancelled if the interruption comes first."""
    working = asyncio.create_task(work)
    tasks = (working, asyncio.create_task(interruption))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return working
