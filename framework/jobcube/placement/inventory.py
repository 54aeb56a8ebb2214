"""A cluster at one moment: its nodes, their cards, and the pods that hold them."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from jobcube.placement import hami
from jobcube.placement.objects import Amounts, Item, Listing, Taint, amounts


class Node(Struct, kw_only=True):
    name: str
    labels: dict[str, str]
    taints: list[Taint]  # Those that keep pods off.
    allocatable: Amounts
    cards: list[hami.Card]  # Empty unless HAMi manages the node.
    fault: str | None = None  # Why HAMi cannot use it.


class Cluster(Struct, kw_only=True):
    nodes: list[Node] | None  # None without the right to list them.
    pods: dict[str, list[Item]] = {}  # Unfinished ones, by node. Those with no node yet are under "".
    quotas: list[Item] = []
    webhook_works: bool | None = None  # Whether HAMi's webhook mutated a trial pod. None if untried.

    @property
    def has_hami(self) -> bool:
        return any(node.cards or node.fault for node in self.nodes or ())


def recovered(node: Node) -> Node:
    """Without the taints by which Kubernetes marks a passing state, such as a cordon or a reboot."""
    lasting = [taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/")]
    return msgspec.structs.replace(node, taints=lasting)


def node_of(item: Item) -> Node:
    taints = [taint for taint in item.spec.taints if taint.effect != "PreferNoSchedule"]
    # The controller adds these taints itself, but only a moment later.
    if item.spec.unschedulable:
        taints.append(Taint("node.kubernetes.io/unschedulable", "NoSchedule"))
    if any(condition.type == "Ready" and condition.status != "True" for condition in item.status.conditions):
        taints.append(Taint("node.kubernetes.io/not-ready", "NoSchedule"))
    node = Node(
        name=item.metadata.name,
        labels=item.metadata.labels,
        taints=taints,
        allocatable=amounts(item.status.allocatable),
        cards=[],
    )
    try:
        node.cards = hami.cards_of(item)
    except ValueError as error:
        node.fault = str(error)
    return node


def pods_by_node(pods: Iterable[Item]) -> dict[str, list[Item]]:
    """A pod that is being deleted still holds its cards."""
    found: dict[str, list[Item]] = {}
    for pod in pods:
        if pod.status.phase not in ("Succeeded", "Failed"):
            found.setdefault(pod.spec.node_name or hami.assigned_node(pod), []).append(pod)
    return found


def read_snapshot(data: bytes) -> Cluster:
    """From the output of `kubectl get nodes,pods -A -o json`. Raises ValueError for anything else."""
    try:
        items = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=Listing).items
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    nodes = [node_of(item) for item in items if item.kind == "Node"]
    if not nodes:
        raise ValueError("it lists no Node")
    return Cluster(
        nodes=nodes,
        pods=pods_by_node(item for item in items if item.kind == "Pod"),
        quotas=[item for item in items if item.kind == "ResourceQuota"],
    )
