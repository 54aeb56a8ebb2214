"""JSON Schemas for editors, from the same annotations that the decoder reads."""

from types import NoneType
from typing import Annotated, Any, Literal, Union

from jobcube.documents.decoder import fields_of, parser_among, shape_of

# An editor sees `3.10` as a number where the decoder takes its text.
_TYPES: dict[Any, Any] = {
    str: ["string", "number", "boolean"],
    int: "integer",
    float: "number",
    bool: "boolean",
    NoneType: "null",
}
_KEYWORDS = {
    "description": "description",
    "pattern": "pattern",
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
}


def json_schema(annotation: Any) -> dict[str, Any]:
    """What may be written for a value of this type."""
    origin, arguments = shape_of(annotation)
    if origin is Any:
        return {}
    if origin in _TYPES:
        return {"type": _TYPES[origin]}
    if origin is Annotated:
        return _annotated(arguments[0], arguments[1:])
    if origin is Union:
        return {"anyOf": [json_schema(option) for option in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (list, tuple):
        item = json_schema(arguments[0])
        return {"anyOf": [{"type": "array", "items": item}, item]}
    if origin is dict:
        return {"type": "object", "additionalProperties": json_schema(arguments[1])}
    fields = fields_of(origin)
    required = [key for key, field in fields.items() if field.required]
    return {
        "type": "object",
        "properties": {key: json_schema(field.type) for key, field in fields.items()},
        **({"required": required} if required else {}),
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
    }


def _annotated(annotation: Any, notes: tuple[Any, ...]) -> dict[str, Any]:
    parser = parser_among(notes)
    schema = dict(parser.schema) if parser else json_schema(annotation)
    for note in notes:
        for name, keyword in _KEYWORDS.items():
            if (value := getattr(note, name, None)) is not None:
                schema[keyword] = value
    return schema
