"""An entry of `gpu_types`."""

from typing import Any

from msgspec import Struct


class GpuType(Struct, frozen=True, kw_only=True, omit_defaults=True):
    aliases: tuple[str, ...] = ()
    memory: int | None = None  # Bytes per card.
    queue: str | None = None
    max_concurrent: int | None = None  # Steps.
    max_gpus: int | None = None  # Cards.
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    runtime_class: str | None = None
    resource_name: str = "nvidia.com/gpu"
    overlay: dict[str, Any] = {}  # Written as a mapping, or as a file's name.
    scales_from_zero: bool = False
    enabled: bool = True
