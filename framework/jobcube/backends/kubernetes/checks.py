"""What the cluster can tell about a run before it starts. Nothing is created."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from jobcube.backends.kubernetes import diagnosis, layout
from jobcube.backends.kubernetes.api import CLAIMS, JOBS, ApiError
from jobcube.backends.kubernetes.bundles import MAX_FILES_BYTES
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.creation import refusal
from jobcube.backends.kubernetes.manifests import Manifests
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.errors import InvalidInput, JobcubeError
from jobcube.units import describe_memory
from jobcube.workload import PLACEHOLDER, Task, Workload


async def mistakes(
    client: Client, pods: PodBuilder, manifests: Manifests, workloads: Sequence[Workload]
) -> list[tuple[str | None, str]]:
    found: list[tuple[str | None, str]] = []
    tried: set[bytes] = set()
    try:
        if mistake := await _of_the_run(client, pods):
            return [(None, mistake)]
        for workload in workloads:
            if (shape := _shape(workload.task)) in tried:
                continue
            tried.add(shape)
            if mistake := await _of_a_step(client, manifests, workload, PLACEHOLDER.encode() not in shape):
                found.append((workload.attempt.step, mistake))
    except JobcubeError as error:
        return [(None, f"cannot use the cluster: {error.reason}")]
    return found


async def _of_the_run(client: Client, pods: PodBuilder) -> str | None:
    if pods.settings.workspace is None and not pods.run.private_workspaces:
        return layout.NO_VOLUME
    if (size := pods.bundles.files_size or 0) > MAX_FILES_BYTES:
        limit = f"{describe_memory(size)}, over the limit of {describe_memory(MAX_FILES_BYTES)}"
        return f"the pipeline's files take {limit}; put large data on a volume or in S3"
    await client.request("GET", client.path(JOBS), {"limit": "1"})
    if (volume := pods.volume) and volume.kind == "pvc":
        with suppress(ApiError):
            if not await client.get(CLAIMS, volume.source):
                where = f"the namespace {client.namespace}"
                return f"the workspace claim '{volume.source}' does not exist in {where}"
    return None


def _shape(task: Task) -> bytes:
    """The API server is asked once about each distinct way in which steps shape their pods."""
    parts = (task.pod, task.volumes, task.node_selector, task.secrets, task.service_account)
    return msgspec.json.encode((task.kind, task.program, task.image, task.resources, sorted(task.env), parts))


async def _of_a_step(client: Client, manifests: Manifests, workload: Workload, is_known: bool) -> str | None:
    try:
        await manifests.learn_operator(workload.task.kind, client)
        objects = manifests.of(workload)
    except InvalidInput as error:
        return error.reason
    for manifest in objects if is_known else ():
        try:
            if manifest["kind"] != "ConfigMap":
                await client.create(manifest, dry_run=True)
        except ApiError as error:
            if not error.name_taken and not diagnosis.may_pass(str(error)):
                return refusal(manifest, error)
    return None
