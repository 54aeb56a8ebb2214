"""What the scheduler asks of the place where steps run: this machine, or a cluster."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from jobcube.config import Config
from jobcube.queues.model import Grant, Option
from jobcube.resources import GpuRequest, Placement
from jobcube.workload import Attempt, Role, Task

CPU_QUEUE = "cpu-queue"


class Request(Struct, frozen=True):
    attempt: Attempt
    task: Task
    hopeful: bool = False  # Judge it as if every node were ready and uncordoned.
    replaces: Attempt | None = None  # The version of a service that is being updated.
    owner: str | None = None  # Whose limits count, if not those of the run's user.

    @property
    def gpu_roles(self) -> list[Role]:
        return [role for role in self.attempt.roles if role.resources.gpu.count]

    @property
    def gpus(self) -> list[GpuRequest]:
        return [role.resources.gpu for role in self.gpu_roles]


class Offer(Struct, frozen=True):
    """One way to run a request: what it takes in the queues, and what the backend is then told."""

    option: Option
    placement: Placement
    lasting: Grant | None = None  # See `Slot`.


class Offers(Struct):
    acceptable: list[Offer] = []  # Best first.
    refused: list[str] = []  # Why each other way can never work.


class Site(Protocol):
    warnings: list[str]  # About checks that could not be made.

    async def prepare(self, request: Request) -> None:
        """Read what `offers` needs to know."""

    async def follow(self, changed: Callable[[], None], *, usage: bool) -> None:
        """Keep that knowledge fresh. With `usage`, also learn which cards others hold."""

    def offers(self, config: Config, request: Request) -> Offers: ...

    async def close(self) -> None: ...


def cpu_offer(task: Task) -> Offer:
    queue = task.queue or CPU_QUEUE
    return Offer(Option(queue=queue), Placement(queue=queue))
