"""Give a written value the type that its schema asks for. Arguments, params and outputs all come here."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from jobcube.documents import Parse, scalars
from jobcube.documents.nodes import Text
from jobcube.documents.reader import MAX_DEPTH
from jobcube.errors import suggest
from jobcube.templates import validation
from jobcube.templates.bounds import bounded
from jobcube.templates.validation import TYPES, Schema, Unknown

_SHORT_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_SHORT_NAMES |= {"list": "array", "dict": "object"}
# In the order tried when several types are allowed and none is the value's own.
_CONVERTERS: dict[str, Callable[[object], Any]] = {
    "integer": scalars.as_integer,
    "number": scalars.as_number,
    "boolean": scalars.as_boolean,
    "string": scalars.as_string,
}


def typed(node: Any, schema: Schema, unknown: Unknown | None = None, root: Schema | None = None) -> Any:
    """The plain, checked value of a node, a text or a Python value. `root` is where a `$ref` points."""
    return bounded(schema, _typed, node, schema, unknown, root or schema)


def _typed(node: Any, schema: Schema, unknown: Unknown | None, root: Schema) -> Any:
    value = coerce(node, schema, root, unknown)
    if found := validation.mistakes(value, schema, root, unknown):
        raise ValueError("; ".join(map(spell, found[:5])))
    return value


def spell(mistake: validation.Mistake) -> str:
    path, message = mistake
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
    return f"{place}: {message}" if place else message


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_schema(node: Any) -> Schema:
    """From a type's name or a JSON Schema."""
    if isinstance(node, str):
        name = _SHORT_NAMES.get(node, str(node))
        if name not in TYPES:
            raise ValueError(f"unknown type '{node}'{suggest(node, TYPES)}")
        return {"type": name}
    if not isinstance(node, Mapping):
        raise ValueError(f"expected a type's name or a JSON Schema, not {scalars.describe(node)}")
    schema: Schema = scalars.to_data(node)
    if isinstance(node.get("type"), str):
        schema |= as_schema(node["type"])
    elif isinstance(node.get("type"), list):
        schema["type"] = [_SHORT_NAMES.get(str(name), str(name)) for name in node["type"]]
    for key in ("title", "description", "pattern"):
        if isinstance(node.get(key), str):
            schema[key] = str(node[key])
    if found := validation.schema_mistakes(schema):
        raise ValueError("; ".join(map(spell, found)))
    if "enum" in schema and "type" in schema:
        schema["enum"] = [bounded(schema, coerce, choice, schema, schema) for choice in node["enum"]]
    if schema.get("default") is not None:
        try:
            schema["default"] = typed(node["default"], schema)
        except ValueError as error:
            raise ValueError(f"default: {error}") from None
    return schema


Output = Annotated[Schema, Parse(as_schema, {"type": ["string", "object"]})]


def resolve(schema: Any, root: Schema) -> Schema:
    """The schema, with the keywords of what its `$ref` names beside its own."""
    if not isinstance(schema, dict):
        return {} if schema else {"not": {}}
    if "$ref" not in schema:
        return schema
    return resolve(validation.lookup(schema["$ref"], root), root) | schema


def type_names(schema: Schema) -> list[str]:
    """The types that it allows. Empty if it does not say."""
    if "type" in schema:
        return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return [name for name, (types, _) in TYPES.items() if any(type(choice) in types for choice in choices)]


def coerce(node: Any, schema: Any, root: Schema, unknown: Unknown | None = None, depth: int = 0) -> Any:
    """As near to the schema as the value allows. Checking it is left to the caller."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nests deeper than the limit of {MAX_DEPTH}")
    if unknown and isinstance(node, str) and unknown(node):
        return str(node)
    schema = resolve(schema, root)
    for branch in schema.get("allOf", ()):
        schema = resolve(branch, root) | schema
    names = type_names(schema)
    if names == ["string"] and isinstance(node, str) and not scalars.is_null(node):
        return str(node)
    if not names and (branches := schema.get("anyOf") or schema.get("oneOf")):
        readings = [coerce(node, branch, root, unknown, depth + 1) for branch in branches]
        natural = [scalars.to_data(node)] if isinstance(node, Text) else []
        for value in (*natural, *readings):
            if not validation.mistakes(value, schema, root, unknown):
                return value
    if isinstance(node, str) and "string" not in names and ("array" in names or "object" in names):
        node = _from_text(node, schema)
    if isinstance(node, Mapping):
        properties, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        return {
            str(key): coerce(item, properties.get(key, others), root, unknown, depth + 1)
            for key, item in node.items()
        }
    if isinstance(node, list | tuple):
        first, others = schema.get("prefixItems", ()), schema.get("items", {})
        return [
            coerce(item, first[index] if index < len(first) else others, root, unknown, depth + 1)
            for index, item in enumerate(node)
        ]
    value = _scalar(node, names)
    if isinstance(node, Text) and not isinstance(value, str | None) and as_text(value) != node:
        if node in schema.get("enum", ()):
            return str(node)
        if schema.get("x-keep-text"):  # The launcher knows the type that is wanted, and the schema does not.
            return {"value": value, "x-text": str(node)}
    return value


def _from_text(text: str, schema: Schema) -> Any:
    """Lists and mappings arrive as JSON from command lines and outputs."""
    if scalars.is_null(text):
        return None
    if "x-separators" in schema and not text.lstrip().startswith("["):
        to_commas = str.maketrans(dict.fromkeys(schema["x-separators"], ","))
        return [item.strip() for item in text.translate(to_commas).split(",") if item.strip()]
    try:
        return json.loads(text, parse_float=Text, parse_constant=str)
    except ValueError, RecursionError:
        if text.lstrip().startswith(("[", "{")):
            raise ValueError(f"{scalars.describe(text)} is not valid JSON") from None
        return text


def _scalar(node: Any, names: list[str]) -> Any:
    if isinstance(node, float) and scalars.as_number(node) is None:
        raise ValueError(f"{node} is not a finite number")
    if not isinstance(node, str | int | float | None):
        node = str(node)  # A path or a date, from Python.
    natural = scalars.to_data(node)
    if not names or any(type(natural) in TYPES[name][0] for name in names):
        return natural
    if "null" in names and node == "null":
        return None
    for name, convert in _CONVERTERS.items():
        if name in names and (value := convert(node)) is not None:
            return value
    return str(node) if isinstance(node, str) else node
