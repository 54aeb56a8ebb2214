"""The Kubernetes backend: what it creates for an attempt, and how it finds that again."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from jobcube.backends.base import Manifest, Observer, RunInfo
from jobcube.backends.kubernetes import cleanup, diagnosis, jobs, labels, layout
from jobcube.backends.kubernetes.api import (
    CLAIMS,
    CONFIG_MAPS,
    JOBS,
    PODS,
    SERVICES,
    ApiError,
    Object,
    Resource,
    owned_by,
    resource_of,
)
from jobcube.backends.kubernetes.briefs import Briefs
from jobcube.backends.kubernetes.bundles import MAX_FILES_BYTES
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.follower import Follower
from jobcube.backends.kubernetes.helper import Helper
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.backends.kubernetes.replicas import STOPPED, Parts
from jobcube.backends.kubernetes.watches import Watches
from jobcube.backends.kubernetes.workspace import Workspace
from jobcube.config import Config
from jobcube.errors import InvalidInput, JobcubeError
from jobcube.units import describe_memory
from jobcube.workload import PLACEHOLDER, Attempt, Ending, FileEntry, Outcome, Workload

_QUOTA_SECONDS = 3  # Between tries to create an object that a quota has no room for.
_SLOW_SECONDS = 15


class KubernetesBackend:
    workspace = layout.WORKSPACE
    default_parallelism = 50

    def __init__(self, config: Config, run: RunInfo) -> None:
        self.client = Client(config.kubernetes)
        self.pods = PodBuilder(config, run)
        self._settings, self._run = config.kubernetes, run
        self._watches = Watches(self.client, run.id)
        self._helper = Helper(self.client, self._watches, self.pods)
        self._workspace = Workspace(self.client, self._helper, self.pods)
        self._briefs = Briefs(self.client, self._watches)
        self._parts = Parts(
            self.client, self._watches, self.pods, self._helper, self._workspace, self._briefs
        )
        self._followers: dict[str, Follower] = {}
        self._operators: dict[str, bool] = {}  # By kind: whether the cluster serves its resource.
        self._config_maps: set[str] = set()
        self._sharing = asyncio.Lock()

    def render(self, workload: Workload) -> list[Manifest]:
        attempt = workload.attempt
        if cleanup.operator_resource(attempt.kind):
            from jobcube.backends.kubernetes import training

            mode = self._settings.training
            use_operator = self._operators.get(attempt.kind, True) if mode == "auto" else mode == "operator"
            manifests = training.manifests(workload, self.pods, use_operator)
        elif attempt.service:
            from jobcube.backends.kubernetes.services import objects

            manifests = objects.manifests(workload, self.pods)
        else:
            manifests = [jobs.job(self.pods, workload, self.pods.template(workload, attempt.roles[0]))]
        if not attempt.service:  # It has copies of its own.
            manifests = self.pods.config_maps(workload) + manifests
        if self._run.policy:
            for manifest in manifests:
                self._run.policy(manifest)
        return manifests

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str]]:
        if self._settings.workspace is None and not self._run.private_workspaces:
            return [(None, layout.NO_VOLUME)]
        if (size := self.pods.bundles.files_size or 0) > MAX_FILES_BYTES:
            limit = f"{describe_memory(size)}, over the limit of {describe_memory(MAX_FILES_BYTES)}"
            return [(None, f"the pipeline's files take {limit}; put large data on a volume or in S3")]
        try:
            await self.client.request("GET", self.client.path(JOBS), {"limit": "1"})
            if (volume := self.pods.volume) and volume.kind == "pvc":
                with suppress(ApiError):
                    if not await self.client.get(CLAIMS, volume.source):
                        where = f"the namespace {self.client.namespace}"
                        return [(None, f"the workspace claim '{volume.source}' does not exist in {where}")]
            mistakes: list[tuple[str | None, str]] = []
            tried: set[bytes] = set()
            for workload in workloads:
                if mistake := await self._mistake(workload, tried):
                    mistakes.append((workload.attempt.step, mistake))
        except JobcubeError as error:
            return [(None, f"cannot use the cluster: {error.reason}")]
        return mistakes

    @property
    def files(self) -> Workspace:
        return self._workspace

    async def seed(self, image: str | None) -> None:
        await self._workspace.seed(image)

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        with self._following(workload.attempt, observer) as follower:
            try:
                await self._learn_operator(workload.attempt.kind, self.client.patient())
                manifests = self.render(self._briefs.prepare(workload, len(self._followers)))
                self._workspace.mark_used()
                await self._workspace.prepare_for(workload.task)
                created = await self._create(manifests, follower)
            except JobcubeError as error:
                return Outcome(Ending.REFUSED, error.reason)
            except OSError as error:
                return Outcome(Ending.REFUSED, f"cannot write to the run's folder: {error}")
            if created is None:
                return STOPPED
            uids = [owner["metadata"]["uid"] for owner in created]
            observer.created(" ".join(uids))
            self._watches.feed(workload.attempt.name).keep_to(uids)
            follower.expect(created)
            outcome = await follower.follow()
            self._briefs.learn_from(workload.attempt.name, outcome)
            return outcome

    async def adopt(self, attempt: Attempt, observer: Observer) -> Outcome:
        with self._following(attempt, observer) as follower:
            feed, custom = self._watches.feed(attempt.name), cleanup.operator_resource(attempt.kind)
            feed.keep_to((attempt.handle or "").split())
            await self._ready(follower, [PODS, JOBS])
            if custom and not feed.owners:
                with suppress(ApiError):
                    await self._watches.ready(custom)
            self._workspace.mark_used()
            unseen = not (attempt.handle or feed.owners or feed.pods)
            outcome = await follower.follow(adopted=True)
            if unseen and outcome.ending is Ending.DISRUPTED and not feed.pods:
                return Outcome(Ending.NEVER_STARTED, "its runner died before starting it")
            return outcome

    def stop(self, attempt: Attempt) -> None:
        if follower := self._followers.get(attempt.name):
            follower.stop()

    async def release(self, attempt: Attempt) -> None:
        client = self.client.patient()
        with self._explained(attempt.name):
            objects = await cleanup.objects_of(client, attempt)
            await cleanup.remove(client, self._watches, attempt.name, objects, len(attempt.replicas))
            if (cleanup.operator_resource(attempt.kind), attempt.name) in objects:
                # The garbage collector would get to the operator's Services too, but only after the run.
                await cleanup.delete_matching(client, [SERVICES], f"{labels.OPERATOR_JOB}={attempt.name}")

    async def sweep(self) -> None:
        await self._helper.stop()
        selector = f"{labels.RUN}={self._run.id}"
        kinds = (*cleanup.owner_resources(), SERVICES, cleanup.POD_GROUPS, CONFIG_MAPS)
        await cleanup.delete_matching(self.client, kinds, selector)
        self._config_maps.clear()
        left = {
            pod["metadata"]["labels"].get(labels.ATTEMPT, "")
            for pod in await self.client.list(PODS, labels=selector)
        }
        with self._explained(*left):
            await asyncio.gather(*(cleanup.remove(self.client, self._watches, name, (), 1) for name in left))

    async def close(self) -> None:
        self.client.patience = 2
        with suppress(JobcubeError, TimeoutError):
            async with asyncio.timeout(10):
                await self._helper.stop()
        await self._watches.close()
        await self.client.close()

    async def save_cache(self, entry: str, paths: Sequence[str], image: str | None) -> None:
        await self._workspace.save_cache(entry, paths, image)

    async def restore_cache(self, entry: str, paths: Sequence[str], image: str | None) -> bool:
        return await self._workspace.restore_cache(entry, paths, image)

    async def drop_cache(self, entries: Sequence[str], image: str | None) -> None:
        await self._workspace.drop_cache(entries, image)

    async def download(self, path: str, target: Path, image: str | None) -> None:
        await self._workspace.download(path, target, image)

    async def list_files(self, path: str, image: str | None) -> list[FileEntry]:
        return await self._workspace.list_files(path, image)

    async def delete_workspace(self, image: str | None) -> None:
        await self._workspace.delete(image)

    @contextmanager
    def _following(self, attempt: Attempt, observer: Observer) -> Iterator[Follower]:
        self._followers[attempt.name] = Follower(self._parts, attempt, observer)
        try:
            yield self._followers[attempt.name]
        finally:
            del self._followers[attempt.name]

    @contextmanager
    def _explained(self, *attempts: str) -> Iterator[None]:
        """A slow clean-up belongs to no step any more, so it gives its reason on stderr."""

        def explain() -> None:
            pods = [pod for attempt in attempts for pod in self._watches.feed(attempt).live_pods()]
            reasons = [
                diagnosis.lost_node(pod) or f"the pod {pod['metadata']['name']} has not ended" for pod in pods
            ]
            reason = self.client.connection.outage or "; ".join(reasons[:3]) or "the API server is slow"
            logging.getLogger("jobcube").warning("still cleaning up: %s", reason)

        timer = asyncio.get_running_loop().call_later(self.pods.config.stop_grace + _SLOW_SECONDS, explain)
        try:
            yield
        finally:
            timer.cancel()

    async def _learn_operator(self, kind: str, client: Client) -> None:
        if (custom := cleanup.operator_resource(kind)) and kind not in self._operators:
            self._operators[kind] = await client.serves(custom)
        if self._settings.training == "operator" and not self._operators.get(kind, True):
            raise InvalidInput(
                f"the cluster does not serve {kind}s; set kubernetes.training to auto or indexed"
            )

    async def _mistake(self, workload: Workload, tried: set[bytes]) -> str | None:
        """Asks the API server about each distinct way in which steps shape their pods."""
        task = workload.task
        parts = (task.pod, task.volumes, task.node_selector, task.secrets, task.service_account)
        shape = msgspec.json.encode(
            (task.kind, task.program, task.image, task.resources, sorted(task.env), parts)
        )
        if shape in tried:
            return None
        tried.add(shape)
        try:
            await self._learn_operator(task.kind, self.client)
            manifests = self.render(workload)
        except InvalidInput as error:
            return error.reason
        for manifest in manifests if PLACEHOLDER.encode() not in shape else ():
            try:
                if manifest["kind"] != "ConfigMap":
                    await self.client.create(manifest, dry_run=True)
            except ApiError as error:
                if not error.name_taken and not diagnosis.may_pass(str(error)):
                    return _refusal(manifest, error)
        return None

    async def _ready(self, follower: Follower, resources: Sequence[Resource]) -> None:
        """Watches start before anything is created, so that no short-lived pod is missed."""
        listings = [self._watches.start(resource) for resource in resources]
        if not all(listing.done() for listing in listings):
            await follower.while_showing(asyncio.wait(listings))
        for resource in resources:
            await self._watches.ready(resource)

    async def _create(self, manifests: list[Manifest], follower: Follower) -> list[Object] | None:
        """Returns the objects that own pods, or None if the attempt was stopped first."""
        await self._ready(follower, [PODS, *{resource_of(each) for each in manifests if _owns_pods(each)}])
        owners: list[Object] = []
        others: list[Object] = []
        for manifest in manifests:
            if manifest["kind"] == "ConfigMap":
                await follower.while_showing(self._share(manifest, follower))
            elif created := await follower.while_showing(self._create_one(manifest, follower)):
                (owners if _owns_pods(manifest) else others).append(created)
            if follower.stopping and len(owners) < sum(_owns_pods(each) for each in manifests):
                return None
        for other in others:  # So that they follow their Job when its TTL deletes it.
            with suppress(JobcubeError):
                await self.client.patch(resource_of(other), other["metadata"]["name"], owned_by(owners[0]))
        return owners

    async def _share(self, config_map: Manifest, follower: Follower) -> None:
        name = config_map["metadata"]["name"]
        async with self._sharing:
            if name not in self._config_maps and await self._create_one(config_map, follower):
                self._config_maps.add(name)

    async def _create_one(self, manifest: Manifest, follower: Follower) -> Object | None:
        while not follower.stopping:
            try:
                return await self.client.patient().create(manifest)
            except ApiError as error:
                if manifest["kind"] == "ConfigMap" and error.name_taken:
                    return manifest  # An earlier runner made it, and its name is a digest of its content.
                if not diagnosis.may_pass(str(error)):
                    raise JobcubeError(_refusal(manifest, error)) from error
                follower.show(_refusal(manifest, error))
            await asyncio.sleep(_QUOTA_SECONDS)
        return None


def _refusal(manifest: Manifest, error: ApiError) -> str:
    if error.status == 404 and "knative" in manifest["apiVersion"]:
        return "the cluster has no Knative Serving; install it, or leave out 'knative'"
    return f"the cluster refuses its {manifest['kind']}: {error}"


def _owns_pods(manifest: Manifest) -> bool:
    return resource_of(manifest) in cleanup.owner_resources()
