"""What a step asks for, and the ways to run it that a site offers."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from jobcube.queues.model import Grant, Option
from jobcube.resources import GpuRequest, Placement
from jobcube.workload import Attempt, Role, Task

CPU_QUEUE = "cpu-queue"

Findings = list[tuple[str | None, str, bool]]  # (step, message, is_warning).
Waiting = Callable[[str | None, str], None]  # Hears a step's queue and reason as they change.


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

    @property
    def names_types(self) -> bool:
        return any(gpu.types for gpu in self.gpus)

    @property
    def shape(self) -> str:
        """All that decides where it may run."""
        task = self.task
        escapes = {
            key: value for key, value in task.env.items() if key.startswith(("NVIDIA_VIS", "CUDA_DIS"))
        }
        update = self.replaces and self.attempt.name  # No two updates add the same room.
        parts = (task.kind, self.attempt.roles, task.queue, task.node_selector, task.pod, escapes)
        return msgspec.json.encode((*parts, self.owner, update)).decode()


class Offer(Struct, frozen=True):
    """One way to run a request: what it takes in the queues, and what the backend is then told."""

    option: Option
    placement: Placement
    lasting: Grant | None = None  # See `Slot`.


class Offers(Struct):
    acceptable: list[Offer] = []  # Best first.
    refused: list[str] = []  # Why each other way can never work.


def cpu_offer(task: Task) -> Offer:
    queue = task.queue or CPU_QUEUE
    return Offer(Option(queue=queue), Placement(queue=queue))
