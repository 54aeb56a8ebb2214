"""The kinds of step. A new training kind is one file here that exports `KIND`."""

from importlib import import_module
from pathlib import Path

from jobcube.kinds.base import Kind, Operator
from jobcube.workload import Role

SINGLE = Kind(roles=lambda task: (Role("main", resources=task.own_resources or task.resources),))


def kind_names() -> list[str]:
    files = {file.stem for file in Path(__file__).parent.glob("*.py")}
    return ["job", *sorted(files - {"__init__", "base"}), "launcher"]


def kind_named(name: str) -> Kind:
    if name in ("job", "launcher"):
        return SINGLE
    kind: Kind = import_module(f"{__name__}.{name}").KIND
    return kind


def operators() -> list[Operator]:
    """Those of every kind that has one."""
    return [kind.operator for kind in map(kind_named, kind_names()) if kind.operator]
