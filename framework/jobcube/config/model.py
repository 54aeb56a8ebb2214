"""The settings. A field here, or in a section, is a key in the files."""

from typing import Annotated

from msgspec import Struct

from jobcube.backend_names import BackendName
from jobcube.config.fields import Duration, Url
from jobcube.config.gpus import GpuType
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.config.queues import QueueSettings, UserLimits
from jobcube.config.server import ServeSettings
from jobcube.config.storage import CallbackSettings, StorageSettings
from jobcube.documents import about


class Config(Struct, frozen=True, kw_only=True):
    backend: Annotated[BackendName, about("Where steps run.")] = "local"
    template_paths: Annotated[tuple[str, ...], about("More folders of templates.")] = ()
    default_image: Annotated[str, about("For steps that name no image.")] = "python:3.12-slim"
    images: Annotated[dict[str, str], about("Rewrites, by name or by a prefix that ends in /.")] = {}
    stop_grace: Annotated[Duration, about("The time from TERM to KILL.")] = 10.0
    kubernetes: KubernetesSettings = KubernetesSettings()
    redis: Annotated[str | None, about("A URL, to share queues between machines.")] = None
    queues: Annotated[dict[str, QueueSettings], about("Limits, by queue.")] = {}
    gpu_types: Annotated[dict[str, GpuType], about("The catalogue of GPUs, by name.")] = {}
    users: Annotated[dict[str, UserLimits], about("Limits, by user or for `default`.")] = {}
    storage: StorageSettings | None = None
    callback: CallbackSettings | None = None
    server: Annotated[Url | None, about("The team server that commands work against.")] = None
    token: Annotated[str | None, about("Your token for it. Default: $JOBCUBE_TOKEN.")] = None
    serve: ServeSettings = ServeSettings()

    def image_for(self, written: str | None) -> str:
        """The image that is pulled. A rewrite of its whole name beats those of prefixes, longest first."""
        image = written or self.default_image
        if image in self.images:
            return self.images[image]
        prefixes = [key for key in self.images if key.endswith("/") and image.startswith(key)]
        if not prefixes:
            return image
        prefix = max(prefixes, key=len)
        mirror = f"{self.images[prefix].rstrip('/')}/"
        # A mirror may lie under the prefix, and a helper pod's image has already been rewritten.
        rewritten = mirror.startswith(prefix) and image.startswith(mirror)
        return image if rewritten else mirror + image.removeprefix(prefix)
