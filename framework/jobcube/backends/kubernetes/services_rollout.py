"""Watches one version of a service until it answers, or until it is plain why it will not."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from jobcube.backends import services
from jobcube.backends.base import Observer
from jobcube.backends.kubernetes import diagnosis, labels
from jobcube.backends.kubernetes.api import EVENTS, PODS, Object, Resource
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.diagnosis import Wait
from jobcube.backends.kubernetes.services_objects import DEPLOYMENTS, KNATIVE, SERVICE
from jobcube.backends.kubernetes.watches import Feed
from jobcube.backends.record import describe_exit
from jobcube.backends.services import Service, Version
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.workload import Ending, Outcome

NO_ROOM = "an update needs room for one more replica, or replace_in_place"


def resource_for(service: Service) -> Resource:
    return KNATIVE if service.knative else DEPLOYMENTS


def condition(item: Object, name: str) -> Object:
    return next((each for each in item.get("status", {}).get("conditions", ()) if each["type"] == name), {})


def is_ready(pod: Object) -> bool:
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def _before_restarts(pod: Object) -> Object:
    """The pod as it would read if its kubelet did not restart the containers that end."""
    status = dict(pod.get("status", {}))
    for key in status.keys() & {"initContainerStatuses", "containerStatuses"}:
        status[key] = [
            each | {"state": each["lastState"]}
            if each.get("lastState") and "terminated" not in each["state"]
            else each
            for each in status[key]
        ]
    return pod | {"status": status}


def last_end(pod: Object) -> Object:
    """How the service's container last ended, if it ever has."""
    ended: Object = diagnosis.state(_before_restarts(pod)).get("terminated", {})
    return ended


def describe_end(pod: Object) -> str:
    ended = last_end(pod)
    if ended.get("reason") == "OOMKilled":
        return diagnosis.out_of_memory(pod)
    return describe_exit(ended["exitCode"]) if ended["exitCode"] else "exited"


async def read_log(client: Client, pod: Object, lines: int, *, previous: bool = False) -> bytes:
    query = {"container": diagnosis.own_container(pod)["name"], "tailLines": str(lines)}
    query |= {"limitBytes": str(8 * 1024**2), "previous": str(previous).lower()}

    async def once() -> bytes:
        path = client.path(PODS, f"{pod['metadata']['name']}/log")
        async with await client.connection.open("GET", path, query) as reply:
            return await reply.read()

    with suppress(JobcubeError):  # It has not started, or is gone.
        return await client.connection.retrying(once, client.patience)
    return b""


def own_words(log: bytes) -> bytes:
    """Without what pod.sh says to the runner."""
    return re.sub(rb"(?m)^\[jobcube [\w.-]*\] .*\n", b"", log)


@asynccontextmanager
async def watching(client: Client, service: Service) -> AsyncIterator[Feed]:
    """The service's own object, the pods of all its versions, and the warnings about them."""
    feed = Feed()

    async def watch(
        resource: Resource, into: dict[str, Object], synced: asyncio.Future[None], **selector: str
    ) -> None:
        try:
            async with aclosing(client.watch(resource, **selector)) as changes:
                async for change, item in changes:
                    if change == "SYNCED":
                        if not synced.done():
                            synced.set_result(None)
                    elif resource == EVENTS:
                        if (about := item.get("involvedObject", {})).get("name", "").startswith(service.name):
                            into[about.get("uid")] = item
                    elif change == "DELETED":
                        into.pop(item["metadata"]["uid"], None)
                    else:
                        into[item["metadata"]["uid"]] = item
                    feed.wake()
        except JobcubeError as error:
            if not synced.done():
                synced.set_result(None) if resource == EVENTS else synced.set_exception(error)

    synced = [asyncio.get_running_loop().create_future() for _ in range(3)]
    watches = (
        watch(resource_for(service), feed.owners, synced[0], fields=f"metadata.name={service.name}"),
        watch(PODS, feed.pods, synced[1], labels=f"{SERVICE}={service.name}"),
        watch(EVENTS, feed.warnings, synced[2], fields="type=Warning"),
    )
    tasks = list(map(asyncio.create_task, watches))
    try:
        await asyncio.gather(*synced)
        yield feed
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def pods_of(feed: Feed, version: Version) -> list[Object]:
    name = version.attempt.name
    return [pod for pod in feed.pods.values() if pod["metadata"]["labels"].get(labels.ATTEMPT) == name]


