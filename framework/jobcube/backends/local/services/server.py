"""The process of one version. Its files lie where the end of its run does not look."""

import asyncio
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobcube.backends import services
from jobcube.backends.base import RunInfo
from jobcube.backends.local import files
from jobcube.backends.local.process import Process
from jobcube.backends.local.services import ports
from jobcube.backends.local.services.records import write_whole
from jobcube.backends.local.starter import Starter
from jobcube.backends.local.workspace import Workspace
from jobcube.backends.services import Version
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder
from jobcube.workload import Attempt, Ending, Outcome, Workload

_TAIL_BYTES = 1024 * 1024


class _Recipe(Struct, frozen=True):
    """Starts a version, also once more after a failed replacement. Secrets are in it by name only."""

    workload: Workload
    private: bool
    secret_names: frozenset[str]


class Server:
    def __init__(self, config: Config, run: RunInfo, attempt: Attempt) -> None:
        self._config, self._run, self._attempt = config, run, attempt
        self._workspace = _private_workspace(run.home, attempt)
        self._recipe = self._workspace.with_suffix(".json")
        self._log = self._workspace.with_suffix(".log")  # A link to the step's.

    def prepare(self, workload: Workload, port: int) -> None:
        workload = replace(services.endless(workload), env=workload.env | {"PORT": str(port)})
        recipe = _Recipe(workload, self._run.private_workspaces, self._run.secret_names)
        self._recipe.parent.mkdir(parents=True, exist_ok=True)
        write_whole(self._recipe, msgspec.json.encode(recipe))
        self._log.symlink_to(RunFolder(self._run.home, self._attempt.run).log(self._attempt.name, "main"))

    async def start(self) -> None:
        try:
            recipe = msgspec.json.decode(self._recipe.read_bytes(), type=_Recipe)
            run = replace(self._run, id=self._attempt.run, secret_names=recipe.secret_names)
            process = self._process()
            process.delete()
            private = self._workspace if recipe.private else None
            if private and not private.exists():
                await Workspace(run).fill(private / "main")
            starter = Starter(run, self._config.stop_grace)
            with ExitStack() as leases:
                starter.start(recipe.workload, {"main": process}, private, leases)
        except (OSError, ValueError) as error:
            raise JobcubeError(f"could not start: {error}") from error

    def is_alive(self) -> bool:
        return self._process().is_alive()

    async def until_it_answers(self, version: Version) -> Outcome | None:
        """Returns why it did not. Nothing announces that a port has opened, so this keeps asking."""
        deadline, pause = time.monotonic() + services.patience(version), 0.01
        while self.is_alive():
            if not (trouble := await ports.trouble(version.port, version.health_path)):
                return None
            if time.monotonic() > deadline:
                return services.too_slow(version, f"{trouble}; it must serve on the port in $PORT")
            await asyncio.sleep(pause := min(pause * 1.3, 0.5))
        outcome = await self._process().wait(None)
        if outcome.ending not in (Ending.SUCCEEDED, Ending.FAILED):
            return outcome
        return services.ended_early(outcome.reason or "exited", self.tail(), outcome.exit_code)

    def tail(self) -> bytes:
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return log.read()
        return b""

    async def end(self) -> None:
        process = self._process()
        process.stop()
        await process.wait(None)

    async def delete(self) -> None:
        await self.end()
        self._process().delete()
        self._log.unlink(missing_ok=True)
        self._recipe.unlink(missing_ok=True)
        with files.explained("delete the service's workspace"):
            await asyncio.to_thread(files.remove, self._workspace)

    def _process(self) -> Process:
        """A new one each time, since one that has been stopped cannot be started again."""
        return Process(self._log, self._config.stop_grace)


def _private_workspace(home: Path, attempt: Attempt) -> Path:
    return RunFolder(home, attempt.run).root / "services" / attempt.name
