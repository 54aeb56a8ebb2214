"""Steps as processes on this machine."""

from pathlib import Path

from jobcube.backends.base import Backend, RunInfo
from jobcube.backends.local.backend import LocalBackend
from jobcube.backends.local.process import Process
from jobcube.config import Config
from jobcube.folders import RunFolder
from jobcube.workload import Attempt


def pin(config: Config) -> Config:
    return config


def open_backend(config: Config, run: RunInfo) -> Backend:
    return LocalBackend(config, run)


async def has_ended(config: Config, home: Path, attempt: Attempt) -> bool:
    if attempt.kind == "service":
        from jobcube.backends.local.services import LocalServices

        return await LocalServices(config, RunInfo(id="", pipeline="", user="", home=home)).has_ended(attempt)
    folder = RunFolder(home, attempt.run)
    return not any(
        Process(folder.log(attempt.name, replica.name), config.stop_grace).is_alive()
        for replica in attempt.replicas
    )
