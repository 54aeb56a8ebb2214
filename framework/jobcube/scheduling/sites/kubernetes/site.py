"""Offers of a cluster's cards. Each is judged on the very manifests that the backend would create."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from jobcube.backends.base import Backend, RunInfo
from jobcube.backends.kubernetes.api import NODES, PODS
from jobcube.backends.kubernetes.backend import KubernetesBackend
from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.errors import InvalidInput
from jobcube.placement import hami
from jobcube.placement.discovery import PRODUCT, UNNAMED, discover, stocks_of
from jobcube.placement.fit import judge
from jobcube.placement.inventory import Cluster, recovered
from jobcube.placement.manifests import Pods, pods_of
from jobcube.placement.objects import Item, reserved
from jobcube.placement.picking import Pool, pick_for_all, pools_of
from jobcube.queues.model import Grant, Option, Ticket
from jobcube.resources import Placement
from jobcube.scheduling.offers import Offer, Offers, Request, cpu_offer
from jobcube.scheduling.sites import Place, Site
from jobcube.scheduling.sites.kubernetes.holders import cluster_id, list_holders
from jobcube.scheduling.sites.kubernetes.view import (
    NO_NODE_RIGHTS,
    ClusterWatch,
    holder_of,
    read_cluster,
    webhook_works,
)
from jobcube.scheduling.slots import store_id
from jobcube.workload import Workload

_UNRESOLVED = "resolved-at-submit"
_NO_WAY_TO_TELL = (
    "you may not list nodes, so there is no telling which have such cards; "
    "describe the type with `jobcube gpu add NAME --selector KEY=VALUE`"
)


def cluster_pools(catalogue: Mapping[str, GpuType], cluster: Cluster) -> list[Pool]:
    """With no catalogue, the cluster's own cards are the types."""
    stocks = stocks_of(cluster.nodes or (), (gpu_type.resource_name for gpu_type in catalogue.values()))
    return pools_of(catalogue or discover(stocks) or {UNNAMED: GpuType()}, stocks)


def placement_in(pool: Pool, request: Request) -> Placement:
    return Placement(
        queue=request.task.queue or pool.queue,
        gpu_type=pool.name,
        pods={role.name: pool.needs(role.resources.gpu) for role in request.gpu_roles},
        overlay=pool.gpu_type.overlay,
    )


def preview(config: Config, request: Request) -> Placement:
    """The first choice, with no cluster to ask."""
    if config.gpu_types:
        pools, refused = pick_for_all(request.gpus, pools_of(config.gpu_types, ()))
        if not pools:
            raise InvalidInput("; ".join(refused))
        return placement_in(pools[0], request)
    wanted = request.gpus[0]
    name = wanted.types[0] if wanted.types else UNNAMED
    selector = {PRODUCT: _UNRESOLVED} if wanted.types or wanted.min_memory else {}
    resource = f"{_UNRESOLVED}/{wanted.vendor}" if wanted.vendor else hami.GPU
    return placement_in(Pool(name=name, gpu_type=GpuType(resource_name=resource), selector=selector), request)


