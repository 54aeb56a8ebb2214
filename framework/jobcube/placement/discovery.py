"""The kinds of card that nodes have, as their labels and HAMi's annotations tell."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from jobcube.config.gpus import GpuType
from jobcube.placement import hami
from jobcube.placement.inventory import Node
from jobcube.placement.names import names_a_slice, short_name
from jobcube.units import MIB

PRODUCT = "nvidia.com/gpu.product"
UNNAMED = "gpu"  # The type of cards whose node does not say what they are.

_MODEL_LABELS = (
    "gpu-type",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
)
_DEVICES = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)|.+/(gpu|npu|dcu|mlu|xpu|tpu|gaudi|Ascend\w+)")


class Stock(Struct, frozen=True, kw_only=True):
    """Like cards in one machine."""

    model: str | None
    count: int  # Where NVIDIA's plugin shares cards by time, the shares.
    memory: int | None = None  # Bytes of each.
    resource: str = hami.GPU
    node: str = ""
    labels: dict[str, str] = {}  # The node's.
    selector: dict[str, str] = {}  # Finds machines with this model.
    cards: tuple[hami.Card, ...] = ()  # Where HAMi manages them.

    @property
    def card(self) -> hami.Card | None:
        return self.cards[0] if self.cards else None

    @property
    def type_name(self) -> str:
        return "-".join(self.model.split()) if self.model else UNNAMED


def stocks_of(nodes: Iterable[Node], resources: Iterable[str] = ()) -> list[Stock]:
    """`resources` are names to count as cards besides the well-known ones."""
    named = set(resources)
    return [stock for node in nodes for stock in (_hami(node) if node.cards else _labelled(node, named))]


def _hami(node: Node) -> Iterator[Stock]:
    for model in dict.fromkeys(card.model for card in node.cards):
        cards = tuple(card for card in node.cards if card.model == model)
        count, memory = sum(card.usable for card in cards), min(card.devmem for card in cards) * MIB
        yield Stock(model=model, count=count, memory=memory, node=node.name, labels=node.labels, cards=cards)


def _labelled(node: Node, named: set[str]) -> Iterator[Stock]:
    for resource, amount in node.allocatable.items():
        if not amount or not (resource in named or _DEVICES.fullmatch(resource)):
            continue
        prefix = resource.removesuffix(".shared")
        keys = [f"{prefix}.product", f"{prefix}.product-name"]
        if "/mig-" not in resource:  # The other labels name the whole card.
            keys += _MODEL_LABELS
        key = next((key for key in keys if node.labels.get(key)), None)
        unlabelled = None if prefix == hami.GPU else re.sub("[./]", "-", resource)
        memory = node.labels.get(f"{prefix}.memory", "")
        yield Stock(
            model=node.labels[key] if key else unlabelled,
            count=amount // 1000,
            memory=int(memory) * MIB if memory.isdecimal() else None,
            resource=resource,
            node=node.name,
            labels=node.labels,
            selector={key: node.labels[key]} if key else {},
        )


def discover(stocks: Iterable[Stock]) -> dict[str, GpuType]:
    """A catalogue with one type for each model."""
    found: dict[str, list[Stock]] = {}
    for stock in stocks:
        found.setdefault(stock.type_name, []).append(stock)
    return {
        name: GpuType(
            aliases=() if name.upper() == short_name(name) or names_a_slice(name) else (short_name(name),),
            memory=least_memory(alike),
            node_selector=alike[0].selector,
            resource_name=alike[0].resource,
        )
        for name, alike in sorted(found.items())
    }


def least_memory(stocks: Iterable[Stock]) -> int | None:
    return min((stock.memory for stock in stocks if stock.memory), default=None)
