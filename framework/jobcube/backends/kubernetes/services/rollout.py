"""Judges one version of a service: it answers, it may yet, or it is plain why it will not."""

import time

from jobcube.backends import services
from jobcube.backends.base import Observer
from jobcube.backends.kubernetes import diagnosis
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.diagnosis import Wait
from jobcube.backends.kubernetes.services import pacing, replicas
from jobcube.backends.kubernetes.services.objects import url_of
from jobcube.backends.kubernetes.services.scene import Scene
from jobcube.backends.services import Version
from jobcube.config import Config
from jobcube.workload import Ending, Outcome

_NO_ROOM = "an update needs room for one more replica, or replace_in_place"


class Rollout:
    """It keeps only clocks, so an adopter can begin anywhere."""

    def __init__(self, config: Config, scene: Scene, version: Version) -> None:
        self.failed_pod: Object | None = None
        self._config, self._scene, self._service, self._version = config, scene, scene.service, version
        self._running_since: dict[str, float] = {}
        self._grace = diagnosis.Grace(config.kubernetes.start_grace)

    @property
    def pods(self) -> list[Object]:
        return [pod for pod in self._scene.pods_of(self._version) if not replicas.is_leaving(pod)]

    @property
    def starting(self) -> list[Object]:
        return [pod for pod in self.pods if "running" in diagnosis.state(pod) and not replicas.is_ready(pod)]

    def verdict(self, observer: Observer | None = None) -> Outcome | None:
        owner = self._scene.owner
        if owner is None or replicas.version_of(owner) != self._version.attempt.name:
            return services.DELETED
        if self._is_complete(owner) and (url := url_of(self._service, owner)):
            return services.answered(url)
        if failure := next(filter(None, map(self._failure, self.pods)), None):
            return failure
        wait = self._wait(owner)
        if self._grace.left(wait) == 0:
            return Outcome(Ending.REFUSED, wait.reason)
        if observer:
            (observer.running if self._running_since else observer.pending)(wait.reason)
        return None

    def _is_complete(self, owner: Object) -> bool:
        if not pacing.is_observed(owner) or pacing.is_under_way(owner):
            return False
        status = owner["status"]
        if self._service.knative:
            newest = status.get("latestReadyRevisionName") == status.get("latestCreatedRevisionName")
            return bool(newest) and replicas.reports_ready(owner)
        counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
        return counts == {owner["spec"]["replicas"]}

    def _failure(self, pod: Object) -> Outcome | None:
        if replicas.is_ready(pod) or diagnosis.disruption(pod):  # Its controller makes another.
            return None
        if refusal := diagnosis.failed_start(replicas.before_restarts(pod)):
            return refusal
        if ended := replicas.last_end(pod):
            self.failed_pod = pod
            return Outcome(Ending.FAILED, replicas.describe_end(pod), ended["exitCode"])
        if "running" in diagnosis.state(pod):
            uid, now = pod["metadata"]["uid"], time.monotonic()
            if now - self._running_since.setdefault(uid, now) > services.patience(self._version):
                return services.too_slow(self._version, self._scene.warnings.get(uid, {}).get("message"))
        return None

    def _wait(self, owner: Object) -> Wait:
        if wait := self._knative_wait(owner) if self._service.knative else self._deployment_wait(owner):
            return wait
        for pod in self.pods:
            if not diagnosis.has_started(pod) and not diagnosis.has_ended(pod):
                wait = diagnosis.pod_wait(pod, self._scene.warnings.get(pod["metadata"]["uid"]))
                placed = wait.routine or wait.hopeless or pod["spec"].get("nodeName")
                return wait if placed else self._for_room(wait.reason)
        if self.starting:
            return Wait(f"waiting for it to {services.awaited(self._version)}")
        if self._one_is_leaving():
            return Wait("waiting for an old replica to stop")
        return Wait(f"waiting for {'Knative' if self._service.knative else 'its Deployment'}")

    def _knative_wait(self, owner: Object) -> Wait | None:
        if not owner.get("status"):
            return Wait("no controller has taken up its Knative Service; is Knative running?", hopeless=True)
        ready = replicas.condition(owner, "Ready")
        if pacing.is_observed(owner) and ready.get("status") == "False":
            return Wait(f"Knative reports: {ready.get('message') or ready.get('reason')}", hopeless=True)
        return None

    def _deployment_wait(self, owner: Object) -> Wait | None:
        if not (denial := replicas.condition(owner, "ReplicaFailure").get("message")):
            return None
        reason = f"the cluster refuses its pod: {denial.partition('forbidden: ')[2] or denial}"
        return self._for_room(reason) if diagnosis.may_pass(denial) else Wait(reason, hopeless=True)

    def _for_room(self, reason: str) -> Wait:
        """A first version waits as any step does. An update may be waiting for the version before it."""
        gpu_type = self._config.gpu_types.get(self._version.attempt.placement.gpu_type or "")
        grows = (gpu_type or self._config.kubernetes).scales_from_zero
        if not self._service.serving or grows or self._one_is_leaving():
            return Wait(reason)
        return Wait(f"{reason}; {_NO_ROOM}", hopeless=True)

    def _one_is_leaving(self) -> bool:
        return any(map(replicas.is_leaving, self._scene.pods.values()))
