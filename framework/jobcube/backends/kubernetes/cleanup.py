"""Deletes what an attempt or a run owns, and waits until its pods are gone."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from jobcube.backends.kubernetes import diagnosis, labels
from jobcube.backends.kubernetes.api import JOBS, PODS, SERVICES, ApiError, Object, Resource
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.watches import Watches
from jobcube.kinds import kind_named, operators
from jobcube.workload import Attempt

POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "podgroups")
_KUBEFLOW = "kubeflow.org/v1"
Named = tuple[Resource, str]


def operator_resource(kind: str) -> Resource | None:
    operator = kind_named(kind).operator
    return Resource(_KUBEFLOW, operator.plural) if operator else None


@cache
def owner_resources() -> list[Resource]:
    """Every kind of object that makes the pods of steps."""
    return [JOBS, *(Resource(_KUBEFLOW, operator.plural) for operator in operators())]


async def find(client: Client, resources: Iterable[Resource], selector: str) -> list[tuple[Resource, Object]]:
    """A kind that the cluster does not serve, or that we may not list, is one that we cannot have created."""

    async def listed(resource: Resource) -> list[tuple[Resource, Object]]:
        try:
            return [(resource, item) for item in await client.list(resource, labels=selector)]
        except ApiError as error:
            if resource in (JOBS, PODS) or error.status not in (403, 404):
                raise
            return []

    return [found for group in await asyncio.gather(*map(listed, resources)) for found in group]


async def objects_of(client: Client, attempt: Attempt) -> list[Named]:
    if not (custom := operator_resource(attempt.kind)):
        return [(JOBS, attempt.name)]
    found = await find(client, (custom, JOBS, SERVICES, POD_GROUPS), f"{labels.ATTEMPT}={attempt.name}")
    return [(resource, item["metadata"]["name"]) for resource, item in found]


async def delete(client: Client, objects: Iterable[Named]) -> None:
    await asyncio.gather(*(client.delete(resource, name) for resource, name in objects))


async def delete_matching(client: Client, resources: Iterable[Resource], selector: str) -> None:
    found = await find(client, resources, selector)
    await delete(client, ((resource, item["metadata"]["name"]) for resource, item in found))


async def delete_pod(client: Client, pod: Object) -> None:
    """A pod with no container left goes at once, where its kubelet would take 2 s. No other is forced."""
    name = pod["metadata"]["name"]
    with suppress(ApiError):  # It is gone, or we may not: the garbage collector then does it.
        if not diagnosis.is_empty(pod):
            if "deletionTimestamp" not in pod["metadata"]:
                await client.delete(PODS, name)
        elif pod["metadata"].get("deletionGracePeriodSeconds") != 0:
            await client.request("DELETE", client.path(PODS, name), {"gracePeriodSeconds": "0"})


async def remove(
    client: Client, watches: Watches, attempt: str, objects: Iterable[Named], expected_pods: int
) -> None:
    """Pods are deleted one by one too, since a Job that was deleted by hand may have left them behind."""
    feed = watches.feed(attempt)
    await delete(client, objects)
    await watches.ready(PODS)
    asked: set[tuple[str, bool]] = set()
    while True:
        if pods := feed.live_pods():
            due = {(pod["metadata"]["uid"], diagnosis.is_empty(pod)): pod for pod in pods}
            if fresh := due.keys() - asked:
                asked |= fresh
                await asyncio.gather(*(delete_pod(client, due[key]) for key in fresh))
            else:
                await feed.changed()
        # A pod that was being created just as its owner went may not have reached the watch yet.
        elif len(feed.pods) >= expected_pods or not await client.list(
            PODS, labels=f"{labels.ATTEMPT}={attempt}"
        ):
            break
        else:
            await feed.changed(1)
    watches.forget(attempt)
