"""Mistakes that stand in the manifest itself, whatever the nodes look like."""

import math
from collections.abc import Iterator

from jobcube.errors import suggest
from jobcube.placement import hami
from jobcube.placement.inventory import Cluster
from jobcube.placement.manifests import FullContainer, Pods
from jobcube.placement.quantities import thousandths
from jobcube.units import MIB

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_LARGEST_CARD = 10**6  # MiB. More than this was written in bytes.

WEBHOOK_DOWN = (
    "HAMi's webhook is not mutating pods, so they go to the default scheduler, which knows nothing of its "
    "cards and reports 'Insufficient nvidia.com/gpumem'; check that the hami-scheduler pod is Ready, that "
    "the API server can reach it, and that the namespace is not labelled hami.io/webhook=ignore"
)


def wants_gpu(pods: Pods) -> bool:
    return any(name.startswith("nvidia.com/") or name.endswith("/gpu") for name in pods.requests)


def wants_hami(pods: Pods) -> bool:
    return bool(hami.asks_of(pods.containers))


def bypasses_hami(pods: Pods) -> str | None:
    """What keeps the pod from HAMi's scheduler."""
    if pods.spec.scheduler_name == hami.SCHEDULER:
        return None
    if pods.spec.scheduler_name not in ("", "default-scheduler"):
        return f"schedulerName {pods.spec.scheduler_name}"
    if pods.metadata.labels.get("hami.io/webhook") == "ignore":
        return "the label hami.io/webhook=ignore"
    return None


def mistakes(pods: Pods, cluster: Cluster) -> Iterator[str]:
    for container in pods.containers:
        yield from (f"container {container.name}: {mistake}" for mistake in _resource_mistakes(container))
        yield from (f"container {container.name} {escape}" for escape in _escapes(container, wants_gpu(pods)))
    if not wants_hami(pods) or cluster.nodes is None:
        return
    shares = " and ".join(name for name in hami.SHARES if name in pods.requests)
    if not cluster.has_hami:
        if shares and not any(name in node.allocatable for node in cluster.nodes for name in hami.SHARES):
            yield f"this cluster cannot share cards: no node runs HAMi ({shares}); ask for whole cards"
    elif bypass := bypasses_hami(pods):
        if shares:
            yield f"only HAMi's scheduler knows {shares}, and {bypass} keeps the pod from it"
    elif pods.spec.node_name:
        yield (
            "HAMi denies a GPU pod with a nodeName ('pod has node assigned'); use the node selector "
            f"kubernetes.io/hostname={pods.spec.node_name}"
        )
    elif pods.spec.scheduler_name != hami.SCHEDULER and (pods.exists or cluster.webhook_works is False):
        yield WEBHOOK_DOWN


def cautions(pods: Pods, cluster: Cluster) -> Iterator[str]:
    """Worth knowing, but no obstacle."""
    if not wants_gpu(pods):
        return
    for container in pods.containers:
        user = container.security_context.run_as_user
        if (pods.spec.security_context.run_as_user if user is None else user) == 0:
            yield f"container {container.name} runs as root"
    for volume in pods.spec.volumes:
        if "hostPath" in volume:
            yield f"volume {volume.get('name')} is a hostPath, so its files differ from node to node"
    if cluster.has_hami and cluster.webhook_works is None:
        for pod in cluster.pods.get("", ()):
            if pod.spec.scheduler_name == "default-scheduler" and hami.asks_of(pod.spec.containers):
                name = f"{pod.metadata.namespace}/{pod.metadata.name}"
                yield f"the pending pod {name} suggests that {WEBHOOK_DOWN}"
                break


def _resource_mistakes(container: FullContainer) -> Iterator[str]:
    if container.resources is None:
        return
    requests, limits = container.resources.requests, container.resources.limits
    for name, quantity in (requests | limits).items():
        amount = thousandths(quantity)
        if "/" not in name:
            if name not in _STANDARD and not name.startswith("hugepages-"):
                hint = suggest(name, _STANDARD + hami.RESOURCES)
                yield f"the API server refuses the resource name '{name}'{hint}"
            elif name in requests and thousandths(requests[name]) > amount:
                yield f"its request of {requests[name]} {name} is above its limit of {quantity}"
        elif name == hami.MEMORY and amount >= _LARGEST_CARD * 1000:
            yield (
                f"{name} counts MiB and takes no unit, so with {quantity} HAMi allocates no card; "
                f"write {math.ceil(amount / 1000 / MIB)}"
            )
        elif amount % 1000:
            yield f"{name} must be a whole number, not {quantity}; HAMi shares a card by {hami.PERCENT}"
        elif name not in limits or thousandths(requests.get(name, quantity)) != amount:
            yield f"{name} must stand under limits, and a request must equal the limit"
        elif name == hami.PERCENT and amount > 100_000:
            yield f"{name} is {quantity}, and must be at most 100"
    if hami.MEMORY in limits and hami.PERCENT in limits:
        yield f"it has both {hami.MEMORY} and {hami.PERCENT}, and HAMi silently ignores the second; keep one"


def _escapes(container: FullContainer, gpu_pod: bool) -> Iterator[str]:
    env = {variable.name: str(variable.value) for variable in container.env}
    visible = env.get("NVIDIA_VISIBLE_DEVICES", "")
    privileged = container.security_context.privileged and gpu_pod
    ways = ["is privileged"] if privileged else []
    if visible not in ("", "none", "void"):
        ways.append(f"sets NVIDIA_VISIBLE_DEVICES={visible}")
    if ways:
        harm = "it would see cards that were not allocated to it"
        if privileged:
            harm += ", and HAMi denies privileged pods"
        fix = f"remove {'both' if len(ways) > 1 else 'that'}, and let {hami.GPU} choose the cards"
        yield f"{' and '.join(ways)}, which escapes GPU accounting: {harm}; {fix}"
    if gpu_pod and env.get("CUDA_DISABLE_CONTROL", "").lower() not in ("", "0", "false"):
        yield "sets CUDA_DISABLE_CONTROL, which turns off HAMi's limits on memory and cores; remove it"
