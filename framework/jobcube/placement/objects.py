"""The fields of Kubernetes objects that placement reads.

Decoding straight into these skips every other field, which is most of a large snapshot.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from jobcube.placement.quantities import thousandths

Quantities = dict[str, str | int | float]
Amounts = dict[str, int]  # In thousandths.


class Fields(Struct, rename="camel", gc=False):
    pass


class Metadata(Fields):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Requirements(Fields):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Fields):
    name: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None


class Taint(Fields):
    key: str
    effect: str
    value: str = ""


class Condition(Fields):
    type: str
    status: str


class Spec(Fields):
    # Of a pod.
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities | None = None
    # Of a node.
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    # Of a quota.
    hard: Quantities | None = None
    scopes: tuple[str, ...] = ()
    scope_selector: Any = None


class Status(Fields):
    phase: str = ""
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] = ()
    used: Quantities | None = None


class Item(Fields):
    """A Node, Pod or ResourceQuota."""

    kind: str = ""
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)


class Listing(Fields):
    items: list[Item]


def as_items(objects: Iterable[dict[str, Any]]) -> list[Item]:
    return msgspec.convert(list(objects), list[Item])


def amounts(quantities: Quantities | None) -> Amounts:
    return {name: thousandths(quantity) for name, quantity in (quantities or {}).items()}


def pod_total(spec: Spec, *, limits: bool = False) -> Amounts:
    """What the scheduler reserves for a pod: its containers together, or its largest init container."""
    total: Amounts = {}
    peak: Amounts = {}
    for container in spec.init_containers:
        alongside = total if container.restart_policy == "Always" else dict(total)  # A sidecar stays.
        _add(alongside, _asked(container.resources, limits))
        peak.update({name: amount for name, amount in alongside.items() if amount > peak.get(name, 0)})
    for container in spec.containers:
        _add(total, _asked(container.resources, limits))
    for name, amount in peak.items():
        total[name] = max(amount, total.get(name, 0))
    if spec.resources:
        total.update(amounts(_asked(spec.resources, limits)))
    if spec.overhead:
        _add(total, spec.overhead)
    return total


def reserved(pods: Iterable[Item]) -> Amounts:
    """The sum of `pod_total`, without its detours for the many pods that have only plain containers."""
    total: Amounts = {}
    for pod in pods:
        spec = pod.spec
        if spec.init_containers or spec.resources or spec.overhead:
            for name, amount in pod_total(spec).items():
                total[name] = total.get(name, 0) + amount
        else:
            for container in spec.containers:
                _add(total, _asked(container.resources, False))
    return total


def _asked(resources: Requirements | None, limits: bool) -> Quantities:
    """A limit with no request is the request too."""
    if resources is None:
        return {}
    return resources.limits if limits else resources.limits | resources.requests


def _add(total: Amounts, quantities: Quantities) -> None:
    for name, quantity in quantities.items():
        total[name] = total.get(name, 0) + thousandths(quantity)
