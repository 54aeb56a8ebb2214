"""Runs each replica of an attempt as a process, under the wrapper."""

import asyncio
import errno
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from jobcube.backends.base import Manifest, Observer, RunInfo
from jobcube.backends.group import verdict
from jobcube.backends.local import environment, files
from jobcube.backends.local.process import STATUS_SUFFIX, Process, inheritable_descriptors
from jobcube.backends.replica import command_line, replica_variables, wrapper_settings
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder, cache_folder
from jobcube.kinds import kind_named
from jobcube.kinds.base import Member
from jobcube.workload import Attempt, Ending, FileEntry, Outcome, Replica, Workload

HOST = "127.0.0.1"
# Replicas that nobody waits for, such as parameter servers, get this long to run a quick command too.
SHORTEST_LIFE = 1.0
STOPPED = Outcome(Ending.STOPPED, "stopped")

Peers = Mapping[str, Sequence[tuple[str, int]]]


class LocalBackend:
    def __init__(self, config: Config, run: RunInfo) -> None:
        self._grace = config.stop_grace
        self._run = run
        self._folder = RunFolder(run.home, run.id)
        self._watched: dict[str, dict[str, Process]] = {}  # By attempt, then by replica.
        self._stopped: set[str] = set()
        # Every local step inherits every variable, so what one step calls secret is masked for all.
        self._secrets = set(run.secret_names)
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
        with self._watching(attempt) as processes, ExitStack() as leases:
            started: list[Process] = []
            try:
                if self._run.private_workspaces:
                    for replica in attempt.replicas:
                        await self._fill(self._private(attempt) / replica.name)
                    if attempt.name in self._stopped:
                        return STOPPED
                for replica, env in self._environments(workload, leases):
                    command = command_line(workload.task, workload.task.program.folder, sys.executable)
                    processes[replica.name].start(command, env, self._descriptors)
                    started.append(processes[replica.name])
            except (OSError, ValueError, JobcubeError) as error:
                await _end(started)
                hopeless = isinstance(error, ValueError) or getattr(error, "errno", None) == errno.E2BIG
                return Outcome(Ending.REFUSED if hopeless else Ending.FAILED, f"could not start: {error}")
            observer.running()
            return await _outcome(attempt, processes)

    async def adopt(self, attempt: Attempt, observer: Observer) -> Outcome:
        with self._watching(attempt) as processes:
            if any(process.is_alive() for process in processes.values()):
                observer.running()
            return await _outcome(attempt, processes)

    def stop(self, attempt: Attempt) -> None:
        if processes := self._watched.get(attempt.name):
            self._stopped.add(attempt.name)
            for process in processes.values():
                process.stop()

    async def release(self, attempt: Attempt) -> None:
        for process in self._processes(attempt).values():
            process.delete()
        if self._run.private_workspaces:
            await self._delete(self._private(attempt))

    async def sweep(self) -> None:
        statuses = self._folder.attempts.glob(f"*{STATUS_SUFFIX}")
        processes = [Process(status.with_suffix(".log"), self._grace) for status in statuses]
        await _end(processes)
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
    def _inherited(self) -> dict[str, str]:
        self._folder.attempts.mkdir(mode=0o700, parents=True, exist_ok=True)
        return environment.inherited()

    @cached_property
    def _descriptors(self) -> list[int]:
        return inheritable_descriptors()

    def _environments(
        self, workload: Workload, leases: ExitStack
    ) -> Iterator[tuple[Replica, dict[str, str]]]:
        attempt, task = workload.attempt, workload.task
        kind_variables = kind_named(attempt.kind).environment
        peers = _reserve_peers(attempt, leases) if kind_variables else {}
        secrets = {name: os.environ[name] for name in task.secrets if name in os.environ}
        self._secrets.update(secrets)
        for replica in attempt.replicas:
            index, rank = str(replica.index), str(replica.rank)
            private = self._run.private_workspaces
            workspace = str(self._private(attempt) / replica.name) if private else self.workspace
            env = {
                **self._inherited,
                **workload.env,
                **secrets,
                **replica_variables(attempt, replica.role, index, rank),
                **wrapper_settings(workload, workspace, self._grace),
                "JOBCUBE_WORKSPACE": workspace,
                "JOBCUBE_STEP_DIR": f"{workspace}/{workload.step_dir}",
                "JOBCUBE_TEMPLATE_DIR": task.program.folder,
                "CUDA_VISIBLE_DEVICES": ",".join(attempt.placement.cards.get(replica.name, ())),
            }
            env["PYTHONPATH"] = environment.python_path(env)
            masked = (name for name in self._secrets if name in env and env[name] == os.environ.get(name))
            env["JOBCUBE_WRAP_SECRETS"] = " ".join((*masked, *workload.masked))
            if kind_variables:
                env |= kind_variables(task, Member(replica.role.name, index, rank, peers))
            if len(attempt.replicas) == 1 and not os.path.lexists(env["JOBCUBE_STEP_DIR"]):
                # The wrapper would have to start a process for this.
                os.makedirs(env["JOBCUBE_STEP_DIR"])
                env.pop("JOBCUBE_WRAP_ASIDE", None)
            yield replica, env

    def _processes(self, attempt: Attempt) -> dict[str, Process]:
        name = attempt.name
        return {
            each.name: Process(self._folder.log(name, each.name), self._grace) for each in attempt.replicas
        }

    @contextmanager
    def _watching(self, attempt: Attempt) -> Iterator[dict[str, Process]]:
        name = attempt.name
        self._watched[name] = self._processes(attempt)
        try:
            yield self._watched[name]
        finally:
            del self._watched[name]
            self._stopped.discard(name)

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


