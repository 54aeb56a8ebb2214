"""Finding the work behind slots on a cluster."""

import asyncio
import hashlib
from pathlib import Path

from msgspec.structs import replace

from jobcube.backends import kubernetes
from jobcube.backends.kubernetes import cleanup, credentials, labels
from jobcube.backends.kubernetes.api import CONFIG_MAPS, PODS, ApiError, Resource
from jobcube.backends.kubernetes.client import ALL_NAMESPACES, Client
from jobcube.backends.kubernetes.services.objects import DEPLOYMENTS, KNATIVE
from jobcube.config import Config
from jobcube.placement.objects import Item
from jobcube.queues.model import Grant, Ticket
from jobcube.scheduling.holders import ticket_for
from jobcube.scheduling.sites import Place
from jobcube.scheduling.sites.kubernetes.view import holder_of, list_if_allowed
from jobcube.workload import Attempt

_ENDINGS = ("Complete", "Succeeded", "Failed")


async def cluster_id(client: Client, context: str | None) -> str:
    """A cluster has many names and addresses, but one authority, which every namespace has a copy of."""
    try:
        authority = await client.get(CONFIG_MAPS, "kube-root-ca.crt")
    except ApiError:
        authority = None
    if authority:
        mark = authority["data"]["ca.crt"]
    else:
        mark = (await asyncio.to_thread(credentials.load, context)).server
    return hashlib.sha256(mark.encode()).hexdigest()[:12]


async def list_holders(client: Client, here: Place, store: str) -> list[tuple[Ticket, Grant]]:
    """Owners as well as pods, since an owner may be about to make one."""
    holders = {}
    for resource in (*cleanup.owner_resources(), DEPLOYMENTS, KNATIVE, PODS):
        for item in await _unfinished(client, resource):
            (attempt, slot), namespace = holder_of(item), item.metadata.namespace
            if attempt and slot and slot.counts_in(store, same_namespace=namespace == here.area):
                user, grant = item.metadata.annotations.get(labels.USER, ""), slot.lasting or slot.grant
                ticket = ticket_for(attempt, user, replace(here, area=namespace))
                holders[ticket.id] = replace(ticket, permanent=bool(attempt.service and grant.gpus)), grant
    return list(holders.values())


async def _unfinished(client: Client, resource: Resource) -> list[Item]:
    if not await client.serves(resource):
        return []
    items = await list_if_allowed(client, resource, having=labels.ATTEMPT, namespace=ALL_NAMESPACES)
    if items is None:
        items = await list_if_allowed(client, resource, having=labels.ATTEMPT) or []
    return [
        item
        for item in items
        if item.status.phase not in _ENDINGS
        and not any(each.type in _ENDINGS and each.status == "True" for each in item.status.conditions)
    ]


async def has_ended(config: Config, place: Place, attempt: Attempt, here: Place | None) -> bool:
    settings = replace(config.kubernetes, namespace=place.area)
    if not here or (here.backend, here.system) != (place.backend, place.system):
        settings = replace(settings, context=place.context)
        client = Client(settings)
        try:
            if await cluster_id(client, place.context) != place.system:
                return False
        finally:
            await client.close()
    return await kubernetes.has_ended(replace(config, kubernetes=settings), Path(), attempt)
