"""What a scalar's text means, once something asks for a type."""

import math
import re
from collections.abc import Mapping
from typing import Any

from jobcube.documents.nodes import Text

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CORE_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_OTHER_BASE = re.compile(r"0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200}")
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(?:_[0-9]{3})+")


def is_null(node: object) -> bool:
    return node is None or (isinstance(node, Text) and not node.quoted and node in _NULLS)


def without_nulls(node: Any) -> Any:
    """For readers to which a key with nothing after it is absent."""
    if isinstance(node, Mapping):
        return {key: without_nulls(value) for key, value in node.items() if not is_null(value)}
    return list(map(without_nulls, node)) if isinstance(node, list | tuple) else node


def to_data(node: Any) -> Any:
    """Plain Python, for values that no schema types. Follows YAML 1.2, so `no` and `1:30` are text."""
    if isinstance(node, Text):
        if node.quoted:
            return str(node)
        if node in _NULLS:
            return None
        if node in _CORE_BOOLEANS:
            return _CORE_BOOLEANS[node]
        number = _core_number(node)
        return str(node) if number is None else number
    if isinstance(node, Mapping):
        return {str(key): to_data(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [to_data(item) for item in node]
    return node


def _core_number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    # JSON, in which values are stored and passed on, has no infinity.
    return float(text) if _DECIMAL.fullmatch(text) and math.isfinite(float(text)) else None


def as_number(node: object) -> int | float | None:
    """None if it is not one, here and below."""
    if isinstance(node, str):
        text = node.strip()
        return int(text) if _GROUPED.fullmatch(text) else _core_number(text)
    if isinstance(node, bool) or not isinstance(node, int | float):
        return None
    return node if isinstance(node, int) or math.isfinite(node) else None


def as_integer(node: object) -> int | None:
    number = as_number(node)
    if isinstance(number, float):
        return int(number) if number.is_integer() and abs(number) <= 2**53 else None
    return number


def as_boolean(node: object) -> bool | None:
    if (number := as_number(node)) is not None:
        return bool(number) if number in (0, 1) else None
    return _BOOLEANS.get(str(node).strip().lower()) if isinstance(node, str | bool) else None


def as_string(node: object) -> str | None:
    if isinstance(node, bool):
        return "true" if node else "false"
    return str(node) if isinstance(node, str | int | float) else None


def describe(node: object) -> str:
    """A value, short enough for a message."""
    if isinstance(node, Mapping):
        return "a mapping"
    if isinstance(node, list | tuple):
        return "a list"
    if node is None or node == "":
        return "an empty value"
    text = as_string(node) or str(node)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