def _reserve_peers(attempt: Attempt, leases: ExitStack) -> Peers:
    from jobcube.backends.local.ports import reserve_port

    return {role.name: [(HOST, reserve_port(leases)) for _ in range(role.replicas)] for role in attempt.roles}


async def _end(processes: Sequence[Process]) -> None:
    for process in processes:
        process.stop()
    await asyncio.gather(*(process.wait(None) for process in processes))


async def _outcome(attempt: Attempt, processes: Mapping[str, Process]) -> Outcome:
    if len(processes) == 1:
        [(name, process)] = processes.items()
        outcome = await process.wait(attempt.timeout)
        return verdict(attempt, {name: outcome}) or outcome
    waits = {name: asyncio.create_task(process.wait(attempt.timeout)) for name, process in processes.items()}
    try:
        return await _group_outcome(attempt, processes, waits)
    finally:
        for wait in waits.values():
            wait.cancel()


async def _group_outcome(
    attempt: Attempt, processes: Mapping[str, Process], waits: Mapping[str, asyncio.Task[Outcome]]
) -> Outcome:
    def ended() -> dict[str, Outcome]:
        return {name: wait.result() for name, wait in waits.items() if wait.done()}

    loop = asyncio.get_running_loop()
    earliest_stop = loop.time() + SHORTEST_LIFE
    pending = set(waits.values())
    while (first := verdict(attempt, ended())) is None:
        _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    if first.ending is Ending.SUCCEEDED:
        await asyncio.wait(waits.values(), timeout=max(0, earliest_stop - loop.time()))
    for process in processes.values():
        process.stop()
    await asyncio.wait(waits.values())
    outcomes = ended()
    endings = {outcome.ending for outcome in outcomes.values()}
    if Ending.NEVER_STARTED in endings and len(endings) > 1:
        return Outcome(Ending.DISRUPTED, "its runner ended after starting only some of the replicas")
    # A replica that had already failed may have been slower to say so than its peers.
    by_themselves = {name: each for name, each in outcomes.items() if each.ending is not Ending.STOPPED}
    return first if first.ending is Ending.STOPPED else verdict(attempt, by_themselves) or first
