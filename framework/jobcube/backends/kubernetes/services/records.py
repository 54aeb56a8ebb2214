"""A service's Deployment or Knative Service carries its record, so that both change as one."""

import asyncio
from collections.abc import Callable

import msgspec

from jobcube.backends.kubernetes import cleanup, labels
from jobcube.backends.kubernetes.api import SERVICES, ApiError, Object, Resource
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.services import pacing
from jobcube.backends.kubernetes.services.objects import DEPLOYMENTS, KNATIVE, SERVICE, resource_for
from jobcube.backends.services import Service
from jobcube.errors import Conflict

_RECORD = "jobcube.io/service-record"
_PREVIOUS = "jobcube.io/previous"  # During a rollout: what a failure puts back.


def record_of(item: Object) -> Service | None:
    """Knative copies annotations to objects that it makes, and anyone can write one."""
    try:
        record = msgspec.json.decode(item["metadata"]["annotations"][_RECORD], type=Service)
    except KeyError, msgspec.DecodeError:
        return None
    return record if record.name == item["metadata"]["name"] and record.versions else None


def recorded(item: Object, service: Service) -> Object:
    annotations = {_RECORD: msgspec.json.encode(service).decode(), _PREVIOUS: None}
    return item | {"metadata": merged(item["metadata"], {"annotations": annotations})}


def updated(item: Object, wanted: Object, kept_replicas: int | None) -> Object:
    """The object as wanted, and the way back. With `kept_replicas`, both ways are paced."""
    own = {part: wanted["metadata"][part] for part in ("labels", "annotations")}
    overwritten = {part: {key: item["metadata"].get(part, {}).get(key) for key in own[part]} for part in own}
    previous = {"metadata": overwritten, "spec": item["spec"], "kept_replicas": kept_replicas}
    own = merged(own, {"annotations": {_PREVIOUS: msgspec.json.encode(previous).decode()}})
    return _changed(item, own, wanted["spec"], kept_replicas)


def rolled_back(item: Object) -> Object:
    """It goes back the way it came, since that is what room was held for."""
    previous = msgspec.json.decode(item["metadata"]["annotations"][_PREVIOUS])
    metadata, spec = previous["metadata"], previous["spec"]
    if metadata["labels"][labels.ATTEMPT] == item["metadata"]["labels"][labels.ATTEMPT]:
        return item  # An earlier runner got this far.
    del metadata["annotations"][_RECORD]
    kept_replicas = previous.get("kept_replicas")
    if kept_replicas is None and "strategy" in item["spec"]:
        spec["strategy"] = item["spec"]["strategy"]
    return _changed(item, metadata, spec, kept_replicas)


def _changed(item: Object, metadata: Object, spec: Object, kept_replicas: int | None) -> Object:
    after = item | {"metadata": merged(item["metadata"], metadata), "spec": spec}
    return after if kept_replicas is None else pacing.begin(item, after, kept_replicas)


async def find(client: Client, name: str) -> Service | None:
    found = await asyncio.gather(*(_get(client, kind, name) for kind in (DEPLOYMENTS, KNATIVE, SERVICES)))
    for owner in filter(None, found[:2]):
        if record := record_of(owner):
            return record
    for item in filter(None, found):
        if item["metadata"].get("labels", {}).get(SERVICE) != name:
            raise Conflict(f"the name '{name}' is taken by a {item['kind']} that jobcube did not make")
    return None


async def _get(client: Client, resource: Resource, name: str) -> Object | None:
    try:
        return await client.get(resource, name)
    except ApiError:
        if resource != KNATIVE:  # Those who may not use Knative can still deploy without it.
            raise
        return None


async def find_all(client: Client) -> list[tuple[Service, Object]]:
    items = await client.list(DEPLOYMENTS, labels=SERVICE)
    items += [item for _, item in await cleanup.find(client, [KNATIVE], SERVICE)]
    return [(record, item) for item in items if (record := record_of(item))]


async def change(client: Client, expected: Service, edit: Callable[[Object], Object]) -> bool:
    """Edit the service's object, unless its record is no longer the one expected."""
    while (item := await client.get(resource_for(expected), expected.name)) and record_of(item) == expected:
        if await put(client, expected, edit(item)):
            return True
    return False


async def put(client: Client, service: Service, item: Object) -> bool:
    """False if the object has changed or gone since it was read."""
    path = client.path(resource_for(service), service.name)
    try:
        await client.request("PUT", path, {"fieldValidation": "Strict"}, item)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True
