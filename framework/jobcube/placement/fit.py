"""Does a workload fit now, only once others have ended, or never?"""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import islice, permutations
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from jobcube.errors import suggest
from jobcube.placement import checks, hami
from jobcube.placement.inventory import Cluster, Node
from jobcube.placement.manifests import Pods
from jobcube.placement.objects import Amounts, Item, Metadata, reserved
from jobcube.placement.quantities import counted, describe_amount
from jobcube.placement.quotas import over_quota
from jobcube.placement.selection import Neighbours, not_selected, not_tolerated

_MOST_REASONS = 6
_MOST_ORDERS = 24  # Every order of up to four roles.
_DEFAULT_MAX_PODS = 110_000  # In thousandths, like every amount.


class Verdict(Struct, frozen=True):
    verdict: Literal["fits", "wait", "never"]
    nodes: list[str] = []  # Where its largest pod fits now.
    reasons: list[str] = []


class Stage(IntEnum):
    """In the order tried. A node refused at a later stage came closer, so its reason is told first."""

    SELECTOR = 1
    DEVICES = 2
    TAINT = 3
    NEIGHBOURS = 4
    RESOURCES = 5
    CARDS = 6


class Refusal(NamedTuple):
    stage: Stage
    text: str


def judge(groups: Sequence[Pods], cluster: Cluster) -> Verdict:
    """`wait` means that it would fit if the cluster's other pods were gone."""
    if mistakes := [mistake for pods in groups for mistake in checks.mistakes(pods, cluster)]:
        return Verdict("never", reasons=list(dict.fromkeys(mistakes)))
    least = [pods if pods.together else structs.replace(pods, replicas=1) for pods in groups]
    if exceeded := list(over_quota(least, cluster.quotas, now=False)):
        return Verdict("never", reasons=exceeded)
    nodes, busy = _place(groups, cluster, cluster.pods)
    if busy and (impossible := _place(least, cluster, None)[1]):
        return Verdict("never", reasons=impossible)
    if busy := busy + list(over_quota(groups, cluster.quotas, now=True)):
        return Verdict("wait", reasons=busy)
    return Verdict("fits", nodes)


class _Demand:
    """One role's pods, with what is the same for every node worked out once."""

    def __init__(self, pods: Pods, cluster: Cluster) -> None:
        self.pods = pods
        on_hami = cluster.has_hami and checks.wants_hami(pods)
        self.bypass = checks.bypasses_hami(pods) if on_hami else None
        self.by_hami = on_hami and not self.bypass
        self.inits = hami.asks_of(pods.spec.init_containers)
        self.asks = hami.asks_of(pods.spec.containers)
        managed = hami.RESOURCES if self.by_hami else ()
        self.requests = {name: amount for name, amount in pods.requests.items() if name not in managed}
        self.requests["pods"] = 1000
        offered = {name for node in cluster.nodes or () for name in node.allocatable if "/" in name}
        offered.update(hami.RESOURCES)
        # Each with a hint, if its name seems misspelt.
        self.devices = {
            name: "" if name in offered else suggest(name, offered) for name in self.requests if "/" in name
        }

    def excluded_from(self, node: Node) -> Refusal | None:
        """What no pod's end would change."""
        if text := not_selected(self.pods, node):
            return Refusal(Stage.SELECTOR, text)
        if self.by_hami and not node.cards:
            return Refusal(Stage.DEVICES, node.fault or "has no cards registered with HAMi")
        if self.bypass and node.cards:
            return Refusal(
                Stage.DEVICES, f"takes GPU pods only from HAMi's scheduler, which {self.bypass} bypasses"
            )
        for name, hint in self.devices.items():
            if not node.allocatable.get(name):
                return Refusal(Stage.DEVICES, f"has no {name}{hint}")
        if text := not_tolerated(self.pods, node):
            return Refusal(Stage.TAINT, text)
        return None


class _Room:
    """What is left of one node."""

    def __init__(self, node: Node, pods: Sequence[Item]) -> None:
        self.node = node
        self._pods = pods

    @cached_property
    def used(self) -> Amounts:
        return reserved(self._pods) | {"pods": 1000 * len(self._pods)}

    @cached_property
    def cards(self) -> dict[str, hami.Use]:
        return hami.usage(self._pods)

    def offer(self, demand: _Demand) -> Refusal | dict[str, hami.Use]:
        """Why one more pod does not fit, or else the cards' usage with it."""
        cards: dict[str, hami.Use] | str = {}
        if demand.by_hami:
            notes = demand.pods.metadata.annotations
            cards = hami.allocate(self.node.cards, self.cards, demand.inits, demand.asks, notes)
        if isinstance(cards, str):
            return Refusal(Stage.CARDS, cards)
        for name, amount in demand.requests.items():
            if text := self._shortage(name, amount):
                return Refusal(Stage.CARDS if name in demand.devices else Stage.RESOURCES, text)
        return cards

    def take(self, demand: _Demand, cards: dict[str, hami.Use]) -> None:
        self.cards.update(cards)
        for name, amount in demand.requests.items():
            self.used[name] = self.used.get(name, 0) + amount

    def _shortage(self, name: str, amount: int) -> str | None:
        total = self.node.allocatable.get(name, _DEFAULT_MAX_PODS if name == "pods" else 0)
        used = self.used.get(name, 0)
        physical = self.node.labels.get("nvidia.com/gpu.count", "")
        if (
            name.removesuffix(".shared") == hami.GPU
            and physical.isdecimal()
            and int(physical) * 1000 < amount <= total
        ):
            return (
                f"has {counted(int(physical), 'physical card')}, and the pod asks for {amount // 1000}; its "
                f"{total // 1000} allocatable {name} are shares, not cards, so ask for at most {physical}"
            )
        if used + amount <= total:
            return None
        has, free, wanted = (describe_amount(name, value) for value in (total, max(0, total - used), amount))
        if amount > total:
            return f"has {has} {name}, and the pod asks for {wanted}; ask for at most {has}"
        return f"has {free} of {has} {name} free, and the pod asks for {wanted}"


