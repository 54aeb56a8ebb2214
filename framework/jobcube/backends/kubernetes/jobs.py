"""The Job around a pod template."""

from jobcube.backends.base import Manifest
from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.workload import Workload


def job(pods: PodBuilder, workload: Workload, template: Object, name: str | None = None) -> Manifest:
    """The runner does all retrying and timing, so this Job runs each of its pods once."""
    metadata = pods.metadata(workload, name)
    if pods.settings.kueue_queue:
        metadata["labels"][labels.KUEUE_QUEUE] = pods.settings.kueue_queue
    manifest = {"metadata": {}, "spec": {"ttlSecondsAfterFinished": round(pods.settings.job_ttl)}}
    overlay = workload.attempt.placement.overlay
    if "template" in (overlay.get("spec") or {}):  # The pod builder has applied the part on the pod.
        manifest = merged(manifest, {"metadata": overlay.get("metadata") or {}, "spec": overlay["spec"]})
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": merged(manifest["metadata"], metadata),
        "spec": manifest["spec"] | {"backoffLimit": 0, "template": template},
    }
