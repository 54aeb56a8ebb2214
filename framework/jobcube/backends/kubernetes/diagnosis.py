"""Reads the status of pods and their owners, and says in plain words why they wait or ended."""

import re
import time
from datetime import datetime
from typing import NamedTuple

from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.record import describe_exit
from jobcube.workload import Ending, Outcome

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_SET_UP_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "NetworkNotReady")
_THROTTLED = re.compile("QPS exceeded|toomanyrequests|Too Many Requests")
_MISSING = re.compile(r"not found|non-existent|type check failed|is being deleted")
_PASSING_DENIAL = re.compile(
    "exceeded quota|status unknown for quota|failed calling webhook|cannot be fulfilled"
)


class Wait(NamedTuple):
    reason: str
    hopeless: bool = False  # It will not pass by itself, so the step fails once the grace is over.
    routine: bool = False  # Every pod passes through it, so it is worth telling only if it lasts.


class Grace:
    """How long a hopeless wait may last, since a missing Secret or image is sometimes only late."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end: float | None = None

    def left(self, wait: Wait) -> float | None:
        """Seconds, down to 0. None while there is hope."""
        now = time.monotonic()
        self._end = (self._end or now + self._seconds) if wait.hopeless else None
        return self._end and max(0, self._end - now)


def own_container(pod: Object) -> Object:
    name = pod["metadata"].get("annotations", {}).get(labels.CONTAINER)
    containers: list[Object] = pod["spec"]["containers"]
    return next((container for container in containers if container["name"] == name), containers[0])


def state(pod: Object) -> Object:
    """Of the step's own container: `waiting`, `running` or `terminated`, or nothing yet."""
    name = own_container(pod)["name"]
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status["state"] for status in statuses if status["name"] == name), {})


def has_started(pod: Object) -> bool:
    """A pod that is killed before its start also reads `terminated`, but with no container behind it."""
    now = state(pod)
    return "running" in now or "containerID" in now.get("terminated", {})


def has_ended(pod: Object) -> bool:
    return "terminated" in state(pod) or pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_empty(pod: Object) -> bool:
    """Whether its kubelet has reported the end of every container, sidecars too."""
    status, spec = pod.get("status", {}), pod["spec"]
    statuses = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    ended = sum("terminated" in entry["state"] for entry in statuses)
    return ended == len(spec["containers"]) + len(spec.get("initContainers", ()))


def seconds(timestamp: str | None) -> float | None:
    try:
        return max(datetime.fromisoformat(timestamp or "").timestamp(), 0) or None
    except ValueError:
        return None


def may_pass(denial: str) -> bool:
    """Whether the cluster may accept later what it has refused with these words."""
    return bool(_PASSING_DENIAL.search(denial))


def pod_wait(pod: Object, warning: Object | None) -> Wait:
    """Why the step's container has not started."""
    status = pod.get("status", {})
    if not (node := pod["spec"].get("nodeName")):
        if not (message := _condition(pod, "PodScheduled", "False").get("message")):
            scheduler = pod["spec"].get("schedulerName", "default-scheduler")
            return Wait(
                f"waiting for the scheduler {scheduler}".removesuffix(" default-scheduler"), routine=True
            )
        message = re.split(r"\s*(?:no new claims to deallocate, )?preemption: ", message)[0].rstrip(". ")
        if "persistentvolumeclaim" in message and _MISSING.search(message):
            return Wait(message.split("available: ")[-1], hopeless=True)
        return Wait(f"no node can take it yet: {message}")
    for entry in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = entry["state"].get("waiting", {})
        cause, message = waiting.get("reason"), waiting.get("message", "")
        if cause in _PULL_FAILURES:
            detail = re.sub(
                r'^(Back-off pulling image "[^"]*"|ErrImagePull|rpc error: [^=]*=[^=]*=|[: ])+', "", message
            )
            reason = f"the image {entry['image']} cannot be pulled" + (f": {detail}" if detail else "")
            return Wait(reason, hopeless=not _THROTTLED.search(message))
        if cause in ("CreateContainerConfigError", "CreateContainerError", "RunContainerError"):
            return Wait(f"its container cannot be created: {message}", "deadline exceeded" not in message)
    for entry in status.get("initContainerStatuses", ()):
        if "running" in entry["state"] and not entry.get("ready"):
            return Wait(f"waiting for its init container {entry['name']}")
    if warning and warning["reason"] in _SET_UP_FAILURES and not _condition(pod, "PodReadyToStartContainers"):
        message = warning.get("message", "")
        return Wait(message, warning["reason"] == "FailedMount" and bool(_MISSING.search(message)))
    return Wait(f"starting on {node}, which may have to pull {own_container(pod)['image']}", routine=True)