class Rollout:
    """Judges what the feed shows. It keeps only clocks, so an adopter can begin anywhere."""

    def __init__(self, config: Config, service: Service, version: Version, feed: Feed) -> None:
        self.failed_pod: Object | None = None
        self._config, self._service, self._version, self._feed = config, service, version, feed
        self._running_since: dict[str, float] = {}
        self._hopeless_since: float | None = None

    @property
    def pods(self) -> list[Object]:
        return [
            pod for pod in pods_of(self._feed, self._version) if "deletionTimestamp" not in pod["metadata"]
        ]

    @property
    def starting(self) -> list[Object]:
        return [pod for pod in self.pods if "running" in diagnosis.state(pod) and not is_ready(pod)]

    def verdict(self, observer: Observer | None) -> Outcome | None:
        owner = next(iter(self._feed.owners.values()), None)
        if (
            owner is None
            or owner["metadata"].get("labels", {}).get(labels.ATTEMPT) != self._version.attempt.name
        ):
            return services.DELETED
        if url := self._url_when_complete(owner):
            return services.answered(url)
        if failure := next(filter(None, map(self._failure, self.pods)), None):
            return failure
        wait, now = self._wait(owner), time.monotonic()
        self._hopeless_since = (self._hopeless_since or now) if wait.hopeless else None
        if self._hopeless_since and now >= self._hopeless_since + self._config.kubernetes.start_grace:
            return Outcome(Ending.REFUSED, wait.reason)
        if observer:
            (observer.running if self._running_since else observer.pending)(wait.reason)
        return None

    def _url_when_complete(self, owner: Object) -> str | None:
        status, metadata = owner.get("status", {}), owner["metadata"]
        if status.get("observedGeneration", 0) < metadata["generation"]:
            return None
        if self._service.knative:
            newest = status.get("latestReadyRevisionName") == status.get("latestCreatedRevisionName")
            return status.get("url") if newest and condition(owner, "Ready").get("status") == "True" else None
        counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
        return url_of(owner) if counts == {owner["spec"]["replicas"]} else None

    def _failure(self, pod: Object) -> Outcome | None:
        if is_ready(pod) or diagnosis.disruption(pod):  # Its controller makes another.
            return None
        if refusal := diagnosis.failed_start(_before_restarts(pod)):
            return refusal
        if ended := last_end(pod):
            self.failed_pod = pod
            return Outcome(Ending.FAILED, describe_end(pod), ended["exitCode"])
        if "running" in diagnosis.state(pod):
            uid, now = pod["metadata"]["uid"], time.monotonic()
            if now - self._running_since.setdefault(uid, now) > services.patience(self._version):
                return services.too_slow(self._version, self._feed.warnings.get(uid, {}).get("message"))
        return None

    def _wait(self, owner: Object) -> Wait:
        status = owner.get("status", {})
        if self._service.knative:
            if not status:
                return Wait(
                    "no controller has taken up its Knative Service; is Knative running?", hopeless=True
                )
            ready = condition(owner, "Ready")
            if (
                status.get("observedGeneration") == owner["metadata"]["generation"]
                and ready.get("status") == "False"
            ):
                return Wait(f"Knative reports: {ready.get('message') or ready.get('reason')}", hopeless=True)
        elif denial := condition(owner, "ReplicaFailure").get("message"):
            reason = f"the cluster refuses its pod: {denial.partition('forbidden: ')[2] or denial}"
            return self._for_room(reason) if diagnosis.may_pass(denial) else Wait(reason, hopeless=True)
        for pod in self.pods:
            if not diagnosis.has_started(pod) and not diagnosis.has_ended(pod):
                wait = diagnosis.pod_wait(pod, self._feed.warnings.get(pod["metadata"]["uid"]))
                placed = wait.routine or wait.hopeless or pod["spec"].get("nodeName")
                return wait if placed else self._for_room(wait.reason)
        if self.starting:
            return Wait(f"waiting for it to {services.awaited(self._version)}")
        return Wait(f"waiting for {'Knative' if self._service.knative else 'its Deployment'}")

    def _for_room(self, reason: str) -> Wait:
        """A first version waits as any step does. An update may be waiting for the version before it."""
        gpu_type = self._config.gpu_types.get(self._version.attempt.placement.gpu_type or "")
        grows = (gpu_type or self._config.kubernetes).scales_from_zero
        leaving = any("deletionTimestamp" in pod["metadata"] for pod in self._feed.pods.values())
        if not self._service.serving or grows or leaving:
            return Wait(reason)
        return Wait(f"{reason}; {NO_ROOM}", hopeless=True)


def url_of(owner: Object) -> str | None:
    if "selector" not in owner["spec"]:
        url: str | None = owner.get("status", {}).get("url")
        return url
    return f"http://{owner['metadata']['name']}.{owner['metadata']['namespace']}.svc"
