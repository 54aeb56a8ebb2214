"""What a submitted step may ask for, so that queues and GPU limits hold. `admission` judges its manifests."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from jobcube import storage
from jobcube.config import Config
from jobcube.config.server import ServeSettings
from jobcube.errors import InvalidInput
from jobcube.resources import Resources
from jobcube.server.admission import SIZES, allowed, image_mistakes, over_limit, refusal
from jobcube.workload import PLACEHOLDER, Task

# These decide where and before whom a pod runs. Administrators set them in `kubernetes.pod` or a GPU type.
_PLACING = ("nodeSelector", "tolerations", "runtimeClassName", "priorityClassName", "schedulerName")


def vet(task: Task, config: Config, settings: ServeSettings, user: str) -> Task:
    """The task, with the default size where it names none."""
    policy = settings.policy
    mistakes = list(_patch_mistakes(task.pod)) if config.backend != "local" else []
    if task.image and config.backend != "local":  # Helpers run it, even if a patch takes it out of the pod.
        mistakes += image_mistakes(config.image_for(task.image), policy, config)
    if task.priority > policy.max_priority:
        mistakes.append(over_limit(f"priority {task.priority} is", policy.max_priority, "max_priority"))
    if task.queue and not allowed(task.queue, policy.queues, user):
        mistakes.append(f"the queue '{task.queue}' is not one that steps may choose (serve.policy.queues)")
    if mistakes:
        raise refusal(mistakes)
    url = task.env.get("CALLBACK_BASE_URL") if storage.uses(task, "callback") else None
    # Anyone can write a placeholder's text, so it excuses only what cannot be a URL.
    if url and not url.startswith(PLACEHOLDER):
        check_host(url, settings, "CALLBACK_BASE_URL")
    if config.backend == "local":
        return task

    def sized(size: Resources) -> Resources:
        return replace(size, cpu=size.cpu or policy.default_cpu, memory=size.memory or policy.default_memory)

    own = task.own_resources and sized(task.own_resources)
    return replace(task, resources=sized(task.resources), own_resources=own)


def check_host(url: str, settings: ServeSettings, what: str) -> None:
    """A host that is listed without a port is allowed on the scheme's usual port only."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InvalidInput(f"{what} is not a URL: {error}") from error
    hosts = [host.lower() for host in settings.allowed_hosts]
    if parts.scheme not in ("http", "https") or parts.netloc.lower() not in hosts:
        raise InvalidInput(f"{what} names a host that this server may not contact (serve.allowed_hosts)")


def _patch_mistakes(patch: dict[str, Any]) -> Iterator[str]:
    if _removes(patch):
        yield "a `pod` patch may add to the pod, but may hold no null and no $patch"
    for key in _PLACING:
        if key in patch:
            yield f"a `pod` patch may not set {key}"
    if "fsGroup" in _mapping(patch.get("securityContext")):
        yield "a `pod` patch may not set fsGroup, which would change the owner of every run's files"
    for key in ("initContainers", "containers"):
        for container in patch[key] if isinstance(patch.get(key), list) else ():
            for sizes in _mapping(_mapping(container).get("resources")).values():
                for name in sorted(_mapping(sizes).keys() - SIZES):
                    yield f"a `pod` patch may not ask for {name}; use the step's `resources`"


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _removes(value: Any) -> bool:
    if isinstance(value, dict):
        return "$patch" in value or any(map(_removes, value.values()))
    return value is None or (isinstance(value, list) and any(map(_removes, value)))
