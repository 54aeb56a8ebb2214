"""What an expression may spend.

An expression has no loops, so its time and memory follow from the size of the values that it handles. Each
operation pays for its result, and those that can grow a value without bound pay before they run.
"""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from jobcube.pipelines.limits import FREE_EXPRESSION_COST, MAX_EXPRESSION_COST, MAX_FAN_OUT, MAX_INTEGER_BITS

_budget: ContextVar[Budget] = ContextVar("budget")
_PERCENT_FIELD = re.compile(r"%(?:%|(?:\([^)]*\))?([-#+ \d.*]*))")


class TooCostly(ValueError):
    def __init__(self, what: str = f"the limit of {MAX_EXPRESSION_COST:,} values handled is used up") -> None:
        super().__init__(f"the expression is too costly: {what}; do this work in a step")


class Budget:
    """Shared by the expressions of one check or one instance. Each adds a little, so small ones are free."""

    left = MAX_EXPRESSION_COST

    def open(self) -> None:
        self.left = min(self.left + FREE_EXPRESSION_COST, MAX_EXPRESSION_COST)
        _budget.set(self)


def spend(amount: int) -> None:
    budget = _budget.get()
    budget.left -= max(amount, 0)
    if budget.left < 0:
        raise TooCostly


def weigh(value: Any) -> int:
    """One for each value inside it, and one for each eight characters. Stops counting past the limit."""
    weight, pending = 1, [value]
    while pending and weight <= MAX_EXPRESSION_COST:
        value = pending.pop()
        if isinstance(value, str):
            weight += len(value) // 8
        elif isinstance(value, int):
            _check_bits(value.bit_length())
            weight += value.bit_length() // 64
        elif isinstance(value, list | tuple):
            weight += len(value)
            pending += value
        elif isinstance(value, dict):
            weight += 2 * len(value)
            pending += value
            pending += value.values()
    return weight


def _check_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise TooCostly(f"it makes a number of more than {MAX_INTEGER_BITS:,} bits")


def bounded_range(*bounds: int) -> list[int]:
    numbers = range(*bounds)
    if numbers[MAX_FAN_OUT:]:
        raise TooCostly(f"a range may hold at most {MAX_FAN_OUT:,} numbers")
    spend(len(numbers) * weigh(bounds) // 4)
    return list(numbers)


class _Formatter(string.Formatter):
    """`str.format`, without its way into attributes."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not re.fullmatch(r"\w+", field_name):
            raise ValueError(f"format takes plain fields such as {{0}} and {{name}}, not {{{field_name}}}")
        value, key = super().get_field(field_name, args, kwargs)
        spend(10 + weigh(value))
        return value, key

    def format_field(self, value: Any, format_spec: str) -> Any:
        spend(widths(format_spec))
        return format(value, format_spec)


safe_format = _Formatter().format


def widths(spec: str) -> int:
    return sum(int(digits[:12]) for digits in re.findall(r"[1-9]\d*", spec))


def _repeat(left: Any, right: Any) -> None:
    for value, times in ((left, right), (right, left)):
        if isinstance(value, str | list | tuple) and isinstance(times, int):
            spend(len(value) * times // 8 if isinstance(value, str) else weigh(value) * times)


def _power(base: Any, exponent: Any) -> None:
    if isinstance(base, int) and isinstance(exponent, int):
        _check_bits((base.bit_length() - 1) * exponent)


def _percent(text: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(text, str):
        each = weigh((args, kwargs))
        for field in _PERCENT_FIELD.finditer(text):
            if "*" in field[0]:
                raise ValueError("a format cannot take its width from a value")
            spend(10 + each + widths(field[1] or ""))


def _join(items: Any, d: Any = "", attribute: Any = None) -> None:
    spend(len(items) * len(str(d)) // 8)


def _replace(text: Any, old: Any, new: Any, count: Any = None) -> None:
    spend(str(text).count(str(old)) * len(str(new)) // 8)


def _pad(text: Any, width: int = 80, *_: Any) -> None:
    spend(width // 8)


def _indent(text: Any, width: int | str = 4, *_: Any, **__: Any) -> None:
    lines = 1 + len(str(text).splitlines())
    spend(lines * (len(width) if isinstance(width, str) else width))


def _round(number: Any, precision: int = 0, method: str = "common") -> None:
    _check_bits(abs(precision) * 4)


def _sum(items: Any, attribute: Any = None, start: Any = 0) -> None:
    if not isinstance(start, int | float):  # Joining lists copies the total each time.
        spend(len(items) * (weigh(items) + weigh(start)) // 200)


def _strip(text: Any, chars: str | None = None) -> None:
    spend(len(str(text)) * len(chars or "") // 1000)


# What to pay before an operator, filter or method of this name runs. A method's first argument is its owner.
ADVANCES: dict[str, Callable[..., None]] = {
    "*": _repeat,
    "**": _power,
    "%": _percent,
    "format": _percent,
    "join": _join,
    ".join": lambda separator, items: _join(items, separator),
    "replace": _replace,
    ".replace": _replace,
    **dict.fromkeys(("center", ".center", ".ljust", ".rjust", ".zfill"), _pad),
    "indent": _indent,
    "round": _round,
    "sum": _sum,
    "batch": lambda items, linecount, fill_with=None: spend(linecount),
    "slice": lambda items, slices, fill_with=None: spend(slices * 10),
    "in": lambda value, seq: spend(len(seq) // 8),
    **dict.fromkeys((".strip", ".lstrip", ".rstrip", "trim"), _strip),
}
