"""A live view of one service: its own object, the pods of all its versions, and the warnings about them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

from jobcube.backends.kubernetes.api import EVENTS, PODS, Object, Resource
from jobcube.backends.kubernetes.client import Change, Client
from jobcube.backends.kubernetes.services.objects import SERVICE, resource_for
from jobcube.backends.kubernetes.services.replicas import version_of
from jobcube.backends.services import Service, Version
from jobcube.errors import JobcubeError


class Scene:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.owner: Object | None = None
        self.pods: dict[str, Object] = {}  # By UID.
        self.warnings: dict[str, Object] = {}  # The latest about each pod, by its UID.
        self._changed = asyncio.Event()

    def pods_of(self, version: Version) -> list[Object]:
        return [pod for pod in self.pods.values() if version_of(pod) == version.attempt.name]

    async def changed(self) -> None:
        """Returns within a second anyway, since time alone can decide a rollout."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), 1)
        self._changed.clear()

    async def watch(self, client: Client, watches: AsyncExitStack) -> None:
        """Returns once it shows what exists, and keeps it so until `watches` closes."""

        async def start(resource: Resource, take: Callable[[Change], None], **selector: str) -> None:
            changes = await watches.enter_async_context(aclosing(client.watch(resource, **selector)))
            while (change := await anext(changes))[0] != "SYNCED":
                take(change)
            task = asyncio.create_task(self._follow(changes, take))
            watches.push_async_callback(asyncio.wait, [task])
            watches.callback(task.cancel)

        name = self.service.name
        await start(resource_for(self.service), self._take_owner, fields=f"metadata.name={name}")
        await start(PODS, self._take_pod, labels=f"{SERVICE}={name}")
        with suppress(JobcubeError):  # Warnings only improve the reasons.
            await start(EVENTS, self._take_warning, fields="type=Warning")

    async def _follow(self, changes: AsyncIterator[Change], take: Callable[[Change], None]) -> None:
        async for change in changes:
            if change[0] != "SYNCED":
                take(change)
                self._changed.set()

    def _take_owner(self, change: Change) -> None:
        kind, owner = change
        self.owner = None if kind == "DELETED" else owner

    def _take_pod(self, change: Change) -> None:
        kind, pod = change
        if kind == "DELETED":
            self.pods.pop(pod["metadata"]["uid"], None)
        else:
            self.pods[pod["metadata"]["uid"]] = pod

    def _take_warning(self, change: Change) -> None:
        _, event = change
        if (about := event.get("involvedObject", {})).get("name", "").startswith(self.service.name):
            self.warnings[about.get("uid")] = event


@asynccontextmanager
async def watching(client: Client, service: Service) -> AsyncIterator[Scene]:
    async with AsyncExitStack() as watches:
        scene = Scene(service)
        await scene.watch(client, watches)
        yield scene
