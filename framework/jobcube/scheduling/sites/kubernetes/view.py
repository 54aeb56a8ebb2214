"""What a live cluster looks like, as far as we have the right to see it."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import msgspec

from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import NODES, PODS, QUOTAS, ApiError, Object, Resource
from jobcube.backends.kubernetes.client import ALL_NAMESPACES, Client
from jobcube.errors import JobcubeError
from jobcube.placement import hami
from jobcube.placement.inventory import Cluster, Node, node_of, pods_by_node
from jobcube.placement.objects import Item, as_items
from jobcube.scheduling.slots import Slot, read_slot
from jobcube.workload import Attempt

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
NO_NODE_RIGHTS = "the check that steps fit the nodes was skipped, since you may not list nodes"


async def list_if_allowed(
    client: Client, resource: Resource, *, having: str = "", fields: str = "", namespace: str | None = None
) -> list[Item] | None:
    try:
        return as_items(await client.list(resource, labels=having, fields=fields, namespace=namespace))
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def holder_of(item: Item) -> tuple[Attempt | None, Slot | None]:
    """Anyone can annotate a pod, so text that is not an attempt is no error."""
    try:
        attempt = msgspec.json.decode(item.metadata.annotations[labels.HOLDER], type=Attempt)
        return attempt, read_slot(attempt.placement.slot)
    except KeyError, msgspec.DecodeError:
        return None, None


async def read_cluster(client: Client, namespace: str | None = None) -> Cluster:
    """Nodes and the namespace's quotas, which is all that `never` depends on."""
    nodes, quotas = await asyncio.gather(
        list_if_allowed(client, NODES), list_if_allowed(client, QUOTAS, namespace=namespace)
    )
    return Cluster(nodes=None if nodes is None else list(map(node_of, nodes)), quotas=quotas or [])


async def read_pods(client: Client, cluster: Cluster, namespace: str | None = None) -> bool:
    """Add the pods. False if only those of the one namespace could be seen."""
    pods = await list_if_allowed(client, PODS, fields=UNFINISHED, namespace=ALL_NAMESPACES)
    own = pods is None and await list_if_allowed(client, PODS, fields=UNFINISHED, namespace=namespace)
    cluster.pods = pods_by_node(pods or own or ())
    return pods is not None


async def webhook_works(client: Client, namespace: str | None = None) -> bool | None:
    """Whether HAMi claims a trial pod, which is never stored. None if the pod was refused."""
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    limits = {hami.GPU: "1", hami.MEMORY: "1", "cpu": "100m", "memory": "128Mi"}
    container = {
        "name": "probe",
        "image": "probe",
        "resources": {"limits": limits},
        "securityContext": security,
    }
    pod: Object = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "jobcube-probe-", "namespace": namespace or client.namespace},
        "spec": {"containers": [container]},
    }
    try:
        mutated = await client.create(pod, dry_run=True)
    except ApiError:
        return None
    return bool(mutated["spec"]["schedulerName"] != "default-scheduler")


class ClusterWatch:
    """Keeps a Cluster's nodes, and on request its pods, up to date: one watch for each."""

    def __init__(self, client: Client, cluster: Cluster, changed: Callable[[], None]) -> None:
        self._client = client
        self._cluster = cluster
        self._changed = changed
        self._watches: dict[Resource, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, Item] = {}
        self._pending: asyncio.TimerHandle | None = None
        self._not_before = 0.0

    async def follow(self, resource: Resource) -> None:
        """Returns once the Cluster holds what exists now."""
        if resource not in self._watches:
            synced = asyncio.Event()
            self._watches[resource] = asyncio.create_task(self._watch(resource, synced)), synced
        await self._watches[resource][1].wait()

    async def close(self) -> None:
        if self._pending:
            self._pending.cancel()
        tasks = [task for task, _ in self._watches.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self, resource: Resource, synced: asyncio.Event) -> None:
        try:
            for namespace in (ALL_NAMESPACES, None) if resource is PODS else (None,):
                try:
                    await self._watch_in(resource, namespace, synced)
                except JobcubeError:
                    # No right to. Nodes stay as listed, but pods whose end we would miss must not count.
                    if resource is PODS:
                        self._pods.clear()
                        self._publish()
        finally:
            synced.set()

    async def _watch_in(self, resource: Resource, namespace: str | None, synced: asyncio.Event) -> None:
        fields = UNFINISHED if resource is PODS else ""
        async with aclosing(self._client.watch(resource, fields=fields, namespace=namespace)) as changes:
            async for change, found in changes:
                if change == "SYNCED":
                    self._publish(resource)
                    synced.set()
                elif self._record(resource, change == "DELETED", found) and synced.is_set():
                    loop = asyncio.get_running_loop()
                    self._pending = self._pending or loop.call_at(self._not_before, self._publish)

    def _record(self, resource: Resource, deleted: bool, found: Object) -> bool:
        """Whether the change matters to placement. Most are heartbeats and container states."""
        uid = found["metadata"]["uid"]
        if deleted:
            return (self._pods.pop(uid, None) or self._nodes.pop(uid, None)) is not None
        (item,) = as_items([found])
        if resource is NODES:
            node, self._nodes[uid] = self._nodes.get(uid), node_of(item)
            return node != self._nodes[uid]
        pod, self._pods[uid] = self._pods.get(uid), item
        return pod is None or (pod.spec, pod.metadata) != (item.spec, item.metadata)

    def _publish(self, listed: Resource | None = None) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        if self._pending:
            self._pending.cancel()
            self._pending = None
        if self._nodes and (listed is NODES or (NODES in self._watches and self._watches[NODES][1].is_set())):
            self._cluster.nodes = list(self._nodes.values())
        self._cluster.pods = pods_by_node(self._pods.values())
        self._changed()
        # However large and restless the cluster, judging it takes a tenth of the runner's time at most.
        self._not_before = began + 10 * (clock() - began)
