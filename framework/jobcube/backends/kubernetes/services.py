"""Services on a cluster. The Deployment or Knative Service carries the record, so both change as one."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from jobcube.backends import services
from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.backends.kubernetes import cleanup, diagnosis, labels
from jobcube.backends.kubernetes.api import CONFIG_MAPS, PODS, SERVICES, ApiError, Object, Resource, owned_by
from jobcube.backends.kubernetes.backend import KubernetesBackend
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.services_objects import DEPLOYMENTS, KNATIVE, REPLICA_SETS, SERVICE, front
from jobcube.backends.kubernetes.services_rollout import (
    Rollout,
    condition,
    describe_end,
    is_ready,
    last_end,
    own_words,
    pods_of,
    read_log,
    resource_for,
    url_of,
    watching,
)
from jobcube.backends.services import Health, Service, Services, Version
from jobcube.config import Config
from jobcube.errors import Conflict, JobcubeError
from jobcube.folders import RunFolder
from jobcube.workload import Attempt, Outcome, Workload

RECORD = "jobcube.io/service-record"
PREVIOUS = "jobcube.io/previous"  # During a rollout: what a failure puts back.
_LOG_LINES = 2000


def record_of(item: Object | None) -> Service | None:
    """Knative copies annotations to objects that it makes, and anyone can write one."""
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        metadata = item["metadata"]  # type: ignore[index]
        record = msgspec.json.decode(metadata["annotations"][RECORD], type=Service)
        if record.name == metadata["name"] and record.versions:
            return record
    return None


class ClusterServices:
    def __init__(self, config: Config, run: RunInfo, backend: KubernetesBackend) -> None:
        self._config, self._run, self._backend = config, run, backend
        self._client: Client = backend.client
        self._patient = self._client.patient()

    async def find(self, name: str, *, patient: bool = False) -> Service | None:
        client = self._patient if patient else self._client
        found = await asyncio.gather(
            *(_get(client, resource, name) for resource in (DEPLOYMENTS, KNATIVE, SERVICES))
        )
        if record := record_of(found[0]) or record_of(found[1]):
            return record
        for item in filter(None, found):
            if item["metadata"].get("labels", {}).get(SERVICE) != name:
                raise Conflict(f"the name '{name}' is taken by a {item['kind']} that jobcube did not make")
        return None

    async def survey(self) -> list[tuple[Service, Health]]:
        owners, pods = await asyncio.gather(_owners(self._client), self._client.list(PODS, labels=SERVICE))
        return [
            (
                record,
                _health(record, item, [p for p in pods if p["metadata"]["labels"][SERVICE] == record.name]),
            )
            for record, item in owners
        ]

    async def has_ended(self, attempt: Attempt) -> bool:
        return await has_ended(self._client, attempt)

    async def begin(self, workload: Workload, before: Service | None, after: Service) -> bool:
        manifests = self._backend.render(workload)
        config_maps = [each for each in manifests if each["kind"] == "ConfigMap"]
        record = {"annotations": {RECORD: msgspec.json.encode(after).decode()}}
        wanted = merged(manifests[len(config_maps)], {"metadata": record})
        self._backend.files.mark_used()
        await self._backend.files.prepare_for(workload.task)

        def update(item: Object) -> Object:
            own = {key: wanted["metadata"][key] for key in ("labels", "annotations")}
            back = {key: {name: item["metadata"].get(key, {}).get(name) for name in own[key]} for key in own}
            previous = msgspec.json.encode({"metadata": back, "spec": item["spec"]}).decode()
            metadata = merged(merged(item["metadata"], own), {"annotations": {PREVIOUS: previous}})
            return item | {"metadata": metadata, "spec": wanted["spec"]}

        try:
            await asyncio.gather(*map(self._patient.create, config_maps))
            if before:
                return await self._change(before, update) or await self.find(after.name) == after
            await self._patient.create(wanted)
        except ApiError as error:
            if error.name_taken and not before:
                return False
            raise JobcubeError(f"the cluster refuses it: {error}") from error
        return True

    async def follow(self, service: Service, observer: Observer) -> Outcome:
        assert service.arriving
        await self._attach(service, service.arriving)
        return await self._follow(service, service.arriving, observer)

    async def settle(self, service: Service, keep: bool) -> None:
        assert service.arriving
        if not keep and not service.serving:
            await self.remove(service)
            return
        if not keep and service.serving:
            await self._change(service, _rolled_back)
            await self._follow(service, service.serving, None)
        if loser := service.serving if keep else service.arriving:
            selector = f"{labels.ATTEMPT}={loser.attempt.name}"
            # A Deployment keeps a failed version for as long as the one before is not ready either.
            if not service.knative:
                await cleanup.delete_matching(self._patient, [REPLICA_SETS], selector)
            await self._until_gone(service, [loser])

    async def finish(self, service: Service, keep: bool) -> None:
        annotations = {RECORD: msgspec.json.encode(service.settled(keep)).decode(), PREVIOUS: None}
        await self._change(service, lambda item: merged(item, {"metadata": {"annotations": annotations}}))

    async def forget(self, attempt: Attempt) -> None:
        await cleanup.delete_matching(self._patient, [CONFIG_MAPS], f"{labels.ATTEMPT}={attempt.name}")

    async def remove(self, service: Service) -> None:
        if not service.knative:  # First, since another run may take the name once the Deployment is gone.
            await cleanup.delete_matching(self._patient, [SERVICES], f"{SERVICE}={service.name}")
        await self._patient.delete(resource_for(service), service.name)
        await self._until_gone(service, service.versions)
        await asyncio.gather(*(self.forget(version.attempt) for version in service.versions))

    async def log(self, service: Service, lines: int) -> bytes:
        pods = await self._client.list(PODS, labels=f"{SERVICE}={service.name}")
        logs = await asyncio.gather(*(read_log(self._client, pod, lines) for pod in pods))
        return b"".join(
            (f"{pod['metadata']['name']} | ".encode() if len(pods) > 1 else b"") + line
            for pod, log in zip(pods, logs, strict=True)
            for line in own_words(log).splitlines(keepends=True)
        )

    async def may_administer(self) -> bool:
        """Granting roles is what sets a namespace's administrators apart from those who work in it."""
        right = {"group": "rbac.authorization.k8s.io", "resource": "rolebindings", "verb": "create"}
        spec = {"resourceAttributes": right | {"namespace": self._client.namespace}}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec}
        return bool((await self._client.create(review))["status"]["allowed"])

    async def _change(self, expected: Service, edit: Callable[[Object], Object]) -> bool:
        """Edit the service's object, unless its record is no longer the one expected."""
        resource, client = resource_for(expected), self._patient
        while (item := await client.get(resource, expected.name)) and record_of(item) == expected:
            try:
                path = client.path(resource, expected.name)
                await client.request("PUT", path, {"fieldValidation": "Strict"}, edit(item))
                return True
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        return False

    async def _attach(self, service: Service, version: Version) -> None:
        """Give the rest an owner, so that a service deleted by hand leaves nothing."""
        client = self._patient
        if not (item := await client.get(resource_for(service), service.name)):
            return
        owned = owned_by(item)
        for each in await client.list(CONFIG_MAPS, labels=f"{labels.ATTEMPT}={version.attempt.name}"):
            await client.patch(CONFIG_MAPS, each["metadata"]["name"], owned)
        if not service.knative:
            try:
                await client.create(merged(front(service.name, self._backend.pods), owned))
            except ApiError as error:
                if not error.name_taken:
                    raise
                await client.patch(SERVICES, service.name, owned)

    async def _follow(self, service: Service, version: Version, observer: Observer | None) -> Outcome:
        async with watching(self._patient, service) as feed:
            rollout = Rollout(self._config, service, version, feed)
            while not (outcome := rollout.verdict(observer)):
                if observer and (outage := self._client.connection.outage):
                    observer.pending(outage)
                for pod in rollout.starting if observer else ():
                    await self._supply(pod)
                await feed.changed(1)
        if not observer:
            return outcome
        failed = rollout.failed_pod
        pods = sorted(rollout.pods, key=lambda pod: pod is not failed)
        for replica, pod in zip(version.attempt.replicas, pods, strict=False):
            restarted = pod is failed and "terminated" not in diagnosis.state(pod)
            log = own_words(await read_log(self._client, pod, _LOG_LINES, previous=restarted))
            if pod is failed and not log:  # The kubelet may have restarted it since it was last seen.
                log = own_words(await read_log(self._client, pod, _LOG_LINES, previous=not restarted))
            RunFolder(self._run.home, self._run.id).log(version.attempt.name, replica.name).write_bytes(log)
            if pod is failed:
                outcome = services.ended_early(outcome.reason or "", log, outcome.exit_code)
        return outcome

    async def _supply(self, pod: Object) -> None:
        """Give pod.sh what it has asked for."""
        if need := re.fullmatch(
            rb"\[jobcube \S*\] needs (access|files)\n", await read_log(self._client, pod, 1)
        ):
            await self._backend.files.supply(need[1].decode(), pod)

    async def _until_gone(self, service: Service, versions: Sequence[Version]) -> None:
        async with watching(self._patient, service) as feed:
            while pods := [pod for version in versions for pod in pods_of(feed, version)]:
                for pod in filter(_is_over, pods):
                    await cleanup.delete_pod(self._patient, pod)
                await feed.changed(1)