def owner_wait(owner: Object, warning: Object | None) -> Wait:
    """Why a Job, or an operator's resource, has not made a pod."""
    kind = owner.get("kind", "Job")
    if owner["spec"].get("suspend") or owner["spec"].get("runPolicy", {}).get("suspend"):
        queue = owner["metadata"]["labels"].get(labels.KUEUE_QUEUE)
        return Wait(
            f"waiting for Kueue to admit it from the queue {queue}" if queue else f"its {kind} is suspended"
        )
    if warning and warning["reason"].startswith("FailedCreate"):
        message = re.sub(r'^.*?Error creating: (pods "[^"]*" is forbidden: )?', "", warning["message"])
        return Wait(f"the cluster refuses its pod: {message}", hopeless=not may_pass(message))
    if kind != "Job" and not owner.get("status"):
        reason = (
            f"no operator has taken up its {kind}; start the Training Operator, or set kubernetes.training"
        )
        return Wait(f"{reason} to indexed", hopeless=True, routine=True)
    return Wait(f"waiting for its {kind} to create a pod", routine=True)


def owner_has_finished(owner: Object) -> bool:
    return any(_condition(owner, name) for name in ("Failed", "FailureTarget", "Succeeded", "Complete"))


def lost_node(pod: Object) -> str | None:
    """The node controller takes back `Ready`, while the silent kubelet's `ContainersReady` stands."""
    if (
        _condition(pod, "Ready", "False")
        and _condition(pod, "ContainersReady")
        and not pod["spec"].get("readinessGates")
    ):
        return (
            f"the node {pod['spec']['nodeName']} has stopped answering, and the step may still "
            "be running there; waiting until the node returns, is deleted or is marked out of service"
        )
    return None


def disruption(pod: Object) -> Outcome | None:
    """Set when something other than the step is ending its pod, or has."""
    status, target = pod.get("status", {}), _condition(pod, "DisruptionTarget")
    message = (status.get("message") or target.get("message") or "").strip()
    if status.get("reason") == "Evicted" and re.search(
        "exceed(s|ed) (the total |its local .*|the )limit", message
    ):
        return Outcome(Ending.FAILED, f"was evicted for using too much disk: {message}")
    if status.get("reason") == "DeadlineExceeded":
        return Outcome(Ending.FAILED, "ran past its pod's activeDeadlineSeconds")
    if target.get("reason") in ("DeletionByPodGC", "DeletionByTaintManager"):
        return Outcome(Ending.DISRUPTED, f"lost its node {pod['spec'].get('nodeName')} ({message})")
    if target or status.get("reason") == "Evicted":
        return Outcome(Ending.DISRUPTED, f"was evicted ({message})")
    if status.get("reason") and status.get("phase") == "Failed":
        return Outcome(Ending.DISRUPTED, f"was turned away by its node ({status['reason']}: {message})")
    if "deletionTimestamp" in pod["metadata"]:
        return Outcome(Ending.DISRUPTED, "its pod was deleted")
    return None


def failed_start(pod: Object) -> Outcome | None:
    """Set when an init container failed, or when the runtime could not start the command."""
    statuses = pod.get("status", {})
    for entry in (*statuses.get("initContainerStatuses", ()), *statuses.get("containerStatuses", ())):
        ended = entry["state"].get("terminated", {})
        message = ended.get("message", "").strip()
        if ended.get("reason") in ("StartError", "ContainerCannotRun"):
            if '"sh": executable file not found' in message:
                return Outcome(
                    Ending.REFUSED, f"the image {entry['image']} has no sh, which jobcube needs in it"
                )
            return Outcome(Ending.REFUSED, f"its container cannot start: {message}")
        if message.startswith("refused "):
            return Outcome(Ending.REFUSED, message.removeprefix("refused "))
    for entry in statuses.get("initContainerStatuses", ()) if not has_started(pod) else ():
        if code := entry["state"].get("terminated", {}).get("exitCode"):
            return Outcome(Ending.FAILED, f"its init container {entry['name']} {describe_exit(code)}", code)
    return None


def out_of_memory(pod: Object | None) -> str:
    if limit := pod and own_container(pod).get("resources", {}).get("limits", {}).get("memory"):
        return f"ran out of memory (OOMKilled) at its limit of {limit}; raise resources.memory"
    return "ran out of memory (OOMKilled) on its node; set resources.memory to reserve what it needs"


def _condition(item: Object, name: str, status: str = "True") -> Object:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((entry for entry in conditions if (entry["type"], entry["status"]) == (name, status)), {})
