"""The kinds of step. A new training kind is one file here that exports `KIND`."""

from importlib import import_module

from jobcube.kinds.base import Kind, Operator
from jobcube.workload import Role

SINGLE = Kind(roles=lambda task: (Role("main", resources=task.own_resources or task.resources),))


def kind_named(name: str) -> Kind:
    if name in ("job", "launcher"):
        return SINGLE
    kind: Kind = import_module(f"{__name__}.{name}").KIND
    return kind


def operators() -> list[Operator]:
    """Those of every kind that has one."""
    import pkgutil

    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]
    return [kind.operator for kind in map(kind_named, names) if kind.operator]
