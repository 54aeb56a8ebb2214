"""`for_each`: a list, a product of lists, or an expression that gives either."""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from jobcube.documents import leaves, line_of
from jobcube.pipelines.expressions import Lookup, Reference
from jobcube.pipelines.interpolation import Interpolated, Mistake, compile_tree, fields_in
from jobcube.pipelines.limits import MAX_FAN_OUT, MAX_INSTANCES
from jobcube.pipelines.values import (
    Absent,
    NotKnownYet,
    Undeclared,
    Written,
    as_written,
    describe,
    is_placeholder,
    plain,
)

Axes = dict[str | None, Any]  # A plain list is the one axis, with no name.


class ForEach:
    def __init__(self, node: Any, report: Callable[[Mistake], None]) -> None:
        self.line = line_of(node)
        self.tree = as_written(compile_tree(node, report))
        self.fields = fields_in(self.tree)
        self._references = [name for field in self.fields for name in field.expression.references]
        self._keeps_text = any(isinstance(leaf, Written) for leaf in leaves(self.tree)) or any(
            root == "params" and path for root, *path in self._references
        )
        self._latest: tuple[list[Any], Axes] | None = None  # Each instance asks again, with the same inputs.

    def axes(self, lookup: Lookup) -> Axes:
        """Each is a list, or in a preview perhaps a placeholder."""
        inputs = [_peek(lookup, name) for name in self._references]
        if (latest := self._latest) and all(map(_same, inputs, latest[0], strict=False)):
            return latest[1]
        value = _evaluated(self.tree, lookup)
        axes: Axes = dict(value) if isinstance(value, Mapping) and value else {None: value}
        axes = {name: self._as_list(name, axis) for name, axis in axes.items()}
        if (size := _count(axes)) > MAX_FAN_OUT:
            raise Mistake(f"for_each: {size:,} instances are over the limit of {MAX_FAN_OUT:,}", self.line)
        self._latest = inputs, axes
        return axes

    def _as_list(self, name: str | None, value: Any) -> Any:
        where = f"for_each.{name}" if name else "for_each"
        if isinstance(value, Undeclared):
            where += f": output '{value.name}' of step {value.step} is read as JSON"
            try:
                parsed = plain(json.loads(value))
            except ValueError, RecursionError:
                parsed = None
            value = parsed if isinstance(parsed, list) else value
        if isinstance(value, list | tuple) or (is_placeholder(value) and not isinstance(value, Undeclared)):
            return value
        raise Mistake(f'{where}: expected a list, such as ["a", "b"], not {describe(value)}', self.line)

    def items(self, lookup: Lookup) -> list[Any]:
        """A list that is not known yet counts as one item, its placeholder."""
        axes = self.axes(lookup)
        lists = [[axis] if isinstance(axis, str) else plain(axis) for axis in axes.values()]
        if None in axes:
            return lists[0]
        names = [str(name) for name in axes]
        return [dict(zip(names, values, strict=True)) for values in itertools.product(*lists)]

    def item_as_written(self, item: Any, index: int, lookup: Lookup) -> Any:
        """A stored item is plain data, which has lost the difference between 3.1 and 3.10."""
        if not self._keeps_text:
            return item
        chosen = {}
        for name, axis in reversed(self.axes(lookup).items()):
            if isinstance(axis, str):
                chosen[name] = axis
            elif axis:
                index, position = divmod(index, len(axis))
                chosen[name] = axis[position]
        written = chosen[None] if None in chosen else dict(reversed(chosen.items()))
        return written if plain(written) == item else item

    @property
    def keys(self) -> list[str] | None:
        """What every item is known to have."""
        return list(self.tree) if isinstance(self.tree, Mapping) else None


class Room:
    """Counts the instances of a whole pipeline."""

    left = MAX_INSTANCES

    def take(self, for_each: ForEach, lookup: Lookup) -> None:
        self.left -= _count(for_each.axes(lookup))
        if self.left < 0:
            message = f"the pipeline's instances are over the limit of {MAX_INSTANCES:,}"
            raise Mistake(message, for_each.line, costly=True)


def _count(axes: Axes) -> int:
    return math.prod(1 if isinstance(axis, str) else len(axis) for axis in axes.values())


def _peek(lookup: Lookup, reference: Reference) -> Any:
    try:
        return lookup(reference)
    except (NotKnownYet, Absent) as error:
        return type(error)


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str) and type(one) is type(other) and one == other)


def _evaluated(tree: Any, lookup: Lookup) -> Any:
    if isinstance(tree, Interpolated):
        return tree.lone.value(lookup, _checked) if tree.lone else str(tree.render(lookup))
    if isinstance(tree, dict):
        return {key: _evaluated(child, lookup) for key, child in tree.items()}
    return [_evaluated(child, lookup) for child in tree] if isinstance(tree, list) else tree


def _checked(value: Any) -> Any:
    plain(value)
    return value
