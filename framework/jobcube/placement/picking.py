"""From a request to the cards that would satisfy it, best first."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from jobcube.config.gpus import GpuType
from jobcube.errors import suggest
from jobcube.placement import hami
from jobcube.placement.discovery import PRODUCT, Stock, least_memory
from jobcube.placement.names import matches, names_a_slice, same, short_name, words
from jobcube.resources import GpuRequest, PodNeeds
from jobcube.units import MIB, describe_memory

_USUAL_SLOTS = 10


class Pool(Struct, frozen=True, kw_only=True):
    """Cards of one type that a single pod spec can ask for. Most types are one pool."""

    name: str  # The type's.
    gpu_type: GpuType
    stocks: tuple[Stock, ...] = ()  # Empty when the nodes cannot be seen, or do not exist yet.
    selector: dict[str, str] = {}
    annotations: dict[str, str] = {}
    fault: str | None = None

    @property
    def memory(self) -> int | None:
        return self.gpu_type.memory or least_memory(self.stocks)

    @property
    def hardware(self) -> str:
        """The same for two types that are made of the same cards."""
        models = sorted({stock.type_name for stock in self.stocks}) or [self.name]
        narrowed = sorted(f"{key}={value}" for key, value in self.selector.items() if key != PRODUCT)
        return ",".join(models + narrowed)

    @property
    def queue(self) -> str:
        return self.gpu_type.queue or f"gpu-queue-{short_name(self.name).lower()}"

    def needs(self, request: GpuRequest) -> PodNeeds:
        resource = self.gpu_type.resource_name
        usual = {"key": hami.GPU if resource.startswith("nvidia.com/") else resource, "operator": "Exists"}
        return PodNeeds(
            limits={resource: request.count} | hami.share_limits(request),
            node_selector=self.selector,
            tolerations=(usual | {"effect": "NoSchedule"}, *self.gpu_type.tolerations),
            annotations=self.annotations,
            runtime_class=self.gpu_type.runtime_class,
        )

    def cards_taken(self, request: GpuRequest) -> float:
        if not request.shared:
            return request.count
        size = (self.memory or 0) // MIB
        assumed = hami.Card("", count=_USUAL_SLOTS, devmem=size or 100)
        card = next((stock.card for stock in self.stocks if stock.card), assumed)
        memory = (
            hami.share_limits(request).get(hami.MEMORY)
            or card.devmem * (request.memory_percent or 100) // 100
        )
        part = hami.part_taken(card, (1, memory, request.cores or 0))
        # Down, so that three thirds make one card.
        return request.count * math.floor(part * 1000 + 1e-6) / 1000


def pools_of(catalogue: Mapping[str, GpuType], stocks: Sequence[Stock]) -> list[Pool]:
    return [pool for name, gpu_type in catalogue.items() for pool in _pools(name, gpu_type, stocks)]


def _pools(name: str, gpu_type: GpuType, stocks: Sequence[Stock]) -> list[Pool]:
    selector = gpu_type.node_selector
    within = [
        stock
        for stock in stocks
        if stock.resource == gpu_type.resource_name and selector.items() <= stock.labels.items()
    ]
    named = called(name, gpu_type, within)
    found_otherwise = selector or gpu_type.overlay or gpu_type.resource_name != hami.GPU
    if not named and not found_otherwise and (models := sorted({s.model for s in within if s.model})):
        fault = (
            f"no node has a card of that name (they have {', '.join(models)}); give the type a node_selector"
        )
        return [Pool(name=name, gpu_type=gpu_type, fault=fault)]
    # A selector settles which nodes are meant, but under HAMi one node may hold several models.
    names = {stock.model for stock in named}
    meant = [stock for stock in within if not names or stock.model in names or (selector and not stock.card)]
    groups: dict[tuple[str | None, ...], list[Stock]] = {}
    for stock in meant:
        # One pod spec can name only one model, whether by HAMi's annotation or by the node's label.
        pinned = stock.card or (named and not selector)
        groups.setdefault((stock.model, *stock.selector) if pinned else (), []).append(stock)
    shared_models = {stock.card.model for stock in stocks if stock.card}
    return [
        Pool(
            name=name,
            gpu_type=gpu_type,
            stocks=tuple(alike),
            selector=selector or (alike[0].selector if key else {}),
            annotations=hami.model_annotations(card.model, shared_models) if (card := alike[0].card) else {},
        )
        for key, alike in groups.items()
    ] or [Pool(name=name, gpu_type=gpu_type, selector=selector)]


def called(name: str, gpu_type: GpuType, stocks: Sequence[Stock]) -> list[Stock]:
    """The cards that bear a type's name. Failing that its alias, which must not bring in a smaller card."""
    product = gpu_type.node_selector.get(PRODUCT, name)
    present = {stock.type_name for stock in stocks}
    for test, labels in ((same, [product]), (matches, [product]), (matches, gpu_type.aliases)):
        models = {model for model in present if any(test(label, model) for label in labels)}
        # A card reports a little less than the memory that it is sold with.
        least = 0.9 * (gpu_type.memory or 0) if test is matches else 0
        if found := [s for s in stocks if s.type_name in models and (s.memory or least) >= least]:
            return found
    return []


