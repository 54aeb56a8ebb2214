"""A parsed file that still knows its lines, and the text of each scalar."""

from collections.abc import Iterator
from typing import Any


class Text(str):
    """A scalar as written. Only the schema that receives it decides whether `3.10` is a number."""

    line: int | None = None
    quoted: bool = False
    block: bool = False  # Written under `|`, so its lines follow `line` one for one.


class Map(dict[str, Any]):
    """Its keys are `Text`, so each has a line too."""

    line: int | None = None


class Seq(list[Any]):
    line: int | None = None


def line_of(node: object) -> int | None:
    """None for values that came from Python rather than from a file."""
    return getattr(node, "line", None)


def leaves(tree: Any) -> Iterator[Any]:
    """All the values in it that are neither a mapping nor a list."""
    if isinstance(tree, dict | list | tuple):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(child)
    else:
        yield tree
