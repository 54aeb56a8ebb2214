"""An asyncio client for the Kubernetes API, on plain dicts. Building one imports and reads nothing."""

import asyncio
import copy
import math
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from functools import cached_property
from typing import Any, Literal, Self

import msgspec

from jobcube.backends.kubernetes import credentials
from jobcube.backends.kubernetes.api import ApiError, Object, Resource, resource_of
from jobcube.backends.kubernetes.connection import Connection
from jobcube.config.kubernetes import KubernetesSettings

ALL_NAMESPACES = ""
PAGE_SIZE = 500
# The server ends each watch after this long, so one that stays silent for longer has stalled.
WATCH_SECONDS = 20
_REFUSED_SECONDS = 2
_CREATION = "jobcube.io/creation"

Change = tuple[Literal["ADDED", "MODIFIED", "DELETED", "SYNCED"], Object]


class Client:
    """Requests raise `ApiError` when refused, and `Unreachable` after `patience` seconds of outage."""

    def __init__(self, settings: KubernetesSettings, patience: float = 120) -> None:
        self.connection = Connection(settings.context)
        self.patience = patience
        self._settings = settings

    @cached_property
    def namespace(self) -> str:
        return self._settings.namespace or credentials.locate(self._settings.context)[1]

    def patient(self) -> Self:
        """A view of this client that waits out any outage. Show `connection.outage` meanwhile."""
        view = copy.copy(self)
        view.patience = math.inf
        return view

    def path(self, resource: Resource, name: str = "", namespace: str | None = None) -> str:
        if resource.namespaced and namespace != ALL_NAMESPACES:
            base = f"{resource.root}/namespaces/{namespace or self.namespace}/{resource.plural}"
        else:
            base = f"{resource.root}/{resource.plural}"
        return f"{base}/{name}" if name else base

    async def request(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> Object:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type, "Accept": "application/json"}

        async def once() -> Object:
            async with (
                self.connection.turns,
                await self.connection.open(method, path, query or {}, data=data, headers=headers) as reply,
            ):
                result: Object = msgspec.json.decode(await reply.read())
                return result

        return await self.connection.retrying(once, self.patience)

    async def get(self, resource: Resource, name: str, *, namespace: str | None = None) -> Object | None:
        return await self._unless_missing("GET", self.path(resource, name, namespace))

    async def serves(self, resource: Resource) -> bool:
        """Whether the cluster knows this kind. Asking needs no rights."""
        group = await self._unless_missing("GET", resource.root) or {}
        return any(entry["name"] == resource.plural for entry in group.get("resources") or ())

    async def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Create exactly once, even when a reply is lost. A name that was already taken raises 409."""
        resource, metadata = resource_of(manifest), manifest.get("metadata", {})
        namespace, mark = metadata.get("namespace"), uuid.uuid4().hex
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        if "name" in metadata:
            annotations = metadata.get("annotations", {}) | {_CREATION: mark}
            manifest = manifest | {"metadata": metadata | {"annotations": annotations}}
        try:
            return await self.request("POST", self.path(resource, "", namespace), query, manifest)
        except ApiError as error:
            if error.name_taken:
                found = await self.get(resource, metadata["name"], namespace=namespace)
                if found and found["metadata"].get("annotations", {}).get(_CREATION) == mark:
                    return found
            raise

    async def patch(self, resource: Resource, name: str, patch: Object) -> Object:
        path = self.path(resource, name)
        return await self.request("PATCH", path, None, patch, "application/merge-patch+json")

    async def delete(self, resource: Resource, name: str, *, namespace: str | None = None) -> bool:
        """Delete an object and then what it owns, gracefully. False if it was gone already."""
        query = {"propagationPolicy": "Background"}
        return await self._unless_missing("DELETE", self.path(resource, name, namespace), query) is not None

    async def watch(
        self, resource: Resource, *, labels: str = "", fields: str = "", namespace: str | None = None
    ) -> AsyncGenerator[Change]:
        """Every object as ADDED, one SYNCED, then each change, for ever and through any outage.

        When the server has forgotten our place, the objects are listed again. One that vanished meanwhile
        is reported DELETED with nothing but its name and UID. Only a refusal of the first listing raises.
        """
        path, query = self.path(resource, "", namespace), _selectors(labels, fields)
        client, known, synced = self.patient(), dict[str, str](), False
        while True:
            try:
                items, version = await client._list(path, query)
            except ApiError as error:
                if not synced:
                    raise
                self.connection.report(f"the cluster no longer lets us see {resource.plural}: {error}")
                await asyncio.sleep(_REFUSED_SECONDS)
                continue
            present = {item["metadata"]["uid"]: item["metadata"]["name"] for item in items}
            for uid in known.keys() - present.keys():
                yield "DELETED", {"metadata": {"name": known[uid], "uid": uid}}
            while items:
                item = items.pop()
                yield "MODIFIED" if item["metadata"]["uid"] in known else "ADDED", item
            known, synced = present, True
            yield "SYNCED", {}
            async for change, item in client._changes(path, query, version):
                if change == "DELETED":
                    known.pop(item["metadata"]["uid"], None)
                else:
                    known[item["metadata"]["uid"]] = item["metadata"]["name"]
                yield change, item

    async def close(self) -> None:
        await self.connection.close()

    async def _changes(self, path: str, query: dict[str, str], version: str) -> AsyncIterator[Change]:
        """The changes after `version`, over as many connections as it takes, until that is too old."""
        import aiohttp

        query = query | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        clock = asyncio.get_running_loop().time

        async def connect() -> aiohttp.ClientResponse:
            place = query | {"resourceVersion": version}
            return await self.connection.open("GET", path, place, silence=WATCH_SECONDS * 1.25)

        while True:
            not_before = clock() + 0.25  # A server that hangs up at once must not make this spin.
            try:
                async with await self.connection.retrying(connect, self.patience) as reply:
                    rest = b""
                    async for chunk in reply.content.iter_any():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for line in filter(bytes.strip, lines):
                            event = msgspec.json.decode(line)
                            if event["type"] == "ERROR":
                                raise ApiError(410, event["object"].get("message", ""))
                            version = event["object"]["metadata"]["resourceVersion"]
                            if event["type"] != "BOOKMARK":
                                yield event["type"], event["object"]
            except aiohttp.ClientError, OSError, msgspec.DecodeError:
                pass
            except ApiError as error:
                await asyncio.sleep(not_before - clock() if error.status == 410 else _REFUSED_SECONDS)
                return
            await asyncio.sleep(not_before - clock())

    async def _list(self, path: str, query: dict[str, str]) -> tuple[list[Object], str]:
        items: list[Object] = []
        page_query = first_query = query | {"limit": str(PAGE_SIZE)}
        while True:
            try:
                page = await self.request("GET", path, page_query)
            except ApiError as error:
                if error.status != 410 or page_query is first_query:
                    raise
                items, page_query = [], first_query  # The snapshot that was being paged has expired.
                continue
            for item in page.get("items") or ():
                item["metadata"].pop("managedFields", None)
                items.append(item)
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            page_query = first_query | {"continue": token}

    async def _unless_missing(
        self, method: str, path: str, query: dict[str, str] | None = None
    ) -> Object | None:
        try:
            return await self.request(method, path, query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    # Last, because from here on the class's `list` hides the built-in one.
    async def list(
        self, resource: Resource, *, labels: str = "", fields: str = "", namespace: str | None = None
    ) -> list[Object]:
        """Every match, from all pages. Items of built-in kinds come without `kind` and `apiVersion`."""
        return (await self._list(self.path(resource, "", namespace), _selectors(labels, fields)))[0]


def _selectors(labels: str, fields: str) -> dict[str, str]:
    return {key: value for key, value in (("labelSelector", labels), ("fieldSelector", fields)) if value}