def pick(request: GpuRequest, pools: Sequence[Pool]) -> tuple[list[Pool], list[str]]:
    """The acceptable pools in order, and why each other one that the request could mean is not."""
    by_size = sorted(pools, key=lambda pool: pool.memory or math.inf)
    if vendor := request.vendor:
        by_size = [pool for pool in by_size if _is_from(vendor, pool)]
        if not by_size:
            return [], [f"no GPU type is from the vendor '{vendor}'; add one with its resource_name"]
    meant: list[Pool] = []
    reasons = []
    for wanted in request.types:
        found = [pool for pool in by_size if pool.name.casefold() == wanted.casefold()] or [
            pool for pool in by_size if _answers_to(wanted, pool)
        ]
        meant += [pool for pool in found if pool not in meant]
        if not found:
            reasons.append(f"there is no GPU type '{wanted}'{_known(wanted, pools)}")
    if not request.types:  # Nobody who asks for just a GPU expects a slice, or another maker's card.
        meant = [pool for pool in by_size if _is_ordinary(pool)] or by_size
    verdicts = [(pool, _objection(request, pool)) for pool in meant]
    reasons += [f"{pool.name}: {objection}" for pool, objection in verdicts if objection]
    return [pool for pool, objection in verdicts if not objection], list(dict.fromkeys(reasons))


def pick_for_all(requests: Sequence[GpuRequest], pools: Sequence[Pool]) -> tuple[list[Pool], list[str]]:
    """The replicas of one step all run on one type."""
    picks = [pick(request, pools) for request in sorted(requests, key=lambda request: not request.types)]
    common = [pool for pool in picks[0][0] if all(pool in acceptable for acceptable, _ in picks)]
    reasons = list(dict.fromkeys(reason for _, reasons in picks for reason in reasons))
    return common, reasons if common or reasons else ["no one GPU type is acceptable to all of its roles"]


def _answers_to(wanted: str, pool: Pool) -> bool:
    if any(same(wanted, alias) for alias in pool.gpu_type.aliases):
        return True
    sliced = "/mig-" in pool.gpu_type.resource_name and not names_a_slice(wanted)
    return not sliced and any(matches(wanted, name) for name in (pool.name, *pool.gpu_type.aliases))


def _known(wanted: str, pools: Sequence[Pool]) -> str:
    """All of them where they are few, since the name nearest to A10 is the wrong card."""
    names = sorted({pool.name for pool in pools})
    return f"; known: {', '.join(names)}" if 0 < len(names) <= 10 else suggest(wanted, names)


def _is_from(vendor: str, pool: Pool) -> bool:
    return vendor in words(" ".join((pool.name, pool.gpu_type.resource_name, *pool.gpu_type.aliases)))


def _is_ordinary(pool: Pool) -> bool:
    return pool.gpu_type.resource_name.startswith(hami.GPU) and not names_a_slice(pool.name)


def _objection(request: GpuRequest, pool: Pool) -> str | None:
    if not pool.gpu_type.enabled:
        return f"is disabled; `jobcube gpu enable {pool.name}` brings it back"
    if pool.fault and not pool.gpu_type.scales_from_zero:
        return pool.fault
    if request.min_memory and not pool.memory:
        return "its memory is not known, so min_memory cannot be met; give the type a memory"
    least = max(request.min_memory or 0, request.memory or 0)
    if pool.memory and pool.memory < least:
        return f"has {describe_memory(pool.memory)} per card, and the step needs {describe_memory(least)}"
    return None
