"""One watch per kind of object for a whole run, sorted into a feed for each attempt."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing, suppress
from enum import Enum

from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import EVENTS, PODS, Object, Resource
from jobcube.backends.kubernetes.client import Client
from jobcube.errors import JobcubeError


class Events(Enum):
    """They carry no labels, so each of these watches a kind of event in the whole namespace."""

    WARNINGS = "type=Warning"
    STARTS = "reason=Started"


Watched = Resource | Events


def replica_of(pod: Object) -> tuple[str, int]:
    """The role and index of a step's pod."""
    written = pod["metadata"].get("labels", {}) | pod["metadata"].get("annotations", {})
    index = written.get(labels.OPERATOR_INDEX) or written.get(labels.JOB_INDEX) or 0
    return written.get(labels.ROLE, ""), int(index)


class Feed:
    """What is known of one attempt. A deleted object stays, in its last state, with its UID in `gone`."""

    def __init__(self) -> None:
        self.pods: dict[str, Object] = {}  # This and the next two are by UID.
        self.owners: dict[str, Object] = {}  # Jobs, or an operator's resource.
        self.warnings: dict[str, Object] = {}  # The latest warning event about each object.
        self.started: set[tuple[str, str]] = set()  # Containers, by pod and field path, if STARTS is watched.
        self.gone: set[str] = set()
        self.first_pods: dict[tuple[str, int], str] = {}
        self.listings = 0  # Counts the times that a watch on owners began afresh.
        self._created: set[str] = set()
        self._changed = asyncio.Event()

    def keep_to(self, uids: Iterable[str]) -> None:
        """These are the owners that the runner created. A copy under the same name is not the attempt."""
        self._created = set(uids)
        self.first_pods = {}
        for pod in self.pods.values():
            self.add_pod(pod)

    def is_own(self, uid: str) -> bool:
        return not self._created or uid in self._created

    def is_own_pod(self, pod: Object) -> bool:
        """One that was orphaned names no owner."""
        owners = [
            each["uid"] for each in pod["metadata"].get("ownerReferences", ()) if each.get("controller")
        ]
        return all(map(self.is_own, owners))

    def add_pod(self, pod: Object) -> None:
        self.pods[pod["metadata"]["uid"]] = pod
        if self.is_own_pod(pod):
            self.first_pods.setdefault(replica_of(pod), pod["metadata"]["uid"])

    def pod(self, role: str, index: int) -> Object | None:
        """The replica's first pod. One that a controller makes in its place is not the same attempt."""
        return self.pods.get(self.first_pods.get((role, index), ""))

    def owner(self, role: str) -> Object | None:
        """Each Indexed Job makes the pods of one role, and an operator's resource those of all."""
        for uid, owner in self.owners.items():
            of_its_pods = owner["spec"].get("template", {}).get("metadata", {}).get("labels", {})
            live = uid not in self.gone and "deletionTimestamp" not in owner["metadata"]
            if of_its_pods.get(labels.ROLE, role) == role and live and self.is_own(uid):
                return owner
        return None

    def live_pods(self) -> list[Object]:
        return [pod for uid, pod in self.pods.items() if uid not in self.gone]

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self, within: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._changed.wait()


class Watches:
    def __init__(self, client: Client, run: str) -> None:
        self._client, self._run = client, run
        self._feeds: dict[str, Feed] = {}
        self._attempts: dict[str, str] = {}  # By UID: a deletion that was missed is reported without labels.
        self._watches: dict[Watched, tuple[asyncio.Task[None], asyncio.Future[JobcubeError | None]]] = {}
        client.connection.on_outage = self._wake_all

    def feed(self, attempt: str) -> Feed:
        if attempt not in self._feeds:
            self._feeds[attempt] = Feed()
        return self._feeds[attempt]

    def forget(self, attempt: str) -> None:
        self._feeds.pop(attempt, None)

    def has_seen(self, uid: str) -> bool:
        return uid in self._attempts

    def start(self, resource: Watched) -> asyncio.Future[JobcubeError | None]:
        """The future ends with the first listing, or with the reason why there can be none."""
        if resource not in self._watches:
            listed = asyncio.get_running_loop().create_future()
            self._watches[resource] = asyncio.create_task(self._watch(resource, listed)), listed
        return self._watches[resource][1]

    async def ready(self, resource: Resource) -> None:
        if error := await asyncio.shield(self.start(resource)):
            raise error

    async def close(self) -> None:
        tasks = [task for task, _ in self._watches.values()]
        self._watches.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self, watched: Watched, listed: asyncio.Future[JobcubeError | None]) -> None:
        if isinstance(watched, Events):
            changes = self._client.watch(EVENTS, fields=watched.value)
        else:
            changes = self._client.watch(watched, labels=f"{labels.RUN}={self._run}")
        try:
            async with aclosing(changes):
                async for change, item in changes:
                    if change == "SYNCED":
                        self._take_listing(watched, listed)
                    elif isinstance(watched, Resource):
                        self._take(watched, change, item)
                    elif change != "DELETED":
                        self._take_event(watched, item)
        except JobcubeError as error:
            if not listed.done():
                listed.set_result(error)

    def _take_listing(self, watched: Watched, listed: asyncio.Future[JobcubeError | None]) -> None:
        if not listed.done():
            listed.set_result(None)
        if isinstance(watched, Resource) and watched != PODS:
            for feed in self._feeds.values():
                feed.listings += 1
        self._wake_all()

    def _take(self, resource: Resource, change: str, item: Object) -> None:
        metadata = item["metadata"]
        uid = metadata["uid"]
        if change == "DELETED":
            if not (feed := self._feeds.get(self._attempts.pop(uid, ""))):
                return
            feed.gone.add(uid)
        else:
            known, attempt = uid in self._attempts, metadata["labels"].get(labels.ATTEMPT, "")
            self._attempts[uid] = attempt
            if known and attempt not in self._feeds:
                return
            feed = self.feed(attempt)
        if "spec" in item:
            metadata.pop("managedFields", None)
            if resource == PODS:
                for container in item["spec"]["containers"]:  # Most of a pod's size, and never read back.
                    container.pop("env", None)
                feed.add_pod(item)
            else:
                feed.owners[uid] = item
        feed.wake()

    def _take_event(self, kind: Events, event: Object) -> None:
        about = event.get("involvedObject", {})
        name = about.get("name", "")
        while name and name not in self._feeds:  # Every object is named after its attempt.
            name = name.rpartition("-")[0]
        if not name:
            return
        feed, uid = self._feeds[name], about.get("uid")
        if kind is Events.STARTS:
            feed.started.add((uid, about.get("fieldPath")))
        elif (feed.warnings.get(uid, {}).get("lastTimestamp") or "") <= (event.get("lastTimestamp") or "~"):
            feed.warnings[uid] = event
        feed.wake()

    def _wake_all(self) -> None:
        for feed in self._feeds.values():
            feed.wake()
