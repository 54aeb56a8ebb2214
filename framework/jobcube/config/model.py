"""The settings. A field here, or in a section, is a key in the files."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from jobcube.config.fields import Duration, Url
from jobcube.config.gpus import GpuType
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.config.queues import QueueSettings, UserLimits
from jobcube.config.server import ServeSettings
from jobcube.config.storage import CallbackSettings, StorageSettings


class Config(Struct, frozen=True, kw_only=True):
    backend: Annotated[Literal["local", "kubernetes"], Meta(description="Where steps run.")] = "local"
    template_paths: Annotated[tuple[str, ...], Meta(description="More folders of templates.")] = ()
    default_image: Annotated[str, Meta(description="For steps that name no image.")] = "python:3.12-slim"
    images: Annotated[dict[str, str], Meta(description="Rewrites, for mirrors and offline sites.")] = {}
    stop_grace: Annotated[Duration, Meta(description="The time from TERM to KILL.")] = 10.0
    kubernetes: KubernetesSettings = KubernetesSettings()
    redis: Annotated[str | None, Meta(description="A URL, to share queues between machines.")] = None
    queues: Annotated[dict[str, QueueSettings], Meta(description="Limits, by queue.")] = {}
    gpu_types: Annotated[dict[str, GpuType], Meta(description="The catalogue of GPUs, by name.")] = {}
    users: Annotated[dict[str, UserLimits], Meta(description="Limits, by user or for `default`.")] = {}
    storage: StorageSettings | None = None
    callback: CallbackSettings | None = None
    server: Annotated[Url | None, Meta(description="The team server that commands work against.")] = None
    token: Annotated[str | None, Meta(description="Your token for it. Default: $JOBCUBE_TOKEN.")] = None
    serve: ServeSettings = ServeSettings()
