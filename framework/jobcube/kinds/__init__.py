"""The kinds of step. A new training kind is one file here that exports `KIND`."""

from importlib import import_module

from jobcube.kinds.base import Kind
from jobcube.workload import Role

SINGLE = Kind(roles=lambda task: (Role("main", resources=task.own_resources or task.resources),))


def kind_named(name: str) -> Kind:
    if name in ("job", "launcher"):
        return SINGLE
    kind: Kind = import_module(f"{__name__}.{name}").KIND
    return kind