def open_services(config: Config, run: RunInfo, backend: Backend) -> Services:
    assert isinstance(backend, KubernetesBackend)
    return ClusterServices(config, run, backend)


async def has_ended(client: Client, attempt: Attempt) -> bool:
    if any(record.has(attempt) for record, _ in await _owners(client)):
        return False
    return all(map(_is_over, await client.list(PODS, labels=f"{labels.ATTEMPT}={attempt.name}")))


def _is_over(pod: Object) -> bool:
    """Until then, a container that has ended is started again."""
    return pod["status"]["phase"] in ("Succeeded", "Failed")


async def _get(client: Client, resource: Resource, name: str) -> Object | None:
    try:
        return await client.get(resource, name)
    except ApiError:
        if resource != KNATIVE:  # Those who may not use Knative can still deploy without it.
            raise
        return None


async def _owners(client: Client) -> list[tuple[Service, Object]]:
    items = await client.list(DEPLOYMENTS, labels=SERVICE)
    items += [item for _, item in await cleanup.find(client, [KNATIVE], SERVICE)]
    return [(record, item) for item in items if (record := record_of(item))]


def _rolled_back(item: Object) -> Object:
    """It goes back the way it came, since that is what room was held for."""
    previous = msgspec.json.decode(item["metadata"]["annotations"][PREVIOUS])
    del previous["metadata"]["annotations"][RECORD]
    spec = previous["spec"] | {key: item["spec"][key] for key in item["spec"].keys() & {"strategy"}}
    return item | {"metadata": merged(item["metadata"], previous["metadata"]), "spec": spec}


def _health(service: Service, item: Object, pods: list[Object]) -> Health:
    url, ready = url_of(item), sum(map(is_ready, pods))
    reason = condition(item, "Ready" if service.knative else "ReplicaFailure").get("message")
    for pod in pods:
        if not is_ready(pod) and "deletionTimestamp" not in pod["metadata"]:
            if last_end(pod):
                reason = f"a replica {describe_end(pod)}"
            elif diagnosis.has_started(pod):
                reason = f"a replica does not {services.awaited(service.versions[-1])}"
            else:
                reason = diagnosis.pod_wait(pod, None).reason
    if not ready and condition(item, "Ready").get("status") == "True":
        return Health("idle", 0, url, "Knative starts a replica for the next request")
    return Health("serving" if ready else "unready", ready, url, reason)
