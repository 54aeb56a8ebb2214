"""`params`: their declarations, and the values that a run gives them."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jobcube.documents import Decoder, Text, is_null, leaves, line_of, parse, to_data
from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.pipelines.model import Pipeline
from jobcube.pipelines.values import as_written
from jobcube.templates import Schema
from jobcube.templates.validation import KEYWORDS
from jobcube.templates.values import as_schema, typed

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_SCHEMA_SIGNS = {"type", "default", "enum", "description", "anyOf", "oneOf"}
_INFERRED = "x-type-from-default"
_PADDED = re.compile(r"0[0-9]+|[0-9]+\.[0-9]+0")  # 010 and 3.10 may well be names.


def declare_params(nodes: Mapping[str, Any], decoder: Decoder) -> dict[str, Schema]:
    params: dict[str, Schema] = {}
    for name, node in nodes.items():
        try:
            if not re.fullmatch(r"[^\s=]+", name):
                raise ValueError("a param's name cannot hold spaces or '='")
            if any("{{" in leaf for leaf in leaves(node)):
                message = f"params.{name}: a default is plain text, so its expression is not evaluated"
                decoder.warn(message, line_of(node))
            params[name] = _declaration(node, decoder, f"params.{name}")
        except ValueError as error:
            decoder.report(node, str(error), f"params.{name}")
            params[name] = {}
    return params


def _declaration(node: Any, decoder: Decoder, where: str) -> Schema:
    if is_null(node):
        return {"type": "string"}
    if isinstance(node, Mapping) and not _SCHEMA_SIGNS.isdisjoint(node):
        for key in node:
            if key not in KEYWORDS and not key.startswith("x-"):
                hint = suggest(key, KEYWORDS) or "; to give a mapping as the value, put it under `default`"
                decoder.report(key, f"unknown key '{key}'{hint}", where)
        schema = as_schema(node)
        if schema.get("default", "") is None and node["default"] == "":  # `default:` and then nothing.
            del schema["default"]
        if schema.get("default") is not None and not {"type", "enum", "anyOf", "oneOf"} & schema.keys():
            schema = as_schema({"type": _type_of(schema["default"]), **node})
        return schema
    schema = {"type": _type_of(to_data(node)), _INFERRED: True}
    return schema | {"default": _value(node, schema)}


def _type_of(value: Any) -> str:
    return _TYPE_NAMES[type(value)]


def _value(given: Any, schema: Schema) -> Any:
    """Where nobody asked for a number, a value with a padded one is stored as text, for `param_value`."""
    if given is None and schema.get("default", "") is None:
        return None
    if not _may_hold_numbers(schema):
        return typed(given, schema)
    if type(given) is str and _PADDED.search(given):
        with suppress(InvalidInput):  # `typed` says what is wrong with it.
            given = parse(given.encode(errors="surrogateescape"))
    value = typed(given, schema)
    return _spelt(given) if any(map(_is_padded, leaves(given))) else value


def _may_hold_numbers(schema: Schema) -> bool:
    return _INFERRED in schema and schema["type"] not in ("string", "boolean")


def _is_padded(node: Any) -> bool:
    return isinstance(node, Text) and not node.quoted and bool(_PADDED.fullmatch(node))


def _spelt(node: Any) -> str:
    """JSON, but with each number as it was written."""
    if isinstance(node, Mapping):
        pairs = (f"{json.dumps(key, ensure_ascii=False)}: {_spelt(child)}" for key, child in node.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(node, list):
        return f"[{', '.join(map(_spelt, node))}]"
    value = to_data(node)
    return str(node) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)


def param_value(schema: Schema, bound: Any) -> Any:
    """What an expression sees."""
    return _read_back(bound) if isinstance(bound, str) and _may_hold_numbers(schema) else bound


@lru_cache(maxsize=256)  # Every instance of a fan-out asks, and must get the very same list.
def _read_back(text: str) -> Any:
    return as_written(parse(text.encode()))


def bind_params(pipeline: Pipeline, given: Mapping[str, Any]) -> dict[str, Any]:
    """Typed and checked, with defaults."""
    params, problems = usable_params(pipeline, given)
    problems += missing_params(pipeline, given)
    if problems:
        raise InvalidInput(*problems)
    return params


def usable_params(pipeline: Pipeline, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[Problem]]:
    """The params that have a sound value, and the mistakes in what was given."""
    problems = [
        Problem(f"unknown param '{name}'{suggest(str(name), pipeline.params)}", pipeline.file)
        for name in given
        if name not in pipeline.params
    ]
    params = {}
    for name, schema in pipeline.params.items():
        if name in given:
            try:
                params[name] = _value(given[name], schema)
            except ValueError as error:
                line = pipeline.param_lines.get(name)
                problems.append(Problem(f"param '{name}': {error}", pipeline.file, line))
        elif "default" in schema:
            params[name] = schema["default"]
    return params, problems


def missing_params(pipeline: Pipeline, given: Mapping[str, Any]) -> list[Problem]:
    return [
        Problem(
            f"param '{name}' has no default; give it a value with -p {name}=VALUE",
            pipeline.file,
            pipeline.param_lines.get(name),
        )
        for name, schema in pipeline.params.items()
        if name not in given and "default" not in schema
    ]
