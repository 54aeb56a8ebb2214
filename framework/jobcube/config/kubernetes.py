"""The `kubernetes` section."""

from typing import Literal

from msgspec import Struct


class KubernetesSettings(Struct, frozen=True, kw_only=True):
    context: str | None = None
    namespace: str | None = None
    workspace: str | None = None  # "work(pvc)", "/srv/work(hostpath)" or "none".
    training: Literal["auto", "operator", "indexed"] = "auto"
    volcano_queue: str | None = None  # Hands training steps to Volcano, as gangs.
    kueue_queue: str | None = None
