"""One run's door to the queues and the GPUs."""

from collections.abc import Callable, Sequence

from jobcube.backends.base import Backend, RunInfo
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.resources import Placement
from jobcube.workload import Attempt, Task, Workload


class Scheduler:
    def __init__(self, config: Config, run: RunInfo, backend: Backend) -> None:
        self._config = config

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str, bool]]:
        return []

    def preview(self, attempt: Attempt, task: Task) -> Placement:
        if any(role.resources.gpu.count for role in attempt.roles):
            raise InvalidInput("GPU steps cannot be placed yet")
        return Placement(queue=task.queue)

    async def admit(
        self, attempt: Attempt, task: Task, waiting: Callable[[str | None, str], None]
    ) -> Placement:
        return self.preview(attempt, task)

    async def readmit(self, attempt: Attempt) -> None:
        return

    async def release(self, attempt: Attempt) -> None:
        return

    async def close(self) -> None:
        return
