"""An entry of `gpu_types`."""

from typing import Annotated, Any

from msgspec import Struct

from jobcube.config.fields import Memory
from jobcube.documents import about


class GpuType(Struct, frozen=True, kw_only=True, omit_defaults=True):
    aliases: tuple[str, ...] = ()
    memory: Memory | None = None  # Of one card.
    queue: str | None = None
    max_concurrent: Annotated[int, about("Steps at once.", ge=0)] | None = None
    max_gpus: Annotated[int, about("Cards at once.", ge=0)] | None = None
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    runtime_class: str | None = None
    resource_name: str = "nvidia.com/gpu"
    overlay: dict[str, Any] = {}  # Written as a mapping, or as a file's name.
    scales_from_zero: bool = False
    enabled: bool = True
