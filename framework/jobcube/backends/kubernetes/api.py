"""The kinds of object that jobcube handles, and how the API server refuses."""

from typing import Any, NamedTuple

from jobcube.errors import JobcubeError

Object = dict[str, Any]


class Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool = True

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"


CLAIMS = Resource("v1", "persistentvolumeclaims")
CONFIG_MAPS = Resource("v1", "configmaps")
EVENTS = Resource("v1", "events")
JOBS = Resource("batch/v1", "jobs")
NODES = Resource("v1", "nodes", namespaced=False)
PODS = Resource("v1", "pods")
QUOTAS = Resource("v1", "resourcequotas")
SERVICES = Resource("v1", "services")


def resource_of(manifest: Object) -> Resource:
    """Right for every kind that jobcube creates. Access reviews are the only ones outside a namespace."""
    kind: str = manifest["kind"]
    return Resource(manifest["apiVersion"], f"{kind.lower()}s", namespaced=not kind.endswith("Review"))


def owned_by(owner: Object) -> Object:
    """The patch that makes an object go when its owner does."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"metadata": {"ownerReferences": [reference]}}


class ApiError(JobcubeError):
    """The API server refused a request, and would again."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.name_taken = reason == "AlreadyExists"
        self.retry_after = retry_after


class Unreachable(JobcubeError):
    """The API server gave no usable answer for as long as the caller would wait."""


class Cut(JobcubeError):
    """The connection to a command in a pod failed. The command may have done any part of its work."""