def _place(
    groups: Sequence[Pods], cluster: Cluster, others: Mapping[str, list[Item]] | None
) -> tuple[list[str], list[str]]:
    """(nodes, reasons), of which one is empty. `others` is None for an empty cluster."""
    if cluster.nodes is None:
        return [], []
    if not cluster.nodes:
        return [], ["the cluster has no nodes"]
    demands = sorted((_Demand(pods, cluster) for pods in groups), key=_size, reverse=True)
    failures = []
    # Packing unequal roles greedily can fail in one order and succeed in another.
    for order in islice(permutations(demands), _MOST_ORDERS):
        nodes, reasons = _Packing(cluster.nodes, others).run(order)
        if not reasons:
            return nodes, []
        failures.append(reasons)
    return [], failures[0]


def _size(demand: _Demand) -> tuple[int, ...]:
    devices = sum(ask.count for ask in demand.asks) or len(demand.devices)
    return devices, demand.requests.get("cpu", 0), demand.requests.get("memory", 0)


class _Packing:
    def __init__(self, nodes: Sequence[Node], others: Mapping[str, list[Item]] | None) -> None:
        self._others = others
        self._rooms = [_Room(node, (others or {}).get(node.name, ())) for node in nodes]
        self._placed: list[tuple[Node, Metadata]] = []

    def run(self, demands: Sequence[_Demand]) -> tuple[list[str], list[str]]:
        wanted = sum(demand.pods.replicas for demand in demands)
        possible = []
        for demand in demands:
            neighbours = Neighbours(demand.pods, self._everyone())
            rooms = [
                room for room in self._rooms if not isinstance(self._offer(room, demand, neighbours), Refusal)
            ]
            possible.append([room.node.name for room in rooms])
            left = demand.pods.replicas
            for room in rooms:
                while left and not isinstance(cards := self._offer(room, demand, neighbours), Refusal):
                    room.take(demand, cards)
                    neighbours.add(room.node, demand.pods.metadata)
                    self._placed.append((room.node, demand.pods.metadata))
                    left -= 1
            if left:
                reasons = self._refusals(demand, neighbours)
                if self._placed:
                    remedy = "; ask for fewer or smaller replicas" if self._others is None else " now"
                    summary = f"only {len(self._placed)} of the {wanted} replicas fit together{remedy}"
                    reasons = [summary, f"with those in place, {reasons[0]}", *reasons[1:]]
                return [], reasons
        return sorted(possible[0]), []

    def _everyone(self) -> Iterator[tuple[Node, Metadata]]:
        for room in self._rooms:
            yield from ((room.node, pod.metadata) for pod in (self._others or {}).get(room.node.name, ()))
        yield from self._placed

    def _offer(self, room: _Room, demand: _Demand, neighbours: Neighbours) -> Refusal | dict[str, hami.Use]:
        if refusal := demand.excluded_from(room.node):
            return refusal
        if text := neighbours.refusal(room.node, may_come=self._others is None):
            return Refusal(Stage.NEIGHBOURS, text)
        return room.offer(demand)

    def _refusals(self, demand: _Demand, neighbours: Neighbours) -> list[str]:
        """One line for all the nodes that refuse for the same reason."""
        nodes: dict[Refusal, list[str]] = {}
        for room in self._rooms:
            if isinstance(refusal := self._offer(room, demand, neighbours), Refusal):
                nodes.setdefault(refusal, []).append(room.node.name)
        ranked = sorted(nodes.items(), key=lambda entry: (-entry[0].stage, -len(entry[1])))
        lines = [f"{name_some(names)}: {refusal.text}" for refusal, names in ranked[:_MOST_REASONS]]
        if rest := sum(len(names) for _, names in ranked[_MOST_REASONS:]):
            lines.append(f"other reasons hold for {counted(rest, 'more node')}")
        return lines


def name_some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def explain(groups: Sequence[Pods], cluster: Cluster) -> Verdict:
    """`judge`, for a manifest that a person wrote or read back from the cluster."""
    if len(groups) == 1 and groups[0].exists and (node := groups[0].spec.node_name):
        return Verdict("fits", [node], [f"the pod is already on {node}"])
    verdict = judge(groups, cluster)
    cautions = dict.fromkeys(f"note: {text}" for pods in groups for text in checks.cautions(pods, cluster))
    return structs.replace(verdict, reasons=[*verdict.reasons, *cautions])
