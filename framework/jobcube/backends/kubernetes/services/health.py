"""How a service is doing, for `service list`."""

from jobcube.backends import services
from jobcube.backends.kubernetes import diagnosis
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.services import replicas
from jobcube.backends.kubernetes.services.objects import SERVICE, url_of
from jobcube.backends.services import Health, Service


def health(service: Service, owner: Object, all_pods: list[Object]) -> Health:
    pods = [pod for pod in all_pods if pod["metadata"]["labels"][SERVICE] == service.name]
    url, ready = url_of(service, owner), sum(map(replicas.is_ready, pods))
    if not ready and replicas.reports_ready(owner):
        return Health("idle", 0, url, "Knative starts a replica for the next request")
    if unready := [pod for pod in pods if not replicas.is_ready(pod) and not replicas.is_leaving(pod)]:
        reason: str | None = _why_unready(service, unready[-1])
    else:
        reason = replicas.condition(owner, "Ready" if service.knative else "ReplicaFailure").get("message")
    return Health("serving" if ready else "unready", ready, url, reason)


def _why_unready(service: Service, pod: Object) -> str:
    if replicas.last_end(pod):
        return f"a replica {replicas.describe_end(pod)}"
    if diagnosis.has_started(pod):
        return f"a replica does not {services.awaited(service.versions[-1])}"
    return diagnosis.pod_wait(pod, None).reason
