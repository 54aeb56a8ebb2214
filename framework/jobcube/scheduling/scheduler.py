"""One run's door to the queues and the GPUs."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from jobcube import queues
from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.kinds.service import serving
from jobcube.queues.model import Unreachable
from jobcube.resources import Placement, Resources
from jobcube.scheduling.offers import Findings, Request, Waiting, cpu_offer
from jobcube.workload import Attempt, Task, Workload

if TYPE_CHECKING:
    from jobcube.scheduling.admission import Admission

_RETRY_SECONDS = 0.5
_UPDATE_SECONDS = 20.0  # Enough for the step before it to give its slot back.


class Scheduler:
    """Most steps need no GPU and meet no limit. They pass straight through, and import nothing more."""

    def __init__(self, config: Config, run: RunInfo, backend: Backend) -> None:
        self._files = config
        self._run = run
        self._backend = backend
        self._config: Config | None = None
        self._store_fault: Unreachable | None = None

    async def check(self, workloads: Sequence[Workload]) -> Findings:
        """A message that is no warning says why the step could never start."""
        config = await self._settings()
        findings: Findings = []
        for workload in workloads:
            request = Request(workload.attempt, workload.task)
            if self._needs_judging(config, request):
                findings += await self._admission.check(request)
        if self._store_fault:
            # Its types and limits are unknown, so only steps that seem to need neither may go ahead.
            requests = (Request(workload.attempt, workload.task) for workload in workloads)
            harmless = not any(self._takes_a_slot(config, request) for request in requests)
            return [(None, str(self._store_fault), harmless), *(findings if harmless else ())]
        return findings

    def preview(self, attempt: Attempt, task: Task) -> Placement:
        """The first choice, for `render`. It asks no cluster."""
        request = Request(attempt, task)
        if not request.gpus:
            return Placement(queue=task.queue)
        from jobcube.scheduling.sites.kubernetes.site import preview

        return preview(self._config or self._read_settings(), request)

    async def admit(self, attempt: Attempt, task: Task, waiting: Waiting) -> Placement:
        """Wait for a slot for all replicas. Raises InvalidInput for what `check` would refuse."""
        return await self._admit(Request(attempt, task), waiting)

    async def admit_service(self, request: Request, waiting: Waiting) -> Placement:
        """An update may be waiting for the version that it replaces, so it waits only briefly."""
        if not (request.replaces and request.gpus):
            return await self._admit(request, waiting)
        await self.require_room(request)
        reason = "its turn did not come"

        def noting(queue: str | None, text: str) -> None:
            nonlocal reason
            reason = text
            waiting(queue, text)

        try:
            async with asyncio.timeout(_UPDATE_SECONDS):
                return await self._admit(request, noting)
        except TimeoutError:
            raise _no_room(request, [reason]) from None

    async def require_room(self, request: Request) -> None:
        """Refuse an update that would not fit beside the services even if every step ended."""
        if request.replaces and request.gpus:
            await self._settings()
            if reasons := await self._admission.crowded_out(request):
                raise _no_room(request, reasons)

    async def hand_over(self, owner: str, winner: Attempt | None, loser: Attempt | None) -> None:
        """A rollout is over: one version holds its slot for good, and the other none."""
        if any(attempt and attempt.placement.slot for attempt in (winner, loser)):
            await self._admission.hand_over(owner, winner, loser)

    async def _admit(self, request: Request, waiting: Waiting) -> Placement:
        config, task = await self._settings(), request.task
        while self._store_fault and (request.gpus or task.queue):  # Its type or queue may be a stored one.
            waiting(task.queue, f"{self._store_fault}; trying again")
            await asyncio.sleep(_RETRY_SECONDS)
            config = await asyncio.to_thread(self._read_settings)
            if self._admitting:
                self._admission.judge.config = config
        if self._needs_judging(config, request):
            await self._admission.require_possible(request, waiting)
        if not self._takes_a_slot(config, request):
            queue = cpu_offer(task).option.queue
            return Placement(queue=queue if task.queue or queue in config.queues else None)
        return await self._admission.admit(request, waiting)

    def started(self, attempt: Attempt) -> None:
        """The attempt's work now exists, so other runners can tell when it has ended."""
        if attempt.placement.slot:
            self._admission.started(attempt)

    async def readmit(self, attempt: Attempt) -> None:
        """Take over the slot of an attempt that an earlier runner was granted."""
        if attempt.placement.slot:
            await self._settings()
            await self._admission.readmit(attempt)

    async def release(self, attempt: Attempt) -> None:
        if attempt.placement.slot or self._admitting:
            await self._admission.release(attempt)

    async def close(self) -> None:
        if self._admitting:
            await self._admission.close()

    @cached_property
    def _admission(self) -> Admission:
        from jobcube.scheduling.admission import Admission

        return Admission(self._files, self._config or self._files, self._run, self._backend)

    @property
    def _admitting(self) -> bool:
        return "_admission" in vars(self)

    async def _settings(self) -> Config:
        """The files, under what administrators have stored."""
        if self._admitting:
            return self._admission.judge.config
        if self._config is None and self._files.redis:
            return await asyncio.to_thread(self._read_settings)
        return self._config or self._read_settings()

    def _read_settings(self) -> Config:
        try:
            self._config, self._store_fault = queues.effective_config(self._files, self._run.home), None
        except Unreachable as error:
            self._config, self._store_fault = self._files, error
        return self._config

    def _takes_a_slot(self, config: Config, request: Request) -> bool:
        if request.gpus:
            return True
        limits_exist = bool(config.queues or config.users)
        return limits_exist and queues.is_limited(config, self._run.user, cpu_offer(request.task).option)

    def _needs_judging(self, config: Config, request: Request) -> bool:
        task = request.task
        if task.queue or self._takes_a_slot(config, request):
            return True
        sized = any(role.resources != Resources() for role in request.attempt.roles)
        particular = task.node_selector or task.pod or "NVIDIA_VISIBLE_DEVICES" in task.env
        return self._backend.has_nodes and bool(sized or particular)


def _no_room(request: Request, reasons: list[str]) -> InvalidInput:
    wanted = serving(request.task)
    fix = "free some" if wanted.replace_in_place or wanted.knative else "set replace_in_place, free some"
    return InvalidInput(
        f"there is no room to update the service '{wanted.name}': {'; '.join(reasons)}; "
        f"{fix} GPUs, or delete the service first"
    )
