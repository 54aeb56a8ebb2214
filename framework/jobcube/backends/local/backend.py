"""Runs each replica of an attempt as a process, under the wrapper."""

import asyncio
import errno
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from jobcube.backends.base import Manifest, Observer, RunInfo
from jobcube.backends.local import environment, files, replicas
from jobcube.backends.local.children import inheritable_descriptors
from jobcube.backends.local.command import wrapped_command
from jobcube.backends.local.ports import reserve_peers
from jobcube.backends.local.process import STATUS_SUFFIX, Process
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder, cache_folder
from jobcube.workload import Attempt, Ending, FileEntry, Outcome, Workload

STOPPED = Outcome(Ending.STOPPED, "stopped")


class LocalBackend:
    def __init__(self, config: Config, run: RunInfo) -> None:
        self._grace = config.stop_grace
        self._run = run
        self._folder = RunFolder(run.home, run.id)
        self._processes: dict[str, dict[str, Process]] = {}  # By attempt until its release, then by replica.
        self._stopped: set[str] = set()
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

    async def seed(self, image: str | None) -> None:
        await self._fill(self._folder.workspace)

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        attempt = workload.attempt
        if workload.task.secrets and (mistakes := list(environment.mistakes(workload.task))):
            return Outcome(Ending.REFUSED, "; ".join(mistakes))
        processes = self._processes[attempt.name] = self._processes_of(attempt)
        with ExitStack() as leases:
            try:
                if self._run.private_workspaces:
                    for replica in attempt.replicas:
                        await self._fill(self._private(attempt) / replica.name)
                    if attempt.name in self._stopped:
                        return STOPPED
                self._start(workload, processes, leases)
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
        if self._run.private_workspaces:
            await self._delete(self._private(attempt))

    async def sweep(self) -> None:
        statuses = self._folder.attempts.glob(f"*{STATUS_SUFFIX}")
        processes = [Process(status.with_suffix(".log"), self._grace) for status in statuses]
        await replicas.end(processes)
        for process in processes:
            process.delete()
        if self._run.private_workspaces:
            await self._delete(self._folder.private_workspaces)

    async def close(self) -> None:
        """There are no connections."""

    async def save_cache(self, entry: str, paths: Sequence[str], image: str | None) -> None:
        with files.explained("save the cache entry"):
            await asyncio.to_thread(files.save, *self._cached(entry, paths))

    async def restore_cache(self, entry: str, paths: Sequence[str], image: str | None) -> bool:
        with files.explained("restore the cache entry"):
            return await asyncio.to_thread(files.restore, *self._cached(entry, paths))

    async def drop_cache(self, entries: Sequence[str], image: str | None) -> None:
        with files.explained("delete a cache entry"):
            for entry in entries:
                await asyncio.to_thread(files.drop, cache_folder(self._run.home) / entry)

    async def download(self, path: str, target: Path, image: str | None) -> None:
        with files.explained(f"download {path}"):
            await asyncio.to_thread(files.download, self._folder.workspace, path, target)

    async def list_files(self, path: str, image: str | None) -> list[FileEntry]:
        with files.explained(f"list {path}"):
            return await asyncio.to_thread(files.listing, self._folder.workspace, path)

    async def delete_workspace(self, image: str | None) -> None:
        await self._delete(self._folder.workspace)

    @cached_property
    def _environments(self) -> environment.Environments:
        self._folder.attempts.mkdir(mode=0o700, parents=True, exist_ok=True)
        return environment.Environments(self._run.secret_names, self._grace)

    @cached_property
    def _descriptors(self) -> list[int]:
        return inheritable_descriptors()

    def _start(self, workload: Workload, processes: Mapping[str, Process], leases: ExitStack) -> None:
        attempt = workload.attempt
        command = wrapped_command(workload.task)
        peers = reserve_peers(attempt, leases)
        for replica in attempt.replicas:
            private = self._run.private_workspaces
            workspace = str(self._private(attempt) / replica.name) if private else self.workspace
            env = self._environments.of(workload, replica, workspace, peers)
            # The wrapper would have to start a process for this.
            if len(processes) == 1 and files.make_new_folder(env["JOBCUBE_STEP_DIR"]):
                env.pop("JOBCUBE_WRAP_ASIDE", None)
            processes[replica.name].start(command, env, self._descriptors, tended=True)
            leases.callback(processes[replica.name].let_go)

    def _processes_of(self, attempt: Attempt) -> dict[str, Process]:
        names = [replica.name for replica in attempt.replicas]
        return {name: Process(self._folder.log_name(attempt.name, name), self._grace) for name in names}

    def _private(self, attempt: Attempt) -> Path:
        return self._folder.private_workspaces / attempt.name

    def _cached(self, entry: str, paths: Sequence[str]) -> tuple[Path, Sequence[str], Path]:
        shared = () if self._run.private_workspaces else paths  # No other step could read a private file.
        return self._folder.workspace, shared, cache_folder(self._run.home) / entry

    async def _fill(self, workspace: Path) -> None:
        with files.explained("copy the run's files into its workspace"):
            workspace.mkdir(parents=True, exist_ok=True)
            if self._run.files and any(self._run.files.iterdir()):
                await asyncio.to_thread(files.copy, self._run.files, workspace, self._run.files)

    async def _delete(self, workspace: Path) -> None:
        with files.explained("delete the workspace"):
            await asyncio.to_thread(files.remove, workspace)
