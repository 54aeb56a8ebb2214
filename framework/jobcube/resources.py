"""What a replica asks for, and what it was given. `placement` reads and judges these."""

from typing import Any

from msgspec import Struct


class GpuRequest(Struct, frozen=True, omit_defaults=True):
    count: int = 0
    types: tuple[str, ...] = ()  # Acceptable types, best first. Empty means any.
    min_memory: int | None = None  # Bytes. Selects whole cards.
    memory: int | None = None  # Bytes of each card. This and the next two ask for a share.
    memory_percent: int | None = None
    cores: int | None = None  # Percent of each card.
    vendor: str | None = None  # cube-studio's `1(npu,910)`.

    @property
    def shared(self) -> bool:
        return (self.memory, self.memory_percent, self.cores) != (None, None, None)


class Resources(Struct, frozen=True, omit_defaults=True):
    """The size of one replica. None leaves the choice to the machine or the namespace."""

    cpu: float | None = None
    memory: int | None = None  # Bytes.
    gpu: GpuRequest = GpuRequest()


class PodNeeds(Struct, frozen=True, omit_defaults=True):
    """What a pod must carry to get its GPUs."""

    limits: dict[str, int] = {}  # Extended resources, such as {"nvidia.com/gpu": 1}.
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    annotations: dict[str, str] = {}
    runtime_class: str | None = None


class Placement(Struct, frozen=True, omit_defaults=True):
    """Where an attempt was admitted."""

    queue: str | None = None
    gpu_type: str | None = None
    note: str | None = None  # Why each other acceptable type lost.
    pods: dict[str, PodNeeds] = {}  # On Kubernetes, by role. A role without GPUs has no entry.
    overlay: dict[str, Any] = {}  # The GPU type's patch on the workload.
    cards: dict[str, tuple[str, ...]] = {}  # Locally, the CUDA_VISIBLE_DEVICES of each replica.
    slot: str | None = None  # What it holds in the queues, in a form that only `scheduling` reads.
