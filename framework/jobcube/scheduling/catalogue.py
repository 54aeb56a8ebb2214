"""Managing GPU types. Changes go to the queue store, where every runner sees them at once."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from jobcube import queues
from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.documents import Decoder
from jobcube.errors import Conflict, InvalidInput, NotFound, suggest
from jobcube.placement.discovery import discover, stocks_of
from jobcube.placement.inventory import Cluster
from jobcube.placement.manifests import Toleration
from jobcube.placement.names import same
from jobcube.placement.picking import Pool, pools_of

_NAME = re.compile(r"\w[\w.-]{0,62}")
_RESOURCE = re.compile(r"[a-z0-9.-]+/[A-Za-z0-9][\w.-]*")
_LABEL_KEY = re.compile(r"([a-z0-9.-]+/)?[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_LABEL_VALUE = re.compile(r"([A-Za-z0-9][\w.-]{0,62})?", re.ASCII)


class NamedType(GpuType, frozen=True, kw_only=True, omit_defaults=False):
    name: str


class TypeReport(NamedType, frozen=True, kw_only=True):
    steps: int  # Holding it now.
    gpus: float
    waiting: int


class Discovery(NamedType, frozen=True, kw_only=True):
    cards: int
    outcome: Literal["added", "new", "known"]  # "new" in a dry run.


def list_types(config: Config, home: Path) -> list[TypeReport]:
    loads = {load.name: load for load in queues.snapshot(config, home).loads if load.scope == "type"}
    return [
        TypeReport(
            name=name,
            **asdict(replace(gpu_type, queue=Pool(name=name, gpu_type=gpu_type).queue)),
            steps=load.steps if (load := loads.get(name)) else 0,
            gpus=load.gpus if load else 0,
            waiting=load.waiting if load else 0,
        )
        for name, gpu_type in sorted(queues.effective_config(config, home).gpu_types.items())
    ]


def put_type(config: Config, home: Path, name: str, fields: Mapping[str, Any]) -> NamedType:
    """Add a type, or change these fields of the one with this name or alias. Write them as in a file."""
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"'{name}' cannot name a GPU type; use up to 63 letters, digits, '-', '_' and '.'")
    catalogue = queues.effective_config(config, home).gpu_types
    with suppress(NotFound):  # A second type for an alias would leave a way round the new limits.
        name, _ = _find(config, home, name)
    decoder = Decoder(None, partial=True)
    given = decoder.decode(fields, GpuType)
    decoder.finish()
    gpu_type = replace(catalogue.get(name, GpuType()), **given)
    _check(gpu_type)
    queues.store_setting(config, home, "gpu_types", name, gpu_type)
    return NamedType(name=name, **asdict(gpu_type))


def _check(gpu_type: GpuType) -> None:
    """A slip here would otherwise show only as other people's refused pods."""
    if not _RESOURCE.fullmatch(gpu_type.resource_name):
        raise InvalidInput(f"'{gpu_type.resource_name}' is not a resource name like nvidia.com/gpu")
    for key, value in gpu_type.node_selector.items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            raise InvalidInput(f"'{key}={value}' is not a valid node label")
    try:
        tolerations = msgspec.convert(gpu_type.tolerations, list[Toleration])
    except msgspec.ValidationError as error:
        raise InvalidInput(f"tolerations: {error}") from error
    effects = ("NoSchedule", "PreferNoSchedule", "NoExecute")
    for toleration in tolerations:
        if toleration.effect not in ("", *effects):
            raise InvalidInput(
                f"unknown taint effect '{toleration.effect}'{suggest(toleration.effect, effects)}"
            )


def set_enabled(config: Config, home: Path, name: str, enabled: bool) -> NamedType:
    """Steps that hold a disabled type run on. Those that wait turn to their other choices."""
    name, gpu_type = _find(config, home, name)
    gpu_type = replace(gpu_type, enabled=enabled)
    queues.store_setting(config, home, "gpu_types", name, gpu_type)
    return NamedType(name=name, **asdict(gpu_type))


def remove_type(config: Config, home: Path, name: str) -> NamedType:
    name, gpu_type = _find(config, home, name)
    queues.store_setting(config, home, "gpu_types", name, None)
    return NamedType(name=name, **asdict(gpu_type))


def _find(config: Config, home: Path, wanted: str) -> tuple[str, GpuType]:
    """By its name or its one alias. Changing a type on a looser match would be a guess."""
    catalogue = queues.effective_config(config, home).gpu_types
    names = [name for name in catalogue if name.casefold() == wanted.casefold()] or [
        name for name, entry in catalogue.items() if any(same(wanted, alias) for alias in entry.aliases)
    ]
    if not names:
        raise NotFound(f"there is no GPU type '{wanted}'{suggest(wanted, catalogue)}")
    if len(names) > 1:
        raise Conflict(f"'{wanted}' could mean {' or '.join(names)}; give the full name")
    return names[0], catalogue[names[0]]


def discover_types(config: Config, home: Path, cluster: Cluster, *, store: bool = True) -> list[Discovery]:
    """Add a type for each model that no type covers yet."""
    catalogue = queues.effective_config(config, home).gpu_types
    if cluster.nodes is None:
        raise InvalidInput("you may not list nodes; ask an administrator, or pass their --snapshot")
    stocks = stocks_of(cluster.nodes)
    covered = {stock.type_name for pool in pools_of(catalogue, stocks) for stock in pool.stocks}
    found = []
    for name, gpu_type in discover(stocks).items():
        known = name in covered or name in catalogue
        if store and not known:
            queues.store_setting(config, home, "gpu_types", name, gpu_type)
        cards = sum(stock.count for stock in stocks if stock.type_name == name)
        outcome: Literal["added", "new", "known"] = "known" if known else "added" if store else "new"
        found.append(Discovery(name=name, **asdict(gpu_type), cards=cards, outcome=outcome))
    return found
