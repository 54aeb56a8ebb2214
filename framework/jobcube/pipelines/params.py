"""`params`: their declarations, and the values that a run gives them."""

import re
from collections.abc import Mapping
from typing import Any

from jobcube.documents import Decoder, is_null, line_of, to_data
from jobcube.documents.scalars import as_number
from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.pipelines.interpolation import leaves
from jobcube.pipelines.model import Pipeline
from jobcube.pipelines.values import as_written
from jobcube.templates.model import Schema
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
                decoder.problems.append(Problem(message, decoder.file, line_of(node), warning=True))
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
    for leaf in leaves(node) if not isinstance(node, str) else ():
        if _PADDED.fullmatch(leaf) and not leaf.quoted and not leaf.startswith("0."):
            message = f"{where}: {leaf} is read as the number {to_data(leaf)}; quote it to keep its text"
            decoder.problems.append(Problem(message, decoder.file, leaf.line, warning=True))
    schema = {"type": _type_of(to_data(node)), _INFERRED: True}
    return schema | {"default": _value(node, schema)}


def _type_of(value: Any) -> str:
    return _TYPE_NAMES[type(value)]


def _value(given: Any, schema: Schema) -> Any:
    """Where nobody asked for a number, a padded one keeps its text. `param_value` reads it back."""
    if given is None and schema.get("default", "") is None:
        return None
    value = typed(given, schema)
    keeps_text = _INFERRED in schema and isinstance(given, str) and _PADDED.fullmatch(given)
    return str(given) if keeps_text else value


def param_value(schema: Schema, bound: Any) -> Any:
    """What an expression sees."""
    if isinstance(bound, str) and _INFERRED in schema and schema["type"] in ("integer", "number"):
        return as_written(as_number(bound), bound)
    return bound


def bind_params(pipeline: Pipeline, given: Mapping[str, Any], *, partial: bool = False) -> dict[str, Any]:
    """Typed and checked, with defaults. With `partial`, a param that has no value is left out."""
    problems = [
        Problem(f"unknown param '{name}'{suggest(str(name), pipeline.params)}", pipeline.file)
        for name in given
        if name not in pipeline.params
    ]
    params = {}
    for name, schema in pipeline.params.items():
        line = pipeline.param_lines.get(name)
        if name in given:
            try:
                params[name] = _value(given[name], schema)
            except ValueError as error:
                problems.append(Problem(f"param '{name}': {error}", pipeline.file, line))
        elif "default" in schema:
            params[name] = schema["default"]
        elif not partial:
            problems.append(no_value(pipeline, name))
    if problems:
        raise InvalidInput(*problems)
    return params


def no_value(pipeline: Pipeline, name: str) -> Problem:
    message = f"param '{name}' has no default; give it a value with -p {name}=VALUE"
    return Problem(message, pipeline.file, pipeline.param_lines.get(name))