class ClusterSite:
    def __init__(self, backend: KubernetesBackend, store: str, context: str | None) -> None:
        self.warnings: list[str] = []
        self._backend, self._client = backend, backend.client
        self._store, self._context = store, context
        self._cluster = Cluster(nodes=None)
        self._id = ""  # Known once a step wants a slot.
        self._knows_nodes = self._knows_gpus = False
        self._reading, self._identifying = asyncio.Lock(), asyncio.Lock()
        self._watch: ClusterWatch | None = None

    async def prepare(self, request: Request) -> None:
        async with self._reading:
            if not self._knows_nodes:
                self._cluster = await read_cluster(self._client)
                self._knows_nodes = True
                if self._cluster.nodes is None:
                    self.warnings.append(NO_NODE_RIGHTS)
            if request.gpus and not self._knows_gpus:
                if self._cluster.has_hami:
                    self._cluster.webhook_works = await webhook_works(self._client)
                await self.place()
                self._knows_gpus = True

    async def place(self) -> Place:
        async with self._identifying:
            self._id = self._id or await cluster_id(self._client, self._context)
        return Place("kubernetes", self._id, self._client.namespace, self._context)

    async def holders(self) -> list[tuple[Ticket, Grant]]:
        return await list_holders(self._client, await self.place(), self._store)

    async def follow(self, changed: Callable[[], None], *, usage: bool) -> None:
        if self._cluster.nodes is None:
            return
        self._watch = self._watch or ClusterWatch(self._client, self._cluster, changed)
        await asyncio.gather(*map(self._watch.follow, (NODES, PODS) if usage else (NODES,)))

    async def close(self) -> None:
        if self._watch:
            await self._watch.close()

    def offers(self, config: Config, request: Request) -> Offers:
        if not request.gpus:
            offer = cpu_offer(request.task)
            pods = self._pods(request, offer.placement)
            reasons = self._impossible(pods, request, config.kubernetes.scales_from_zero)
            return Offers([] if reasons else [offer], reasons)
        particular = any(gpu.types or gpu.min_memory for gpu in request.gpus)
        if particular and self._cluster.nodes is None and not config.gpu_types:
            return Offers(refused=[_NO_WAY_TO_TELL])
        pools, refused = pick_for_all(request.gpus, cluster_pools(config.gpu_types, self._cluster))
        possible = []
        for pool in pools:
            pods = self._pods(request, placement_in(pool, request))
            if reasons := self._impossible(pods, request, pool.gpu_type.scales_from_zero):
                refused.append(_refusal(pool, reasons))
            else:
                possible.append((pool, pods))
        # With no other type to turn to, a pod is best off waiting in the cluster's own queue.
        choosy = len(possible) > 1
        return Offers([self._offer(pool, pods, request, choosy) for pool, pods in possible], refused)

    def _pods(self, request: Request, placement: Placement) -> list[Pods]:
        attempt = replace(request.attempt, placement=placement)
        workload = Workload(attempt=attempt, task=request.task, env=request.task.env, step_dir="step")
        pods = pods_of(self._backend.render(workload), self._client.namespace)
        return [replace(role, together=True) for role in pods]

    def _impossible(self, pods: Sequence[Pods], request: Request, scales_from_zero: bool) -> list[str]:
        nodes = None if scales_from_zero else self._cluster.nodes
        if nodes and request.hopeful:
            nodes = list(map(recovered, nodes))
        verdict = judge(pods, replace(self._cluster, pods={}, nodes=nodes))
        return verdict.reasons if verdict.verdict == "never" else []

    def _offer(self, pool: Pool, pods: Sequence[Pods], request: Request, choosy: bool) -> Offer:
        placement = placement_in(pool, request)
        assert placement.queue
        gpus = sum(role.replicas * pool.cards_taken(role.resources.gpu) for role in request.gpu_roles)
        option = Option(
            queue=placement.queue, gpu_type=pool.name, gpus=gpus, pool=f"{self._id}/{pool.hardware}"
        )
        if pool.stocks and not pool.gpu_type.scales_from_zero:
            option = replace(option, capacity=max(gpus, sum(stock.count for stock in pool.stocks)))
            if choosy:
                option = self._with_usage(option, pool, pods)
        return Offer(option, placement)

    def _with_usage(self, option: Option, pool: Pool, pods: Sequence[Pods]) -> Option:
        """The queues count their own holders exactly. Add what they cannot know: other pods, and packing."""
        assert option.capacity is not None
        everyone = replace(self._cluster, quotas=[])
        foreign = replace(
            everyone, pods={node: list(filter(self._is_foreign, on)) for node, on in everyone.pods.items()}
        )
        without_us = judge(pods, foreign)
        if without_us.verdict != "fits":
            return replace(option, blocked=f"other pods hold it ({without_us.reasons[0]})")
        blocked, free = None, option.capacity - _held(pool, everyone)
        if free >= option.gpus and (now := judge(pods, everyone)).verdict != "fits":
            blocked = f"it has free cards, but no room ({now.reasons[0]})"
        capacity = max(option.gpus, option.capacity - _held(pool, foreign))
        return replace(option, capacity=capacity, blocked=blocked, drains=bool(blocked))

    def _is_foreign(self, pod: Item) -> bool:
        _, slot = holder_of(pod)
        return not (slot and slot.counts_in(self._store, pod.metadata.namespace == self._client.namespace))


def open_site(config: Config, run: RunInfo, backend: Backend) -> Site:
    assert isinstance(backend, KubernetesBackend)
    return ClusterSite(backend, store_id(config, run.home), config.kubernetes.context)


def _refusal(pool: Pool, reasons: list[str]) -> str:
    """That other nodes lack the type's own labels is news only when all do."""
    own = [f"lacks the label {key}={value}," for key, value in pool.selector.items()]
    text = "; ".join([reason for reason in reasons if not any(label in reason for label in own)] or reasons)
    return text if pool.name == UNNAMED else f"{pool.name}: {text}"


def _held(pool: Pool, cluster: Cluster) -> float:
    """How many of the pool's cards the cluster's pods hold."""
    held = 0.0
    for stock in pool.stocks:
        pods = cluster.pods.get(stock.node, ())
        if stock.cards:
            used = hami.usage(pods)
            held += sum(hami.part_taken(card, used[card.id]) for card in stock.cards if card.id in used)
        else:
            held += reserved(pods).get(stock.resource, 0) / 1000
    return held
