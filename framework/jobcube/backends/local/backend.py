"""Runs each replica of an attempt as a process, under the wrapper."""

import errno
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from jobcube.backends.base import Manifest, Observer, RunInfo
from jobcube.backends.local import environment, replicas
from jobcube.backends.local.process import STATUS_SUFFIX, Process
from jobcube.backends.local.starter import Starter
from jobcube.backends.local.workspace import Workspace
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder
from jobcube.workload import Attempt, Ending, Outcome, Workload

STOPPED = Outcome(Ending.STOPPED, "stopped")


class LocalBackend:
    has_nodes = False

    def __init__(self, config: Config, run: RunInfo) -> None:
        self._grace = config.stop_grace
        self._run = run
        self._folder = RunFolder(run.home, run.id)
        self._processes: dict[str, dict[str, Process]] = {}  # By attempt until its release, then by replica.
        self._stopped: set[str] = set()
        self.files = Workspace(run)
        self.workspace = str(self._folder.workspace)
        self.default_parallelism = max(2, environment.cores())

    def render(self, workload: Workload) -> list[Manifest]:
        return []

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str]]:
        alike: dict[object, Workload] = {}
        for workload in workloads:
            task = workload.task
            alike.setdefault((workload.attempt.step.partition("[")[0], *task.secrets), workload)
        return [
            (workload.attempt.step, mistake)
            for workload in alike.values()
            for mistake in environment.mistakes(workload.task)
        ]

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        attempt = workload.attempt
        if workload.task.secrets and (mistakes := list(environment.mistakes(workload.task))):
            return Outcome(Ending.REFUSED, "; ".join(mistakes))
        processes = self._processes[attempt.name] = self._processes_of(attempt)
        with ExitStack() as leases:
            try:
                if private := self._private(attempt):
                    for replica in attempt.replicas:
                        await self.files.fill(private / replica.name)
                    if attempt.name in self._stopped:
                        return STOPPED
                self._starter.start(workload, processes, private, leases)
            except (OSError, ValueError, JobcubeError) as error:
                await replicas.end(list(processes.values()))
                hopeless = isinstance(error, ValueError) or getattr(error, "errno", None) == errno.E2BIG
                return Outcome(Ending.REFUSED if hopeless else Ending.FAILED, f"could not start: {error}")
            observer.running()
            return await replicas.outcome_of(attempt, processes)

    async def adopt(self, attempt: Attempt, observer: Observer) -> Outcome:
        processes = self._processes[attempt.name] = self._processes_of(attempt)
        if any(process.is_alive() for process in processes.values()):
            observer.running()
        return await replicas.outcome_of(attempt, processes)

    def stop(self, attempt: Attempt) -> None:
        if processes := self._processes.get(attempt.name):
            self._stopped.add(attempt.name)
            for process in processes.values():
                process.stop()

    async def release(self, attempt: Attempt) -> None:
        self._stopped.discard(attempt.name)
        for process in (self._processes.pop(attempt.name, None) or self._processes_of(attempt)).values():
            process.delete()
        if private := self._private(attempt):
            await self.files.remove(private)

    async def sweep(self) -> None:
        statuses = self._folder.attempts.glob(f"*{STATUS_SUFFIX}")
        processes = [Process(status.with_suffix(".log"), self._grace) for status in statuses]
        await replicas.end(processes)
        for process in processes:
            process.delete()
        if self._run.private_workspaces:
            await self.files.remove(self._folder.private_workspaces)

    async def close(self) -> None:
        """There are no connections."""

    @cached_property
    def _starter(self) -> Starter:
        self._folder.attempts.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Starter(self._run, self._grace)

    def _processes_of(self, attempt: Attempt) -> dict[str, Process]:
        names = [replica.name for replica in attempt.replicas]
        return {name: Process(self._folder.log_name(attempt.name, name), self._grace) for name in names}

    def _private(self, attempt: Attempt) -> Path | None:
        return self._folder.private_workspaces / attempt.name if self._run.private_workspaces else None
