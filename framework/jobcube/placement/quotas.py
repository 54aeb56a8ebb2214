"""A namespace's ResourceQuotas against all the pods of a workload."""

from collections.abc import Iterator, Sequence

from jobcube.placement import hami
from jobcube.placement.manifests import Pods
from jobcube.placement.objects import Item, amounts
from jobcube.placement.quantities import describe_amount


def over_quota(groups: Sequence[Pods], quotas: Sequence[Item], *, now: bool) -> Iterator[str]:
    """With `now`, what others use counts too. Quotas with scopes are left to the API server."""
    for quota in quotas:
        if quota.spec.scopes or quota.spec.scope_selector:
            continue
        own = [pods for pods in groups if pods.metadata.namespace == quota.metadata.namespace]
        # A pod that exists is already in the quota's count.
        used = amounts(quota.status.used) if now and not any(pods.exists for pods in own) else {}
        for key, hard in amounts(quota.spec.hard).items():
            wanted = sum(_charge(pods, key) * pods.replicas for pods in own)
            if wanted and wanted + used.get(key, 0) > hard:
                allowed, needed, taken = (describe_amount(key, n) for n in (hard, wanted, used.get(key, 0)))
                remedy = f"{taken} in use" if now else "ask for less, or have it raised"
                yield (
                    f"the ResourceQuota {quota.metadata.namespace}/{quota.metadata.name} allows "
                    f"{allowed} of {key}, and this needs {needed}; {remedy}"
                )


def _charge(pods: Pods, key: str) -> int:
    if key in ("pods", "count/pods"):
        return 1000
    if key in (f"limits.{hami.MEMORY}", f"limits.{hami.CORES}"):  # HAMi charges these for each card.
        asks = hami.asks_of(pods.spec.containers)
        return 1000 * sum(
            ask.count * (ask.memory if key.endswith(hami.MEMORY) else ask.cores) for ask in asks
        )
    # Kubernetes ignores other forms for extended resources.
    if "/" in key and not key.startswith("requests."):
        return 0
    if key.startswith("limits."):
        return pods.limits.get(key.removeprefix("limits."), 0)
    return pods.requests.get(key.removeprefix("requests."), 0)
