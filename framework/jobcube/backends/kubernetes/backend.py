"""The Kubernetes backend: what it creates for an attempt, and how it finds that again."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jobcube.backends.base import Manifest, Observer, RunInfo
from jobcube.backends.kubernetes import checks, cleanup, diagnosis, labels, layout
from jobcube.backends.kubernetes.api import CONFIG_MAPS, JOBS, PODS, SERVICES, ApiError
from jobcube.backends.kubernetes.briefs import Briefs
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.creation import Creator
from jobcube.backends.kubernetes.follower import Follower
from jobcube.backends.kubernetes.helper import Helper
from jobcube.backends.kubernetes.manifests import Manifests
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.backends.kubernetes.replicas import STOPPED, Parts
from jobcube.backends.kubernetes.watches import Watches
from jobcube.backends.kubernetes.workspace import Workspace
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.workload import Attempt, Ending, Outcome, Workload

_SLOW_SECONDS = 15


class KubernetesBackend:
    workspace = layout.WORKSPACE
    default_parallelism = 50
    has_nodes = True

    def __init__(self, config: Config, run: RunInfo) -> None:
        self.client = Client(config.kubernetes)
        self.pods = PodBuilder(config, run)
        self._run = run
        self._watches = Watches(self.client, run.id)
        self._helper = Helper(self.client, self._watches, self.pods)
        self.files = Workspace(self.client, self._helper, self.pods)
        self._briefs = Briefs(self.client, self._watches)
        self._parts = Parts(self.client, self._watches, self.pods, self._helper, self.files, self._briefs)
        self._followers: dict[str, Follower] = {}
        self._manifests, self._creator = Manifests(self.pods), Creator(self.client)

    def render(self, workload: Workload) -> list[Manifest]:
        return self._manifests.of(workload)

    async def check(self, workloads: Sequence[Workload]) -> list[tuple[str | None, str]]:
        return await checks.mistakes(self.client, self.pods, self._manifests, workloads)

    async def run(self, workload: Workload, observer: Observer) -> Outcome:
        with self._following(workload.attempt, observer) as follower:
            try:
                await self._manifests.learn_operator(workload.attempt.kind, self.client.patient())
                manifests = self.render(self._briefs.prepare(workload, len(self._followers)))
                self.files.mark_used()
                await self.files.prepare_for(workload.task)
                created = await self._creator.create(manifests, follower)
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
            await follower.watch([PODS, JOBS])
            if custom and not feed.owners:
                with suppress(ApiError):
                    await self._watches.ready(custom)
            self.files.mark_used()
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
        self._creator.config_maps.clear()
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
