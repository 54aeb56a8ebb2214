"""A short-lived pod through which the runner reaches the workspace volume. A plain run needs none."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from jobcube.backends.kubernetes import diagnosis, labels, layout
from jobcube.backends.kubernetes.api import JOBS, PODS, Object
from jobcube.backends.kubernetes.cleanup import remove
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.pods import MAIN, PodBuilder
from jobcube.backends.kubernetes.watches import Events, Watches
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder

MOUNT = "/jobcube"
LINGER_SECONDS = 15  # Cached steps come in bursts, so one pod serves them all.
START_SECONDS = 300
LIFE_SECONDS = 6 * 3600  # It ends by itself if its runner dies.
_BORROWED = ("imagePullSecrets", "nodeSelector", "tolerations")


class Helper:
    """It mounts the run's folder and the user's cache, which as mount points nothing can replace.

    With their parent mounted, a step's image or a link in its workspace could swap a run's folder for a link
    to another user's, and the kubelet would mount that for the next step.
    """

    def __init__(self, client: Client, watches: Watches, pods: PodBuilder, removes: bool = False) -> None:
        self._client, self._watches, self._pods, self._removes = client, watches, pods, removes
        self._model = RunFolder(pods.run.home, pods.run.id).attempts / "helper.json"
        self._learnt = False
        self._name = ""
        self._lock = asyncio.Lock()
        self._users = 0
        self._idle: asyncio.Task[None] | None = None

    def learn_from(self, pod: Object) -> None:
        """This pod ran its shell, so a helper with its image, pull secrets and nodes will too."""
        if not self._learnt:
            self._learnt = True
            model = {key: pod["spec"][key] for key in _BORROWED if key in pod["spec"]}
            with suppress(OSError):
                self._model.write_bytes(msgspec.json.encode([diagnosis.own_container(pod)["image"], model]))

    @asynccontextmanager
    async def pod(self, image: str | None) -> AsyncIterator[Object]:
        self._users += 1
        try:
            async with self._lock:
                if self._idle:
                    self._idle.cancel()
                pod = self._running() or await self._start_any(image)
            yield pod
        finally:
            self._users -= 1
            if not self._users and self._name:
                self._idle = asyncio.create_task(self._stop_later())

    @asynccontextmanager
    async def remover(self, image: str | None) -> AsyncIterator[Object]:
        """A pod for nothing but deleting. In the site's own image it may mount the parent too."""
        helper = Helper(self._client, self._watches, self._pods, removes=True)
        try:
            async with helper.pod(image) as pod:
                yield pod
        finally:
            await helper.stop()

    async def stop(self) -> None:
        async with self._lock:
            if self._idle:
                self._idle.cancel()
            await self._remove()

    async def _stop_later(self) -> None:
        await asyncio.sleep(LINGER_SECONDS)
        async with self._lock:
            with suppress(JobcubeError):
                await self._remove()

    async def _remove(self) -> None:
        if self._name:
            await remove(self._client, self._watches, self._name, [(JOBS, self._name)], expected_pods=1)
            self._name = ""

    def _running(self) -> Object | None:
        pods = self._watches.feed(self._name).live_pods() if self._name else []
        return next(
            (pod for pod in pods if not diagnosis.has_ended(pod) and diagnosis.has_started(pod)), None
        )

    async def _start_any(self, image: str | None) -> Object:
        """A step's image may be the very thing that was wrong with the run."""
        models: dict[str, Object] = {}
        with suppress(OSError, msgspec.DecodeError):
            models.update([msgspec.json.decode(self._model.read_bytes())])
        for written in (image, None):
            models.setdefault(self._pods.image(written), next(iter(models.values()), {}))
        candidates, reasons = sorted(models, key=self._mounts_parent, reverse=True), []
        for candidate in candidates:
            await self._remove()
            optional = self._mounts_parent(candidate) and len(candidates) > 1
            grace = diagnosis.Grace(0 if optional else self._pods.settings.start_grace)
            started = await self._start(candidate, models[candidate], grace)
            if not isinstance(started, str):
                return started
            reasons.append(started)
            if "image" not in started and not optional:
                break
        await self._remove()
        raise JobcubeError(f"no helper pod can reach the workspace: {'; '.join(reasons)}")

    def _mounts_parent(self, image: str) -> bool:
        return self._removes and image == self._pods.image(None)

    async def _start(self, image: str, model: Object, grace: diagnosis.Grace) -> Object | str:
        self._name = f"jc-{self._pods.run.id}-helper-{os.urandom(3).hex()}"
        feed = self._watches.feed(self._name)
        job = await self._client.create(self._job(image, model))
        await self._watches.ready(PODS)
        self._watches.start(Events.WARNINGS)
        deadline = time.monotonic() + START_SECONDS
        while True:
            if pod := feed.pod("", 0):
                if diagnosis.has_ended(pod) or not feed.live_pods():
                    ending = diagnosis.failed_start(pod) or diagnosis.disruption(pod)
                    return (ending and ending.reason) or f"the image {image} ended at once"
                if diagnosis.has_started(pod):
                    return pod
            about = pod or job
            explain = diagnosis.pod_wait if pod else diagnosis.owner_wait
            wait = explain(about, feed.warnings.get(about["metadata"]["uid"]))
            if (left := grace.left(wait)) is None:
                left = deadline - time.monotonic()
            if left <= 0:
                return wait.reason
            await feed.changed(left)

    def _job(self, image: str, model: Object) -> Object:
        pods = self._pods
        parts = [""] if self._mounts_parent(image) else [f"/runs/{pods.run.id}", "/cache"]
        folder = layout.user_folder(pods.run.user)
        mounts = [
            {"name": "workspace", "mountPath": MOUNT + part, "subPath": folder + part} for part in parts
        ]
        container = {
            "name": MAIN,
            "image": image,
            "command": ["sh", "-c", f"trap 'exit 0' TERM; sleep {LIFE_SECONDS} & wait"],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
            "resources": {
                "requests": {"cpu": "100m", "memory": "64Mi"},
                "limits": {"cpu": "1", "memory": "512Mi"},
            },
            "securityContext": {"allowPrivilegeEscalation": False},
            "volumeMounts": mounts,
        }
        own = {
            "containers": [container],
            "volumes": [{"name": "workspace"} | layout.workspace_source(pods.volume)],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
        }
        spec = pods.for_site(model | own)
        spec["containers"][0]["image"] = image  # It has been rewritten already.
        if not any(key in str(pods.settings.pod) for key in ("runAsUser", "runAsNonRoot")):
            spec = merged(spec, {"securityContext": {"runAsUser": 0}})  # To reach every file.
        metadata = pods.run_metadata(self._name)
        metadata["labels"][labels.ATTEMPT] = self._name
        template = {"metadata": {"labels": metadata["labels"]}, "spec": spec}
        job = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": LIFE_SECONDS}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": job | {"template": template},
        }
