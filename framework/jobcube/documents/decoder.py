"""Nodes to typed values. Unlike `msgspec.convert`, it knows lines and goes on after a mistake."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from jobcube.documents.nodes import line_of
from jobcube.documents.scalars import as_boolean, as_integer, as_number, as_string, describe, is_null, to_data
from jobcube.errors import InvalidInput, Problem, suggest

INVALID: Any = object()  # Stands for a value whose mistake has been reported.


class Parse:
    """In `Annotated[T, Parse(...)]`: reads a field that has a grammar of its own, such as `16Gi`.

    `function` gets the node and raises ValueError. `schema` tells editors what may be written.
    """

    def __init__(self, function: Callable[[Any], Any], schema: dict[str, Any] | None = None) -> None:
        self.function = function
        self.schema = schema or {}


Node = Annotated[Any, Parse(lambda node: node)]  # Left as written, for something else to type.

_SCALARS: dict[Any, tuple[Callable[[object], Any], str]] = {
    str: (as_string, "text"),
    int: (as_integer, "a whole number"),
    float: (lambda node: None if (number := as_number(node)) is None else float(number), "a number"),
    bool: (as_boolean, "true or false"),
}
_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "more than"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "less than"),
}


class Shape(NamedTuple):
    origin: Any
    arguments: tuple[Any, ...]


@cache
def shape_of(annotation: Any) -> Shape:
    origin = get_origin(annotation) or annotation
    return Shape(Union if origin is UnionType else origin, get_args(annotation))


@cache
def fields_of(struct: type[msgspec.Struct]) -> dict[str, "msgspec.structs.FieldInfo"]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


@cache
def _readers(notes: tuple[Any, ...]) -> tuple[Parse | None, list[str]]:
    """The parser and the patterns among an annotation's notes."""
    parser = next((note for note in notes if isinstance(note, Parse)), None)
    return parser, [note.pattern for note in notes if getattr(note, "pattern", None)]


class Decoder:
    """Collects the problems of one file. With `partial`, a Struct becomes a dict of the keys written."""

    def __init__(
        self, file: str | None, problems: list[Problem] | None = None, partial: bool = False
    ) -> None:
        self.file = file
        self.problems = [] if problems is None else problems
        self.partial = partial
        self.step: str | None = None

    def report(self, node: object, message: str, where: str = "") -> Any:
        message = f"{where}: {message}" if where else message
        self.problems.append(Problem(message, self.file, line_of(node), self.step))
        return INVALID

    def warn(self, message: str, line: int | None) -> None:
        self.problems.append(Problem(message, self.file, line, self.step, warning=True))

    def finish(self) -> None:
        if any(not problem.warning for problem in self.problems):
            raise InvalidInput(*sorted(self.problems, key=lambda problem: problem.line or 0))

    def decode(self, node: Any, annotation: Any, where: str = "") -> Any:
        """The value, or INVALID. Collections and Structs come back without their invalid parts."""
        origin, arguments = shape_of(annotation)
        if origin in _SCALARS:
            convert, wanted = _SCALARS[origin]
            value = convert(node)
            return self._expected(wanted, node, where) if value is None else value
        if origin is Any:
            return to_data(node)
        if origin is Annotated:
            return self._annotated(node, arguments[0], arguments[1:], where)
        if origin is Union:
            return self._union(node, arguments, where)
        if origin is Literal:
            return self._choice(node, arguments, where)
        if origin in (list, tuple):
            return origin(self._items(node, arguments[0], where))
        if is_null(node):
            node = {}
        if not isinstance(node, Mapping):
            return self._expected("a mapping of keys to values", node, where)
        if origin is dict:
            pairs = (
                (str(key), self.decode(item, arguments[1], _join(where, key))) for key, item in node.items()
            )
            return {key: value for key, value in pairs if value is not INVALID}
        return self._struct(node, origin, where)

    def _expected(self, wanted: str, node: object, where: str) -> Any:
        return self.report(node, f"expected {wanted}, not {describe(node)}", where)

    def _annotated(self, node: Any, annotation: Any, notes: tuple[Any, ...], where: str) -> Any:
        parser, patterns = _readers(notes)
        if is_null(node) and _takes_null(annotation):
            return None
        try:
            value = parser.function(node) if parser else self.decode(node, annotation, where)
        except ValueError as error:
            return self.report(node, str(error), where)
        for pattern in patterns:
            # The value is not repeated: it may hold a password.
            if isinstance(value, str) and not re.search(pattern, value):
                return self.report(node, f"does not match the pattern {pattern}", where)
        if isinstance(value, int | float):
            for name, (holds, words) in _BOUNDS.items():
                for note in notes:
                    if (bound := getattr(note, name, None)) is not None and not holds(value, bound):
                        return self.report(node, f"must be {words} {bound}, not {node}", where)
        return value

    def _union(self, node: Any, options: tuple[Any, ...], where: str) -> Any:
        if NoneType in options and is_null(node):
            return None
        options = tuple(option for option in options if option is not NoneType)
        alike = [option for option in options if _written_as(option) is _form(node)] or list(options)
        for option in alike[:-1]:
            trial = Decoder(self.file, partial=self.partial)
            value = trial.decode(node, option)
            if not trial.problems:
                return value
        return self.decode(node, alike[-1], where)

    def _choice(self, node: Any, choices: tuple[Any, ...], where: str) -> Any:
        by_text = {as_string(choice) or "": choice for choice in choices}
        if (text := as_string(node)) in by_text:
            return by_text[text]
        return self._expected(f"one of {', '.join(by_text)}", node, where)

    def _items(self, node: Any, annotation: Any, where: str) -> list[Any]:
        if not isinstance(node, list | tuple):
            node = [] if is_null(node) else [node]
        values = (self.decode(item, annotation, where) for item in node)
        return [value for value in values if value is not INVALID]

    def _struct(self, node: Mapping[str, Any], struct: type[msgspec.Struct], where: str) -> Any:
        fields = fields_of(struct)
        values = {}
        for key, item in node.items():
            field = fields.get(key)
            if field is None:
                if not str(key).startswith("x-"):  # Room for anchors, as in Compose files.
                    self.report(key, f"unknown key '{key}'{suggest(str(key), fields)}", where)
            elif is_null(item) and not field.required and not _takes_null(field.type):
                continue  # A key whose lines were all commented out.
            elif (value := self.decode(item, field.type, _join(where, key))) is not INVALID:
                values[field.encode_name if self.partial else field.name] = value
        if self.partial:
            return values
        missing = [key for key, field in fields.items() if field.required and field.name not in values]
        for key in missing:
            if key not in node:
                self.report(node, f"the key '{key}' is required", where)
        try:
            return INVALID if missing else struct(**values)
        except ValueError as error:  # From its `__post_init__`.
            return self.report(node, str(error), where)


def _join(where: str, key: str) -> str:
    return f"{where}.{key}" if where else str(key)


def _takes_null(annotation: Any) -> bool:
    origin, arguments = shape_of(annotation)
    return _takes_null(arguments[0]) if origin is Annotated else origin is Union and NoneType in arguments


def _form(node: object) -> type:
    return dict if isinstance(node, Mapping) else list if isinstance(node, list | tuple) else str


def _written_as(annotation: Any) -> type:
    origin, arguments = shape_of(annotation)
    if origin is Annotated:
        return _written_as(arguments[0])
    if origin in (list, tuple):
        return list
    return dict if origin is dict or hasattr(origin, "__struct_fields__") else str
