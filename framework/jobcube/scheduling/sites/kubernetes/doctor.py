"""The doctor's checks of a cluster: rights, workspace, operator, GPU types and HAMi."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from jobcube import documents
from jobcube.backends.kubernetes import cleanup, layout, rights
from jobcube.backends.kubernetes.api import CLAIMS, ApiError, Object, Resource
from jobcube.backends.kubernetes.client import ALL_NAMESPACES, Client
from jobcube.backends.kubernetes.services.objects import DEPLOYMENTS
from jobcube.config import Config
from jobcube.errors import JobcubeError
from jobcube.kinds import kind_names
from jobcube.placement.checks import WEBHOOK_DOWN
from jobcube.placement.fit import judge, name_some
from jobcube.placement.inventory import Cluster
from jobcube.placement.manifests import pods_of
from jobcube.placement.picking import Pool
from jobcube.placement.quantities import counted
from jobcube.resources import GpuRequest
from jobcube.scheduling.sites import Check
from jobcube.scheduling.sites.kubernetes import view
from jobcube.scheduling.sites.kubernetes.site import cluster_pools
from jobcube.units import parse_volume

ROLE = Path(layout.__file__).with_name("role.yaml")
_NAMESPACES = Resource("v1", "namespaces", namespaced=False)
_RUNTIME_CLASSES = Resource("node.k8s.io/v1", "runtimeclasses", namespaced=False)

# Without the Role's other rights, a plain run still works.
_ESSENTIAL = ("jobs", "pods", "pods/log", "configmaps")


async def diagnose(config: Config) -> list[Check]:
    client = Client(config.kubernetes, patience=5)
    checks: list[Check] = []
    try:
        version = (await client.request("GET", "/version"))["gitVersion"]
        if await _is_missing(client, _NAMESPACES, client.namespace):
            return [Check("cluster", "failed", f"there is no namespace {client.namespace}; create it")]
        checks.append(Check("cluster", "ok", f"Kubernetes {version}, namespace {client.namespace}"))
        checks += [*await _rights(client), await _workspace(client, config), await _operator(client, config)]
        cluster = await view.read_cluster(client)
        if cluster.nodes is None:
            return [*checks, *(Check(name, "skipped", "you may not list nodes") for name in ("gpus", "hami"))]
        checks += [
            await _gpu_type(client, pool, cluster, config)
            for pool in cluster_pools(config.gpu_types, cluster)
        ]
        checks += [*_inventory_faults(cluster), await _hami(client, cluster)]
    except JobcubeError as error:
        checks.append(Check("cluster", "failed", error.reason))
    finally:
        await client.close()
    return checks


async def _is_missing(client: Client, resource: Resource, name: str) -> bool:
    """False also where we may not look."""
    try:
        return await client.get(resource, name) is None
    except ApiError:
        return False


async def _rights(client: Client) -> list[Check]:
    role = documents.to_data(documents.read(ROLE))
    needed = [
        (verb, group, resource)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]
    answers = await asyncio.gather(*(rights.may(client, *right, client.namespace) for right in needed))
    missing = [(verb, resource) for (verb, _, resource), may in zip(needed, answers, strict=True) if not may]
    if missing:
        # Pods are created only in dry runs.
        fatal = any(resource in _ESSENTIAL for _, resource in set(missing) - {("create", "pods")})
        detail = f"you may not {', '.join(map(' '.join, missing))}; bind the Role in {ROLE}"
        checks = [Check("rights", "failed" if fatal else "warning", f"in {client.namespace} {detail}")]
    else:
        checks = [Check("rights", "ok", f"all that jobcube needs in {client.namespace}")]
    for resource, loss in (
        ("nodes", "no step is checked against them"),
        ("pods", "others' cards are not counted"),
    ):
        if not await rights.may(client, "list", "", resource, ALL_NAMESPACES):
            checks.append(Check("rights", "warning", f"you may not list the cluster's {resource}, so {loss}"))
    return checks


async def _workspace(client: Client, config: Config) -> Check:
    written = config.kubernetes.workspace
    if written is None:
        return Check("workspace", "warning", layout.NO_VOLUME)
    if written == "none":
        return Check("workspace", "ok", "none: each step gets a private copy of the files")
    try:
        volume = parse_volume(written, "/workspace")
        claim = await client.get(CLAIMS, volume.source) if volume.kind == "pvc" else {}
    except ValueError as error:
        return Check("workspace", "failed", str(error))
    except ApiError as error:
        return Check("workspace", "skipped", str(error))
    if claim is None:
        return Check("workspace", "failed", f"there is no claim {volume.source} in {client.namespace}")
    if claim and (phase := claim["status"].get("phase")) != "Bound":
        return Check("workspace", "warning", f"the claim {volume.source} is {phase}")
    if claim and "ReadWriteMany" not in claim["spec"]["accessModes"]:
        return Check(
            "workspace", "warning", f"{volume.source} is not ReadWriteMany, so steps must share a node"
        )
    return Check("workspace", "ok", written)


async def _operator(client: Client, config: Config) -> Check:
    resources = filter(None, map(cleanup.operator_resource, kind_names()))
    served = [resource.plural for resource in resources if await client.serves(resource)]
    if not served and config.kubernetes.training == "operator":
        return Check(
            "operator", "failed", "kubernetes.training is 'operator', but the cluster has no such CRDs"
        )
    if not served or config.kubernetes.training == "indexed":
        return Check("operator", "ok", "not used: training steps run as Indexed Jobs")
    found = f"the cluster serves {' and '.join(served)}"
    try:
        deployments = await client.list(DEPLOYMENTS, namespace=ALL_NAMESPACES)
    except ApiError:
        return Check("operator", "ok", f"{found}; you may not look for the operator behind them")
    if any(map(_is_ready_operator, deployments)):
        return Check("operator", "ok", f"{found}, and their operator is ready")
    fix = "start it, or set kubernetes.training: indexed"
    return Check("operator", "warning", f"{found}, but no training-operator Deployment is ready; {fix}")


def _is_ready_operator(deployment: Object) -> bool:
    is_ready = bool(deployment["status"].get("readyReplicas"))
    return is_ready and "training-operator" in deployment["metadata"]["name"]


async def _gpu_type(client: Client, pool: Pool, cluster: Cluster, config: Config) -> Check:
    """Would a step that asks for one card of it ever run?"""
    if not pool.stocks and not config.gpu_types:
        return Check("gpus", "ok", "no node has any")
    if not pool.gpu_type.enabled:
        return Check("gpus", "skipped", f"{pool.name} is disabled")
    needs = pool.needs(GpuRequest(count=1))
    if needs.runtime_class and await _is_missing(client, _RUNTIME_CLASSES, needs.runtime_class):
        return Check("gpus", "failed", f"{pool.name}: there is no RuntimeClass {needs.runtime_class}")
    if pool.gpu_type.scales_from_zero or pool.gpu_type.overlay:
        return Check(
            "gpus", "skipped", f"{pool.name}: its nodes appear on demand, or an overlay chooses them"
        )
    spec = {
        "containers": [{"name": "main", "resources": {"limits": needs.limits}}],
        "nodeSelector": needs.node_selector,
        "tolerations": [*needs.tolerations, *config.kubernetes.pod.get("tolerations", ())],
    }
    pod = {"kind": "Pod", "metadata": {"annotations": needs.annotations}, "spec": spec}
    verdict = judge(pods_of([pod], client.namespace), cluster)
    if pool.fault or verdict.verdict == "never":
        # Cards that nobody has made a type of may well be someone else's.
        detail = f"{pool.name}: {pool.fault or '; '.join(verdict.reasons)}"
        return Check("gpus", "failed" if config.gpu_types else "warning", detail)
    cards = counted(sum(stock.count for stock in pool.stocks), "card")
    return Check("gpus", "ok", f"{pool.name}: {cards} on {name_some([stock.node for stock in pool.stocks])}")


def _inventory_faults(cluster: Cluster) -> Iterator[Check]:
    nodes = cluster.nodes or []
    yield from (Check("hami", "failed", f"{node.name}: {node.fault}") for node in nodes if node.fault)
    for name, count in Counter(node.name for node in nodes for card in node.cards if not card.health).items():
        yield Check("hami", "warning", f"{name} has {counted(count, 'unhealthy card')}")


async def _hami(client: Client, cluster: Cluster) -> Check:
    if not cluster.has_hami:
        return Check("hami", "ok", "not installed, so steps get whole cards and shares are refused")
    works = await view.webhook_works(client)
    if works is None:
        return Check(
            "hami", "warning", f"its webhook was not tried, since {client.namespace} refused a trial pod"
        )
    if not works:
        return Check("hami", "failed", WEBHOOK_DOWN)
    managed = [node.name for node in cluster.nodes or () if node.cards]
    return Check("hami", "ok", f"its webhook answers, and it shares the cards of {name_some(managed)}")
