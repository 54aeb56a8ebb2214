"""A parsed file that still knows its lines, and the text of each scalar."""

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
