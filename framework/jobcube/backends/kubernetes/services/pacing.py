"""Replaces a Deployment's replicas one by one, so that they never take more GPUs than their slots hold.

Left to itself, the controller starts a successor as soon as an old pod begins to stop, and scales the old
version up when an update adds replicas. So here the Deployment first shrinks, while paused, to the replicas
that it keeps throughout. New pods serve once ready, but never count as available, which holds the controller
still wherever `maxSurge` and `maxUnavailable` put it. Those move by one pod at a time. Growth comes last.

Every step follows from the object and its pods, so any runner can take over.
"""

import msgspec

from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.services import replicas
from jobcube.backends.kubernetes.services.objects import rolling

_GOAL = "jobcube.io/goal"  # The real values of the fields that pacing borrows.
_NO_DEADLINE = 2**31 - 1
_HELD = {"paused": True, "minReadySeconds": _NO_DEADLINE - 1, "progressDeadlineSeconds": _NO_DEADLINE}


def is_under_way(deployment: Object) -> bool:
    return _GOAL in deployment["metadata"].get("annotations", {})


def begin(before: Object, after: Object, kept_replicas: int) -> Object:
    """The first step. From here on, one more than `kept_replicas` is alive at most until the old are gone."""
    # While paused, the controller sheds any surge that it is not allowed, from either version.
    strategy = before["spec"]["strategy"] if is_under_way(before) else rolling(surge=0, unavailable=1)
    borrowed = _HELD | {"replicas": kept_replicas, "strategy": strategy}
    goal = msgspec.json.encode({key: after["spec"].get(key) for key in borrowed}).decode()
    return _with(after, borrowed, goal)


def advance(deployment: Object, pods: list[Object], *, await_answers: bool) -> Object | None:
    """The Deployment after its next step, or None if none is due."""
    spec, status = deployment["spec"], deployment.get("status", {})
    alive = [pod for pod in pods if not replicas.is_over(pod)]
    if not is_under_way(deployment) or not is_observed(deployment) or any(map(replicas.is_leaving, alive)):
        return None
    version = deployment["metadata"]["labels"][labels.ATTEMPT]
    new = [pod for pod in alive if replicas.version_of(pod) == version]
    if len(new) == len(alive):
        return _with(deployment, msgspec.json.decode(deployment["metadata"]["annotations"][_GOAL]), None)
    retired = spec["replicas"] - (len(alive) - len(new))
    if retired < (0 if spec.get("paused") else spec["strategy"]["rollingUpdate"]["maxUnavailable"]):
        return None  # The controller has yet to stop one.
    if await_answers and new and spec.get("paused") and status.get("availableReplicas"):
        return None  # On the way back, the pods that stay count as available for a moment longer.
    if sum(map(replicas.is_ready, new)) > retired or not await_answers:
        strategy = rolling(surge=0, unavailable=retired + 1)  # Stops an old one.
    else:
        strategy = rolling(surge=1, unavailable=retired)  # Starts a new one.
    if strategy == spec["strategy"] and not spec.get("paused"):
        return None
    return deployment | {"spec": spec | {"paused": None, "strategy": strategy}}


def is_observed(owner: Object) -> bool:
    """Whether its status speaks of its present spec."""
    return bool(owner.get("status", {}).get("observedGeneration", 0) >= owner["metadata"]["generation"])


def _with(deployment: Object, fields: Object, goal: str | None) -> Object:
    metadata = merged(deployment["metadata"], {"annotations": {_GOAL: goal}})
    return deployment | {"metadata": metadata, "spec": deployment["spec"] | fields}
