"""Services on a cluster: a Deployment and a Service, or a Knative Service."""

import asyncio
from collections.abc import Sequence

from jobcube.backends import services
from jobcube.backends.base import Backend, Observer, RunInfo
from jobcube.backends.kubernetes import cleanup, labels, rights
from jobcube.backends.kubernetes.api import CONFIG_MAPS, PODS, SERVICES, ApiError, Object, owned_by
from jobcube.backends.kubernetes.backend import KubernetesBackend
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.services import logs, pacing, records, replicas
from jobcube.backends.kubernetes.services.health import health
from jobcube.backends.kubernetes.services.objects import REPLICA_SETS, SERVICE, front, resource_for
from jobcube.backends.kubernetes.services.rollout import Rollout
from jobcube.backends.kubernetes.services.scene import Scene, watching
from jobcube.backends.services import Health, Service, Services, Version
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder
from jobcube.kinds.service import serving
from jobcube.workload import Attempt, Outcome, Workload

_LOG_LINES = 2000


class ClusterServices:
    def __init__(self, config: Config, run: RunInfo, backend: KubernetesBackend) -> None:
        self._config, self._run, self._backend = config, run, backend
        self._client: Client = backend.client
        self._patient = self._client.patient()

    async def find(self, name: str, *, patient: bool = False) -> Service | None:
        return await records.find(self._patient if patient else self._client, name)

    async def survey(self) -> list[tuple[Service, Health]]:
        client = self._client
        owners, pods = await asyncio.gather(records.find_all(client), client.list(PODS, labels=SERVICE))
        return [(service, health(service, owner, pods)) for service, owner in owners]

    async def has_ended(self, attempt: Attempt) -> bool:
        return await has_ended(self._client, attempt)

    async def begin(self, workload: Workload, before: Service | None, after: Service) -> bool:
        manifests = self._backend.render(workload)
        config_maps = [each for each in manifests if each["kind"] == "ConfigMap"]
        wanted = records.recorded(manifests[len(config_maps)], after)
        self._backend.files.mark_used()
        await self._backend.files.prepare_for(workload.task)

        def update(item: Object) -> Object:
            return records.updated(item, wanted, _kept_replicas(after, item, workload))

        try:
            await asyncio.gather(*map(self._patient.create, config_maps))
            if before:  # A change whose reply was lost finds its own record.
                return (
                    await records.change(self._patient, before, update)
                    or await self.find(after.name) == after
                )
            await self._patient.create(wanted)
        except ApiError as error:
            if error.name_taken and not before:
                return False
            raise JobcubeError(f"the cluster refuses it: {error}") from error
        return True

    async def follow(self, service: Service, observer: Observer) -> Outcome:
        assert service.arriving
        await self._attach(service, service.arriving)
        async with watching(self._patient, service) as scene:
            rollout = Rollout(self._config, scene, service.arriving)
            while not (outcome := rollout.verdict(observer)):
                if outage := self._client.connection.outage:
                    observer.pending(outage)
                for pod in rollout.starting:
                    if need := await logs.need(self._client, pod):
                        await self._backend.files.supply(need, pod)
                await self._advance(scene)
        return await self._with_logs(outcome, rollout, service.arriving.attempt)

    async def settle(self, service: Service, keep: bool) -> None:
        assert service.arriving
        if not service.serving:
            if not keep:
                await self.remove(service)
            return
        if not keep:
            await self._roll_back(service, service.serving)
        loser = service.serving if keep else service.arriving
        # A Deployment keeps a failed version for as long as the one before is not ready either.
        if not service.knative:
            await cleanup.delete_matching(self._patient, [REPLICA_SETS], _made_by(loser.attempt))
        await self._until_gone(service, [loser])

    async def finish(self, service: Service, keep: bool) -> None:
        await records.change(
            self._patient, service, lambda item: records.recorded(item, service.settled(keep))
        )

    async def forget(self, attempt: Attempt) -> None:
        await cleanup.delete_matching(self._patient, [CONFIG_MAPS], _made_by(attempt))

    async def remove(self, service: Service) -> None:
        if not service.knative:  # First, since another run may take the name once the Deployment is gone.
            await cleanup.delete_matching(self._patient, [SERVICES], f"{SERVICE}={service.name}")
        await self._patient.delete(resource_for(service), service.name)
        await self._until_gone(service, service.versions)
        await asyncio.gather(*(self.forget(version.attempt) for version in service.versions))

    async def log(self, service: Service, lines: int) -> bytes:
        pods = await self._client.list(PODS, labels=f"{SERVICE}={service.name}")
        tails = await asyncio.gather(*(logs.tail(self._client, pod, lines) for pod in pods))
        return b"".join(
            (f"{pod['metadata']['name']} | ".encode() if len(pods) > 1 else b"") + line
            for pod, tail in zip(pods, tails, strict=True)
            for line in tail.splitlines(keepends=True)
        )

    async def may_administer(self) -> bool:
        """Granting roles is what sets a namespace's administrators apart from those who work in it."""
        client = self._client
        return await rights.may(
            client, "create", "rbac.authorization.k8s.io", "rolebindings", client.namespace
        )

    async def _attach(self, service: Service, version: Version) -> None:
        """Give the rest an owner, so that a service deleted by hand leaves nothing."""
        client = self._patient
        if not (item := await client.get(resource_for(service), service.name)):
            return
        owned = owned_by(item)
        for each in await client.list(CONFIG_MAPS, labels=_made_by(version.attempt)):
            await client.patch(CONFIG_MAPS, each["metadata"]["name"], owned)
        if not service.knative:
            try:
                await client.create(merged(front(service.name, self._backend.pods), owned))
            except ApiError as error:
                if not error.name_taken:
                    raise
                await client.patch(SERVICES, service.name, owned)

    async def _advance(self, scene: Scene, *, await_answers: bool = True) -> None:
        """Take a paced rollout's next step, if one is due, and wait for a change."""
        pods = list(scene.pods.values())
        if scene.owner and (step := pacing.advance(scene.owner, pods, await_answers=await_answers)):
            await records.put(self._patient, scene.service, step)
        await scene.changed()

    async def _roll_back(self, service: Service, previous: Version) -> None:
        await records.change(self._patient, service, records.rolled_back)
        async with watching(self._patient, service) as scene:
            rollout = Rollout(self._config, scene, previous)
            while not rollout.verdict():
                await self._advance(scene)
            # The previous version is put back even if it no longer answers.
            while (
                scene.owner and records.record_of(scene.owner) == service and pacing.is_under_way(scene.owner)
            ):
                await self._advance(scene, await_answers=False)

    async def _with_logs(self, outcome: Outcome, rollout: Rollout, attempt: Attempt) -> Outcome:
        """Save each replica's log, a failed one's first, and add its last line to the reason."""
        failed, folder = rollout.failed_pod, RunFolder(self._run.home, self._run.id)
        pods = sorted(rollout.pods, key=lambda pod: pod is not failed)
        for replica, pod in zip(attempt.replicas, pods, strict=False):
            log = await (logs.last_words if pod is failed else logs.tail)(self._client, pod, _LOG_LINES)
            folder.log(attempt.name, replica.name).write_bytes(log)
            if pod is failed:
                outcome = services.ended_early(outcome.reason or "", log, outcome.exit_code)
        return outcome

    async def _until_gone(self, service: Service, versions: Sequence[Version]) -> None:
        async with watching(self._patient, service) as scene:
            while pods := [pod for version in versions for pod in scene.pods_of(version)]:
                for pod in filter(replicas.is_over, pods):
                    await cleanup.delete_pod(self._patient, pod)
                await scene.changed()


def open_services(config: Config, run: RunInfo, backend: Backend) -> Services:
    assert isinstance(backend, KubernetesBackend)
    return ClusterServices(config, run, backend)


async def has_ended(client: Client, attempt: Attempt) -> bool:
    if any(record.has(attempt) for record, _ in await records.find_all(client)):
        return False
    return all(map(replicas.is_over, await client.list(PODS, labels=_made_by(attempt))))


def _made_by(attempt: Attempt) -> str:
    return f"{labels.ATTEMPT}={attempt.name}"


def _kept_replicas(service: Service, current: Object, workload: Workload) -> int | None:
    """How many serve throughout a paced update. None for one that takes no GPU, or is Knative's to pace."""
    sizes = [role.resources for version in service.versions for role in version.attempt.roles]
    if service.knative or not any(size.gpu.count for size in sizes):
        return None
    wanted = serving(workload.task)
    common: int = min(current["spec"]["replicas"], wanted.replicas)
    return max(common - 1, 0) if wanted.replace_in_place else common
