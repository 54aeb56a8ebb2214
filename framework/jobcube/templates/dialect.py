"""cube-studio's `{group: {"--arg": {...}}}` as JSON Schema.

Its specifications are dirty, and it enforces few of them. A rule is kept when it is real: when it parses,
and when the argument's own default does not contradict it.
"""

import html
import re
from collections.abc import Mapping
from typing import Any

from jobcube.documents import Decoder, describe, to_data
from jobcube.documents.scalars import as_boolean, as_number
from jobcube.errors import suggest
from jobcube.templates import validation, values
from jobcube.templates.jinja import translate
from jobcube.templates.validation import Schema

_SCALARS = dict.fromkeys(("str", "text", "file", "date", "datetime"), "string")
_SCALARS |= {"int": "integer", "float": "number", "bool": "boolean"}
_TYPES = {*_SCALARS, "json", "enum", "multiple", "list", "dict"}
_JSON_SCHEMA_KEYS = {"properties", "patternProperties", "$defs", "definitions", "additionalProperties"}
_SPEC_KEYS = {"item_type", "label", "require", "choice", "describe", "editable"}


def is_dialect(document: Mapping[str, Any]) -> bool:
    """Groups have any name, so only what is in them tells one called `properties` from the keyword."""
    if not document or not all(isinstance(group, Mapping) for group in document.values()):
        return False
    specs = [spec for group in document.values() for spec in group.values() if isinstance(spec, Mapping)]
    return _JSON_SCHEMA_KEYS.isdisjoint(document) or any(not _SPEC_KEYS.isdisjoint(spec) for spec in specs)


def convert(document: Mapping[str, Any], decoder: Decoder) -> Schema:
    properties: dict[str, Schema] = {}
    required = []
    flags = {flag for specs in document.values() for flag in specs}
    for group, specs in document.items():
        for flag, spec in specs.items():
            name = flag.lstrip("-")
            if not name or (name != flag and name in flags) or (name in properties and flag != f"--{name}"):
                name = str(flag)  # `--images` beside `images`.
            if not isinstance(spec, Mapping):
                decoder.report(flag, f"expected a mapping with a type, not {describe(spec)}", flag)
                continue
            properties[name] = _property(flag, spec, decoder) | {"x-flag": str(flag), "x-group": str(group)}
            if as_boolean(spec.get("require")) is not False and name not in required:
                required.append(name)
                if properties[name].get("type") == "array":
                    properties[name]["minItems"] = 1
    return {"type": "object", "properties": properties, "required": required}


def _property(flag: str, written: Mapping[str, Any], decoder: Decoder) -> Schema:
    spec = {key: value for key, value in to_data(written).items() if value is not None and value != ""}
    kind = str(spec.get("type", "str")).strip().lower()
    if kind not in _TYPES:
        decoder.report(written["type"], f"unknown type '{kind}'{suggest(kind, _TYPES)}", flag)
        return {}
    schema = _shape(flag, kind, spec, decoder)
    if "label" in spec:
        schema["title"] = plain_text(spec["label"])
    if about := spec.get("describe") or spec.get("label"):
        schema["description"] = plain_text(about)
    if "placeholder" in spec:
        schema["x-placeholder"] = str(spec["placeholder"])
    default = spec.get("default")
    if isinstance(default, str) and "{{" in default:
        schema |= {"default": translate(default).text, "x-expression": True}
        default = None
    elif default not in (None, [], {}):
        try:
            schema["default"] = default = values.typed(default, schema)
            if type(default) is not type(spec["default"]):
                schema["x-stored-default"] = spec["default"]  # What an imported template's argv is made of.
        except ValueError as error:
            decoder.report(written["default"], f"the default breaks its type: {error}", flag)
            return schema
    target = schema.get("items", schema)
    defaults = [] if default in (None, {}) else default if isinstance(default, list) else [default]
    if target.get("type") in _SCALARS.values():
        _add_choices(target, kind, spec, defaults)
        for rule in (_range(spec, target, defaults), _pattern(spec, target)):
            if rule and not any(validation.mistakes(value, rule, rule) for value in defaults):
                target |= rule
    return schema


def _shape(flag: str, kind: str, spec: Mapping[str, Any], decoder: Decoder) -> Schema:
    item_kind = str(spec.get("item_type"))
    item: Schema = {"type": _SCALARS.get(item_kind, "string")}
    if "dict" in (kind, item_kind):
        parts = spec["sub_args"] if isinstance(spec.get("sub_args"), Mapping) else {}
        keys = {
            key: _property(flag, part, decoder) for key, part in parts.items() if isinstance(part, Mapping)
        }
        item = {"type": "object", "properties": keys}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]} | ({"x-multiline": True} if kind == "text" else {})
    if kind == "json":
        return {"x-json": True}
    if kind in ("enum", "dict"):
        return item
    return {"type": "array", "items": item, "x-separators": ",; \t\n" if kind == "multiple" else ","}


def _add_choices(schema: Schema, kind: str, spec: Mapping[str, Any], defaults: list[Any]) -> None:
    if not isinstance(spec.get("choice"), list | dict) or not spec["choice"]:
        return
    choices = [values.coerce(choice, schema, schema) for choice in spec["choice"]]
    # On text, a choice only fills a drop-down, and upstream's own pipelines go outside it.
    free_text = schema["type"] == "string" and kind not in ("enum", "multiple")
    schema["examples" if free_text else "enum"] = choices + [
        value for value in defaults if value not in choices
    ]


def _range(spec: Mapping[str, Any], schema: Schema, defaults: list[Any]) -> Schema:
    written = spec.get("range", "")
    ends = written if isinstance(written, list) else re.split("[,，]", str(written))
    if len(ends) != 2 or schema["type"] == "boolean":
        return {}
    low, high = map(as_number, ends)
    # The upper end is excluded, unless the default shows that its author meant otherwise.
    upper = "maximum" if high in map(as_number, defaults) else "exclusiveMaximum"
    bounds = {keyword: end for keyword, end in (("minimum", low), (upper, high)) if end is not None}
    return {"x-range": bounds} if bounds and schema["type"] == "string" else bounds


def _pattern(spec: Mapping[str, Any], schema: Schema) -> Schema:
    if "regex" not in spec or schema["type"] != "string":
        return {}
    try:
        return {"pattern": re.compile(str(spec["regex"])).pattern}
    except re.error:  # Written for a browser.
        return {}


def plain_text(markup: object) -> str:
    text = re.sub(r"(?i)<br\s*/?>", " ", str(markup))
    return " ".join(
        html.unescape(re.sub(r"</?(?:a|b|i|u|p|font|span|div|strong|code)\b[^<>]*>", "", text)).split()
    )
