"""The `kubernetes` section."""

from typing import Any, Literal

from msgspec import Struct

from jobcube.config.fields import Duration


class KubernetesSettings(Struct, frozen=True, kw_only=True):
    context: str | None = None
    namespace: str | None = None
    workspace: str | None = None  # "work(pvc)", "/srv/work(hostpath)" or "none".
    start_grace: Duration = 20.0  # How long a bad image, missing Secret or the like may last.
    job_ttl: Duration = 86400.0  # When the cluster deletes a finished Job that no runner came back for.
    pod: dict[str, Any] = {}  # A patch on the spec of every pod, helpers included.
    owner: dict[str, Any] | None = None  # An owner reference for every object, which then goes when it does.
    training: Literal["auto", "operator", "indexed"] = "auto"
    volcano_queue: str | None = None  # Hands training steps to Volcano, as gangs.
    kueue_queue: str | None = None
    scales_from_zero: bool = False  # CPU nodes appear on demand, so those present are no limit.
