"""The settings. A field here, or in a section, is a key in the files."""

from typing import Literal

from msgspec import Struct

from jobcube.config.fields import Duration
from jobcube.config.gpus import GpuType
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.config.queues import QueueSettings, UserLimits
from jobcube.config.storage import CallbackSettings, StorageSettings


class Config(Struct, frozen=True, kw_only=True):
    backend: Literal["local", "kubernetes"] = "local"
    template_paths: tuple[str, ...] = ()  # Absolute once loaded.
    default_image: str = "python:3.12-slim"
    images: dict[str, str] = {}
    stop_grace: Duration = 10.0  # Seconds from TERM to KILL.
    kubernetes: KubernetesSettings = KubernetesSettings()
    redis: str | None = None
    queues: dict[str, QueueSettings] = {}
    gpu_types: dict[str, GpuType] = {}
    users: dict[str, UserLimits] = {}
    storage: StorageSettings | None = None
    callback: CallbackSettings | None = None
