"""Check plain values against JSON Schemas, in plain words, and without ever fetching a `$ref`.

Importing jsonschema takes longer than a whole small run, so a schema that only names a type does without.
"""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from jobcube.documents import leaves
from jobcube.documents.scalars import as_number, describe
from jobcube.errors import suggest
from jobcube.templates.bounds import TooCostly, bounded

Schema = dict[str, Any]
Unknown = Callable[[str], bool]  # Whether a text stands for a value that is not known yet.
Mistake = tuple[tuple[str | int, ...], str]  # Where in the value, and what.

TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), "a list"),
    "object": ((dict,), "a mapping"),
    "null": ((type(None),), "null"),
}
KEYWORDS = frozenset(
    """$anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema additionalProperties allOf
    anyOf const contains contentEncoding contentMediaType contentSchema default definitions
    dependentRequired dependentSchemas deprecated description else enum examples exclusiveMaximum
    exclusiveMinimum format if items maxContains maxItems maxLength maxProperties maximum
    minContains minItems minLength minProperties minimum multipleOf not oneOf pattern
    patternProperties prefixItems properties propertyNames readOnly required then title type
    unevaluatedItems unevaluatedProperties uniqueItems writeOnly""".split()  # noqa: SIM905
)
_TEXT_NOTES = {"title", "description", "$comment", "$schema", "format"}
BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "more than",
    "maximum": "at most",
    "exclusiveMaximum": "less than",
}
_ON_STRUCTURE = {"type", "required", "additionalProperties", "minItems", "maxItems", "dependentRequired"}
_APPLIED_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def is_plain(schema: Any) -> bool:
    """Whether it is a valid schema that says no more than a type, or that text may not be empty."""
    if not isinstance(schema, dict):
        return False
    for key, value in schema.items():  # Not `all`: this runs for every output and param.
        if not (
            (key in _TEXT_NOTES and isinstance(value, str))
            or (key == "type" and isinstance(value, str) and value in TYPES)
            or (key == "minLength" and value == 1)
            or (key == "examples" and isinstance(value, list))
            or key == "default"
            or (key.startswith("x-") and key != "x-range")
        ):
            return False
    return True


def lists_properties_only(schema: Schema) -> bool:
    """Whether it holds once each property does, the required ones are there, and no others are."""
    rest = dict(schema)
    rest.pop("properties", None)
    rest.pop("required", None)
    if rest.get("additionalProperties") is False:
        del rest["additionalProperties"]
    return is_plain(rest)


def schema_mistakes(schema: Schema) -> list[Mistake]:
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if (
        lists_properties_only(schema)
        and isinstance(properties, dict)
        and all(map(is_plain, properties.values()))
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    ):
        return []
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match

    checker = Validator(Validator.META_SCHEMA, format_checker=_regex_checker())
    errors = (best_match([error]) for error in checker.iter_errors(schema))
    mistakes = {tuple(error.absolute_path): _explain(error) for error in errors}
    return list(mistakes.items()) or list(_reference_mistakes(schema, schema))


def _regex_checker() -> Any:
    from jsonschema import FormatChecker

    return FormatChecker(["regex"])


def lookup(reference: str, root: Schema) -> Any:
    """What a `$ref` names within its own document, or None."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except Unresolvable, ValueError, TypeError:
        return None


def _reference_mistakes(part: Any, root: Schema) -> Iterator[Mistake]:
    from referencing.jsonschema import DRAFT202012

    if not isinstance(part, dict):
        return
    for reference in filter(None, (part.get("$ref"), part.get("$dynamicRef"))):
        if not isinstance(lookup(reference, root), dict | bool):
            yield (), f"$ref '{reference}' names no schema in this file; other files and URLs are never read"
        elif _leads_to(part, lookup(reference, root), root, set()):
            yield (), f"$ref '{reference}' leads back to itself"
    for child in DRAFT202012.subresources_of(part):
        yield from _reference_mistakes(child, root)


def _leads_to(goal: Schema, part: Any, root: Schema, seen: set[int]) -> bool:
    """Without passing into a property or an item, so that validation would never end."""
    if part is goal:
        return True
    if not isinstance(part, dict | list) or id(part) in seen:
        return False
    seen.add(id(part))
    if isinstance(part, dict):
        target = lookup(part["$ref"], root) if isinstance(part.get("$ref"), str) else None
        part = [target, *map(part.get, _APPLIED_IN_PLACE)]
    return any(_leads_to(goal, onward, root, seen) for onward in part)


def mistakes(value: Any, schema: Schema, root: Schema, unknown: Unknown | None = None) -> list[Mistake]:
    if unknown and isinstance(value, str) and unknown(value):
        return []
    if (
        is_plain(schema)
        and (value != "" or "minLength" not in schema)
        and ("type" not in schema or type(value) in TYPES[schema["type"]][0])
    ):
        return []
    try:
        return bounded(schema, _mistakes, value, schema, root, unknown)
    except TooCostly as error:
        return [((), str(error))]


def _mistakes(value: Any, schema: Schema, root: Schema, unknown: Unknown | None) -> list[Mistake]:
    from referencing import Registry

    errors = _validator()(root, registry=Registry()).evolve(schema=schema).iter_errors(value)
    decided = (error for error in errors if not _undecided(error, unknown))
    return list(dict.fromkeys((tuple(error.absolute_path), _explain(error)) for error in decided))


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def text_range(validator: Any, bounds: Schema, value: Any, schema: Schema) -> Iterator[Any]:
        """cube-studio declares numbers as text. This applies numeric keywords to what the text spells."""
        if (number := as_number(value)) is None:
            yield ValidationError(f"expected a number, not {describe(value)}")
        else:
            yield from validator.descend(number, bounds)

    return validators.extend(Draft202012Validator, {"x-range": text_range})  # type: ignore[no-untyped-call]


def _undecided(error: Any, unknown: Unknown | None) -> bool:
    if not unknown or not any(isinstance(leaf, str) and unknown(leaf) for leaf in leaves(error.instance)):
        return False
    conditional = not {"then", "else"}.isdisjoint(error.absolute_schema_path)
    return isinstance(error.instance, str) or conditional or error.validator not in _ON_STRUCTURE


def _explain(error: Any) -> str:
    keyword, rule, given = error.validator, error.validator_value, describe(error.instance)
    if keyword == "type":
        names = [rule] if isinstance(rule, str) else rule
        return f"expected {' or '.join(TYPES[name][1] for name in names)}, not {given}"
    if keyword in BOUNDS:
        return f"must be {BOUNDS[keyword]} {rule}, not {error.instance}"
    if keyword == "enum":
        choices = [choice if isinstance(choice, str) else json.dumps(choice) for choice in rule]
        nearest = suggest(str(error.instance), choices)
        return f"expected one of {', '.join(choices)}, not {given}{nearest if nearest.endswith('?') else ''}"
    if keyword in ("anyOf", "oneOf") and error.context and not any(each.path for each in error.context):
        return ", or else ".join(dict.fromkeys(map(_explain, error.context[:5])))
    if keyword == "pattern":
        return f"{given} does not match the pattern {rule}"
    if keyword in ("minLength", "minItems") and rule == 1:
        return "may not be empty"
    return str(error.message if len(error.message) <= 200 else f"{given} breaks the schema's '{keyword}'")
