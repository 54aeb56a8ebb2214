"""Nodes to typed values. Unlike `msgspec.convert`, it knows lines and goes on after a mistake."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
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


def about(description: str, ge: int | None = None) -> msgspec.Meta:
    """In `Annotated[T, about(...)]`: what editors say of a field."""
    return msgspec.Meta(description=description, ge=ge)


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
    return Shape(get_origin(annotation) or annotation, get_args(annotation))


@cache
def fields_of(struct: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def parser_among(notes: tuple[Any, ...]) -> Parse | None:
    return next((note for note in notes if isinstance(note, Parse)), None)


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
        return _reader(annotation)(self, node, where)

    def expected(self, wanted: str, node: object, where: str) -> Any:
        return self.report(node, f"expected {wanted}, not {describe(node)}", where)


Reader = Callable[[Decoder, Any, str], Any]  # Also gets the node, and where it stands.


@cache
def _reader(annotation: Any) -> Reader:
    """An annotation is taken apart once, however many values are then read with it."""
    origin, arguments = shape_of(annotation)
    if origin in _SCALARS:
        return _scalar(*_SCALARS[origin])
    if origin is Any:
        return lambda decoder, node, where: to_data(node)
    if origin is Annotated:
        return _annotated(arguments[0], arguments[1:])
    if origin is Union:
        return _union(arguments)
    if origin is Literal:
        by_text = {as_string(choice): choice for choice in arguments}
        return _scalar(lambda node: by_text.get(as_string(node)), f"one of {', '.join(map(str, by_text))}")
    if origin in (list, tuple):
        return _items(origin, _reader(arguments[0]))
    return _mapping(_entries(_reader(arguments[1])) if origin is dict else _struct(origin))


def _scalar(convert: Callable[[object], Any], wanted: str) -> Reader:
    def read(decoder: Decoder, node: Any, where: str) -> Any:
        value = convert(node)
        return decoder.expected(wanted, node, where) if value is None else value

    return read


def _annotated(annotation: Any, notes: tuple[Any, ...]) -> Reader:
    nullable = _takes_null(annotation)
    parser = parser_among(notes)
    read_bare: Reader = (lambda _, node, __: parser.function(node)) if parser else _reader(annotation)
    patterns = [note.pattern for note in notes if getattr(note, "pattern", None)]
    bounds = [
        (holds, bound, words)
        for name, (holds, words) in _BOUNDS.items()
        for note in notes
        if (bound := getattr(note, name, None)) is not None
    ]

    def read(decoder: Decoder, node: Any, where: str) -> Any:
        if nullable and is_null(node):
            return None
        try:
            value = read_bare(decoder, node, where)
        except ValueError as error:
            return decoder.report(node, str(error), where)
        for pattern in patterns:
            # The value is not repeated: it may hold a password.
            if isinstance(value, str) and not re.search(pattern, value):
                return decoder.report(node, f"does not match the pattern {pattern}", where)
        for holds, bound, words in bounds:
            if isinstance(value, int | float) and not holds(value, bound):
                return decoder.report(node, f"must be {words} {bound}, not {node}", where)
        return value

    return read


def _union(options: tuple[Any, ...]) -> Reader:
    forms = [(_written_as(option), _reader(option)) for option in options if option is not NoneType]

    def read(decoder: Decoder, node: Any, where: str) -> Any:
        if NoneType in options and is_null(node):
            return None
        alike = [reader for form, reader in forms if form is _form(node)] or [reader for _, reader in forms]
        for reader in alike[:-1]:
            trial = Decoder(decoder.file, partial=decoder.partial)
            value = reader(trial, node, "")
            if not trial.problems:
                return value
        return alike[-1](decoder, node, where)

    return read


def _items(collect: Callable[[list[Any]], Any], read_item: Reader) -> Reader:
    def read(decoder: Decoder, node: Any, where: str) -> Any:
        if not isinstance(node, list | tuple):
            node = [] if is_null(node) else [node]
        return collect([value for item in node if (value := read_item(decoder, item, where)) is not INVALID])

    return read


def _mapping(read_keys: Reader) -> Reader:
    def read(decoder: Decoder, node: Any, where: str) -> Any:
        if isinstance(node, dict):
            return read_keys(decoder, node, where)
        if is_null(node):
            return read_keys(decoder, {}, where)
        return decoder.expected("a mapping of keys to values", node, where)

    return read


def _entries(read_value: Reader) -> Reader:
    return lambda decoder, node, where: {
        str(key): value
        for key, item in node.items()
        if (value := read_value(decoder, item, _join(where, key))) is not INVALID
    }


def _struct(struct: type[msgspec.Struct]) -> Reader:
    fields = fields_of(struct)

    @cache  # Most keys are never written.
    def field_reader(key: str) -> Reader:
        return _reader(fields[key].type)

    def read(decoder: Decoder, node: Any, where: str) -> Any:
        values = {}
        for key, item in node.items():
            field = fields.get(key)
            if field is None:
                if not str(key).startswith("x-"):  # Room for anchors, as in Compose files.
                    decoder.report(key, f"unknown key '{key}'{suggest(str(key), fields)}", where)
            elif is_null(item) and not field.required and not _takes_null(field.type):
                continue  # A key whose lines were all commented out.
            elif (value := field_reader(field.encode_name)(decoder, item, _join(where, key))) is not INVALID:
                values[field.encode_name if decoder.partial else field.name] = value
        if decoder.partial:
            return values
        missing = [key for key, field in fields.items() if field.required and field.name not in values]
        for key in missing:
            if key not in node:
                decoder.report(node, f"the key '{key}' is required", where)
        try:
            return INVALID if missing else struct(**values)
        except ValueError as error:  # From its `__post_init__`.
            return decoder.report(node, str(error), where)

    return read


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
