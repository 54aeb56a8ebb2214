"""Finding the work behind a slot: to free the slot of a dead runner, and to rebuild a store's holders."""

import socket
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobcube.config import Config
from jobcube.queues.model import Grant, Ticket
from jobcube.scheduling.slots import lasting_grant, read_slot, store_id
from jobcube.workload import Attempt, Role

if TYPE_CHECKING:
    from jobcube.backends.kubernetes.client import Client


class Place(Struct, frozen=True, omit_defaults=True):
    """Where work runs, in terms that mean the same to every runner."""

    backend: str
    system: str  # The machine, or the cluster.
    area: str  # The state folder, or the namespace.
    context: str | None = None  # The holder's own name for the cluster, worth a try.

    def __str__(self) -> str:
        return f"{self.backend}:{self.system}:{self.area}"


class _Work(Struct, frozen=True, array_like=True):
    place: Place
    number: int
    kind: str
    roles: dict[str, int]


def ticket_for(attempt: Attempt, user: str, place: Place, priority: int = 0, group: str = "") -> Ticket:
    work = _Work(place, attempt.number, attempt.kind, {role.name: role.replicas for role in attempt.roles})
    return Ticket(
        id=attempt.name,
        user=user,
        run=attempt.run,
        step=attempt.step,
        priority=priority,
        where=msgspec.json.encode(work).decode(),
        group=group,
    )


class LocalHolders:
    def __init__(self, home: Path) -> None:
        self.place = Place("local", socket.gethostname(), str(home))
        self._home = home

    async def list(self) -> list[tuple[Ticket, Grant]]:
        from jobcube.backends.local.services.records import Records
        from jobcube.store.store import Store

        serving = [
            (replace(ticket_for(version.attempt, service.owner, self.place), permanent=True), grant)
            for service in Records(self._home).all()
            if (version := service.serving) and (grant := lasting_grant(version.attempt.placement.slot))
        ]
        with Store(self._home) as store:
            return serving + [
                (ticket_for(record.attempt, run.user, self.place), slot.grant)
                for run in store.runs(state="running")
                if run.backend == "local"
                for record in store.attempts(run.id)
                if record.ending is None and (slot := read_slot(record.attempt.placement.slot))
            ]


class ClusterHolders:
    def __init__(self, config: Config, home: Path, client: "Client", cluster: str) -> None:
        self.place = Place("kubernetes", cluster, client.namespace, config.kubernetes.context)
        self._client = client
        self._store = store_id(config, home)

    async def list(self) -> list[tuple[Ticket, Grant]]:
        """Owners as well as pods, since an owner may be about to make one."""
        from jobcube.backends.kubernetes import labels
        from jobcube.backends.kubernetes.api import JOBS, PODS
        from jobcube.backends.kubernetes.client import ALL_NAMESPACES
        from jobcube.backends.kubernetes.services.objects import DEPLOYMENTS, KNATIVE
        from jobcube.scheduling.view import holder_of, list_if_allowed

        holders = {}
        knative = [KNATIVE] if await self._client.serves(KNATIVE) else []
        for resource in (JOBS, DEPLOYMENTS, *knative, PODS):
            items = await list_if_allowed(
                self._client, resource, having=labels.ATTEMPT, namespace=ALL_NAMESPACES
            )
            if items is None:
                items = await list_if_allowed(self._client, resource, having=labels.ATTEMPT)
            for item in items or ():
                meta, (attempt, slot) = item.metadata, holder_of(item)
                done = item.status.phase in ("Succeeded", "Failed") or any(
                    each.type in ("Complete", "Failed") and each.status == "True"
                    for each in item.status.conditions
                )
                if (
                    attempt
                    and slot
                    and not done
                    and slot.counts_in(self._store, meta.namespace == self.place.area)
                ):
                    place = replace(self.place, area=meta.namespace)
                    ticket = ticket_for(attempt, meta.annotations.get(labels.USER, ""), place)
                    grant = slot.lasting or slot.grant
                    holders[ticket.id] = (
                        replace(ticket, permanent=bool(attempt.service and grant.gpus)),
                        grant,
                    )
        return list(holders.values())


async def cluster_id(client: "Client", context: str | None) -> str:
    """A cluster has many names and addresses, but one authority, which every namespace has a copy of."""
    import asyncio
    import hashlib

    from jobcube.backends.kubernetes import credentials
    from jobcube.backends.kubernetes.api import CONFIG_MAPS, ApiError

    try:
        authority = await client.get(CONFIG_MAPS, "kube-root-ca.crt")
    except ApiError:
        authority = None
    mark = (
        authority["data"]["ca.crt"]
        if authority
        else (await asyncio.to_thread(credentials.load, context)).server
    )
    return hashlib.sha256(mark.encode()).hexdigest()[:12]


async def has_ended(config: Config, here: Place, ticket: Ticket) -> bool:
    """False also when the work runs where this runner cannot look."""
    work = msgspec.json.decode(ticket.where, type=_Work)
    roles = tuple(Role(name, replicas) for name, replicas in work.roles.items())
    attempt = Attempt(run=ticket.run, step=ticket.step, number=work.number, kind=work.kind, roles=roles)
    place = work.place
    if place.backend == "local":
        from jobcube.backends import local
        from jobcube.folders import RunFolder

        home = Path(place.area)
        # Another user's state folder is private, and what cannot be read must not pass for gone.
        if place.system != socket.gethostname() or not _readable_or_gone(RunFolder(home, attempt.run).root):
            return False
        return await local.has_ended(config, home, attempt)

    from jobcube.backends import kubernetes
    from jobcube.backends.kubernetes.client import Client

    settings = replace(config.kubernetes, namespace=place.area)
    if (place.backend, place.system) != (here.backend, here.system):
        settings = replace(settings, context=place.context)
        client = Client(settings)
        try:
            if await cluster_id(client, place.context) != place.system:
                return False
        finally:
            await client.close()
    return await kubernetes.has_ended(replace(config, kubernetes=settings), Path(), attempt)


def _readable_or_gone(folder: Path) -> bool:
    try:
        next(folder.iterdir(), None)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True
