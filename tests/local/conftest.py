import asyncio
import secrets
from pathlib import Path

import pytest

from jobcube.backends import open_backend
from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.folders import RunFolder
from jobcube.kinds import kind_named
from jobcube.workload import Attempt, Program, Task, Workload
from tests.support import REPO

SHELL = Program("shell", str(REPO / "job-template/shell"), "launcher.sh")


class Local:
    """One run on the local backend, with no engine. It is also the observer."""

    def __init__(self, home, run=None):
        self.home, self.id, self.config = home, run or secrets.token_hex(5), Config(stop_grace=0.3)
        self.folder = RunFolder(home, self.id)
        self.workspace = self.folder.workspace
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.backend = self.new_runner()

    def new_runner(self, **info):
        return open_backend(self.config, RunInfo(id=self.id, pipeline="p", user="u", home=self.home, **info))

    def workload(self, command, step="step", number=1, fresh=False, attempt=None, **fields):
        task = Task(**{"program": SHELL, "argv": ("--command", command), **fields})
        roles = kind_named(task.kind).roles(task)
        attempt = Attempt(
            run=self.id,
            step=step,
            number=number,
            kind=task.kind,
            roles=roles,
            timeout=task.timeout,
            **attempt or {},
        )
        return Workload(attempt=attempt, task=task, env=task.env, step_dir=f"_steps/{step}", fresh=fresh)

    async def run(self, command, **fields):
        return await self.backend.run(self.workload(command, **fields), self)

    async def start(self, workload, ready="ready"):
        """Returns the watching task once the step has made the file `ready`."""
        watch = asyncio.create_task(self.backend.run(workload, self))
        async with asyncio.timeout(60):
            while not (self.workspace / ready).exists():
                await asyncio.sleep(0.01)
        return watch

    def log(self, replica="main", **fields):
        return self.folder.log(self.workload("", **fields).attempt.name, replica).read_text()

    def survivors(self):
        """Of the processes whose ids the step wrote to `pids`."""
        pids = (self.workspace / "pids").read_text().split()
        assert pids
        return [pid for pid in pids if _is_running(pid)]

    def running(self, reason=None):
        pass


def _is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.fixture
async def local(home):
    local = Local(home)
    yield local
    await local.backend.sweep()
