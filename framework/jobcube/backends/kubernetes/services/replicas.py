"""Reads the pods of a service, whose containers restart when they end."""

from jobcube.backends.kubernetes import diagnosis, labels
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.record import describe_exit


def condition(item: Object, name: str) -> Object:
    return next((each for each in item.get("status", {}).get("conditions", ()) if each["type"] == name), {})


def reports_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def version_of(item: Object) -> str | None:
    """The name of the attempt that deployed it."""
    name: str | None = item["metadata"].get("labels", {}).get(labels.ATTEMPT)
    return name


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod: Object) -> bool:
    return reports_ready(pod) and not is_leaving(pod)


def is_over(pod: Object) -> bool:
    """Until then, a container that has ended is started again."""
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def before_restarts(pod: Object) -> Object:
    """The pod as it would read if its kubelet did not restart the containers that end."""
    status = dict(pod.get("status", {}))
    for key in status.keys() & {"initContainerStatuses", "containerStatuses"}:
        status[key] = [
            each | {"state": each["lastState"]}
            if each.get("lastState") and "terminated" not in each["state"]
            else each
            for each in status[key]
        ]
    return pod | {"status": status}


def last_end(pod: Object) -> Object:
    """How the service's container last ended, if it ever has."""
    ended: Object = diagnosis.state(before_restarts(pod)).get("terminated", {})
    return ended


def describe_end(pod: Object) -> str:
    ended = last_end(pod)
    if ended.get("reason") == "OOMKilled":
        return diagnosis.out_of_memory(pod)
    return describe_exit(ended["exitCode"]) if ended["exitCode"] else "exited"
