"""The values that expressions work on, and how they leave as data or text."""

import json
import math
from collections.abc import Mapping
from typing import Any, NoReturn, Self

from jobcube.documents import to_data
from jobcube.errors import suggest
from jobcube.pipelines.limits import MAX_VALUE_BYTES
from jobcube.workload import PLACEHOLDER


class Absent(ValueError):
    """A name has no value. `default` and `is defined` can catch this one."""


class NotKnownYet(Exception):
    """In a preview: only the run will tell."""


def placeholder(source: str) -> str:
    return f"{PLACEHOLDER}{source}>"


def is_placeholder(text: object) -> bool:
    """Whether this is, or embeds, a preview's stand-in for a run-time value."""
    return isinstance(text, str) and PLACEHOLDER in text


class Written:
    """Counts as a number, and prints as its author wrote it: `010`, `3.10`."""

    text: str

    def __str__(self) -> str:
        return self.text


class _WrittenInt(Written, int):
    pass


class _WrittenFloat(Written, float):
    pass


def as_written(node: Any) -> Any:
    """As `to_data`, but a number that would print differently remembers its text."""
    if isinstance(node, Mapping):
        return {str(key): as_written(child) for key, child in node.items()}
    if isinstance(node, list):
        return [as_written(child) for child in node]
    value = to_data(node)
    if type(value) not in (int, float) or repr(value) == node:
        return value
    number = _WrittenInt(value) if isinstance(value, int) else _WrittenFloat(value)
    number.text = str(node)
    return number


def declare_it(step: str, name: str) -> str:
    return (
        f"output '{name}' of step {step} is not declared, so it is text and not a number; "
        f"declare it on that step, as in `outputs: {{{name}: number}}`"
    )


class Undeclared(str):
    """The text of an undeclared output. Treating it as a number would be wrong in silence, so that fails."""

    step: str
    name: str

    @classmethod
    def of(cls, text: str, step: str, name: str) -> Self:
        output = cls(text)
        output.step, output.name = step, name
        return output

    def refuse(self, *_: object) -> NoReturn:
        raise ValueError(declare_it(self.step, self.name))

    __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = __sub__ = __rsub__ = refuse
    __truediv__ = __rtruediv__ = refuse

    def __eq__(self, other: object) -> bool:
        return self.refuse() if isinstance(other, int | float) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def lower(self) -> Self:  # Jinja's sorting filters compare this.
        return self.of(str.lower(self), self.step, self.name)


def member(value: Any, key: Any, owner: str = "the value") -> Any:
    """`value.key` and `value[key]`, which reach keys and positions but never Python's attributes."""
    if isinstance(value, Mapping):
        if key in value:
            return value[key]
        raise Absent(f"{owner} has no '{key}'{suggest(str(key), map(str, value))}")
    if isinstance(value, list | tuple | str) and isinstance(key, int | slice):
        try:
            return value[key]
        except IndexError:
            raise Absent(f"{owner} has {len(value)} items, so there is no [{key}]") from None
    raise Absent(f"{owner} is {describe(value)}, which has no '{key}'")


def describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, Mapping):
        return "a map"
    if isinstance(value, str):
        return f"the text '{value[:40]}'"
    return as_text(value)


def plain(value: Any) -> Any:
    """A copy that holds nothing but JSON's own types."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        return float(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {as_text(key): plain(item) for key, item in value.items()}
    raise ValueError(f"a {type(value).__name__} is not a value that a step can be given")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Written):
        return value.text
    return json.dumps(plain(value), ensure_ascii=False)


def check_passable(text: str) -> str:
    """Refuse what the operating system cannot hand to a process."""
    if "\0" in text:
        raise ValueError(
            "the value holds a NUL character, which no process can be given; pass a file instead"
        )
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise ValueError("the value is not valid UTF-8 text; pass a file instead") from None
    if size > MAX_VALUE_BYTES:
        raise ValueError(
            f"the value is {size:,} bytes, over the limit of {MAX_VALUE_BYTES // 1024} KiB; "
            "write it to a file in the workspace and pass the file's name"
        )
    return text
