"""Read schema.json, in either dialect, as one JSON Schema whose properties have no dashes."""

from pathlib import Path
from typing import Any

from jobcube.documents import Decoder, Map, describe, read, to_data
from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.templates import dialect, validation, values
from jobcube.templates.validation import Schema


def read_parameters(file: Path) -> Schema:
    decoder = Decoder(str(file))
    document = read(file, decoder.problems) if file.exists() else Map()
    if not isinstance(document, Map):
        raise InvalidInput(
            Problem(f"expected a JSON object, not {describe(document)}", str(file), document.line)
        )
    if dialect.is_dialect(document):
        schema = dialect.convert(document, decoder)
    else:
        schema = _from_json_schema(document, decoder)
    decoder.finish()
    return schema


def _from_json_schema(document: Map, decoder: Decoder) -> Schema:
    schema: Schema = to_data(document)
    for path, message in validation.schema_mistakes(schema):
        decoder.report(_node_at(document, path), message, ".".join(map(str, path)))
    if schema.setdefault("type", "object") != "object":
        decoder.report(document["type"], f"the top type must be 'object', not {describe(schema['type'])}")
    decoder.finish()
    _gather_properties(schema, schema)
    written = schema["properties"]
    schema["properties"] = {name.lstrip("-"): values.resolve(part, schema) for name, part in written.items()}
    schema["required"] = list(dict.fromkeys(name.lstrip("-") for name in schema["required"]))
    for name in schema["required"]:
        if name not in schema["properties"]:
            message = f"'{name}' is not among the properties{suggest(name, schema['properties'])}"
            decoder.report(document.get("required"), message, "required")
    for name, part in written.items():
        key = name.lstrip("-")
        if not isinstance(schema["properties"][key].get("x-aliases", []), list):
            decoder.report(_node_at(document, ("properties", name)), "expected a list", f"{key}.x-aliases")
        if schema["properties"][key].get("default") is None:
            continue
        try:
            default = values.typed(schema["properties"][key]["default"], part, root=schema)
            schema["properties"][key]["default"] = default
        except ValueError as error:
            node = _node_at(document, ("properties", name, "default"))
            decoder.report(node, f"the default of '{key}' breaks its schema: {error}")
    return schema


def _gather_properties(part: Schema, schema: Schema) -> None:
    """Arguments that the top level takes from a `$ref` or `allOf` are listed with its own."""
    part = values.resolve(part, schema)
    schema["properties"] = part.get("properties", {}) | schema.get("properties", {})
    schema["required"] = [*schema.get("required", []), *part.get("required", [])]
    for branch in part.get("allOf", ()):
        _gather_properties(branch, schema)


def _node_at(node: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        try:
            node = node[key]
        except LookupError, TypeError:
            break
    return node
