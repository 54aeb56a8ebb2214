"""Where a run's files lie: on the workspace volume, and as a pod sees them."""

import hashlib
import re

from jobcube.backends.base import RunInfo
from jobcube.backends.kubernetes.api import Object
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.errors import InvalidInput
from jobcube.units import parse_volume
from jobcube.workload import Volume

RUN_MOUNT = "/jobcube"  # The run's folder, in a step's pod.
WORKSPACE = f"{RUN_MOUNT}/workspace"
BUNDLE_MOUNT = "/.jobcube"  # The scripts, the template and small `files`, from ConfigMaps.
TEMPLATE_DIR = f"{BUNDLE_MOUNT}/template"
LASTING = ("pvc", "hostpath", "nfs")  # The kinds of volume whose files outlast a pod.

NO_VOLUME = (
    "the cluster has no workspace volume, so the files that steps write would be lost; "
    "set kubernetes.workspace in the config to a claim, such as 'work(pvc)', "
    "or write 'workspace: none' to give each step a private copy of the pipeline's files"
)


def workspace_volume(settings: KubernetesSettings, run: RunInfo) -> Volume | None:
    """None when each step has a private workspace."""
    if run.private_workspaces or settings.workspace in (None, "none"):
        return None
    try:
        volume = parse_volume(settings.workspace, RUN_MOUNT)
    except ValueError as error:
        raise InvalidInput(f"kubernetes.workspace: {error}") from error
    if volume.kind not in LASTING:
        raise InvalidInput(f"kubernetes.workspace must be a pvc, hostpath or nfs volume, not {volume.kind}")
    return volume


def user_folder(user: str) -> str:
    """Holds `runs/` and `cache/`. No pod of the user's mounts more than this."""
    words = re.sub("[^a-z0-9]+", "-", user.lower())[:32]
    return f"jobcube/{words}-{hashlib.sha256(user.encode()).hexdigest()[:16]}"


def run_folder(run: RunInfo) -> str:
    return f"{user_folder(run.user)}/runs/{run.id}"


def volume_source(volume: Volume) -> Object:
    source = volume.source
    match volume.kind:
        case "pvc":
            return {"persistentVolumeClaim": {"claimName": source}}
        case "hostpath":
            return {"hostPath": {"path": source}}
        case "configmap":
            return {"configMap": {"name": source}}
        case "secret":
            return {"secret": {"secretName": source}}
        case "memory":
            return {"emptyDir": {"medium": "Memory", "sizeLimit": source}}
        case "nfs":
            server, _, path = source.partition("/")
            return {"nfs": {"server": server, "path": f"/{path}"}}


def workspace_source(volume: Volume | None) -> Object:
    if volume and volume.kind == "hostpath":
        return {"hostPath": {"path": volume.source, "type": "DirectoryOrCreate"}}
    return volume_source(volume) if volume else {"emptyDir": {}}
