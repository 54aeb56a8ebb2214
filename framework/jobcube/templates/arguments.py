"""From the arguments that a step wrote to the ones that its launcher gets."""

import re
from collections.abc import Mapping
from typing import Any

from jobcube.documents import Text, is_null, line_of, to_data
from jobcube.errors import InvalidInput, Problem, suggest
from jobcube.templates import validation, values
from jobcube.templates.model import Template
from jobcube.templates.validation import Schema, Unknown

_LIKE_A_FLAG = re.compile(r"-(?!(\d*\.?\d+)?\Z)")  # To argparse, `-1` is a value and `-1e-05` is not.


def argument_name(template: Template, written: str) -> str:
    """Its key in the schema and in `Task.args`. An imported template's undeclared ones stay as written."""
    declared = template.properties
    if written in declared:
        return str(written)
    name = str(written).lstrip("-")
    if name in declared:
        return name
    undeclared = str(written) if template.argv == "cube-studio" else name
    return next((key for key, part in declared.items() if name in part.get("x-aliases", ())), undeclared)


def flag(template: Template, name: str) -> str:
    """The word that stands before its value in argv."""
    if template.argv == "cube-studio" and name not in template.properties:
        return name
    written: str = template.properties.get(name, {}).get("x-flag", f"--{name}")
    return written if template.argv == "cube-studio" or written.startswith("-") else f"--{name}"


def is_shell_command(template: Template, written: str) -> bool:
    return bool(template.properties.get(argument_name(template, written), {}).get("x-shell"))


def expression_defaults(template: Template) -> dict[str, str]:
    """Defaults that depend on the run, such as cube-studio's `/mnt/{{creator}}`."""
    return {name: part["default"] for name, part in template.properties.items() if part.get("x-expression")}


def bind(template: Template, given: Mapping[str, Any], unknown: Unknown | None = None) -> dict[str, Any]:
    """Typed and checked, with defaults, in the schema's order. Problems carry a line but no file or step."""
    schema, declared = template.schema, template.properties
    problems: list[Problem] = []
    keys: dict[str, str] = {}
    args: dict[str, Any] = {}
    for key, node in given.items():
        name = argument_name(template, key)
        if name in keys:
            problems.append(Problem(f"argument '{name}' is given twice", line=line_of(key)))
        keys[name] = key
        if name not in declared and not takes_undeclared(template):
            message = f"template {template.name} has no argument '{name}'{suggest(name, declared)}"
            problems.append(Problem(message, line=line_of(key)))
            continue
        if (part := declared.get(name)) is None:
            part = values.resolve(schema.get("additionalProperties") or True, schema)
        if _is_left_out(node, part):
            del keys[name]
            continue
        try:
            args[name] = _value(template, name, node, part, unknown)
        except ValueError as error:
            problems.append(
                Problem(f"argument '{str(key).lstrip('-')}': {error}", line=line_of(node) or line_of(key))
            )
    for name in template.required:
        if name not in keys and _is_blank(template.defaults.get(name)):
            problems.append(
                Problem(f"template {template.name} requires the argument '{name}'", line=line_of(given))
            )
    args = template.defaults | args
    if not problems and template.has_joint_rules:
        for mistake in validation.mistakes(args, schema, schema, unknown):
            problems.append(Problem(f"arguments: {values.spell(mistake)}", line=line_of(given)))
    if problems:
        raise InvalidInput(*problems)
    return {name: args[name] for name in declared if name in args} | args


def bind_written(
    template: Template, given: Mapping[str, Any], unknown: Unknown | None = None
) -> dict[str, Any]:
    """As `bind`, less the defaults: what a step would write to get these values."""
    written = {argument_name(template, key) for key in given}
    return {name: value for name, value in bind(template, given, unknown).items() if name in written}


def takes_undeclared(template: Template) -> bool:
    schema = template.schema
    allowed = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    return allowed or template.argv == "cube-studio"


def _is_left_out(node: Any, part: Schema) -> bool:
    """`name:` with no value, or with null, asks for the default."""
    return is_null(node) and "null" not in values.type_names(part)


def _is_blank(node: Any) -> bool:
    return node is None or (isinstance(node, str) and not node.strip())


def _value(template: Template, name: str, node: Any, part: Schema, unknown: Unknown | None) -> Any:
    if isinstance(node, str) and _is_blank(node):
        if name in template.required:
            raise ValueError("is required, and may not be empty")
    elif isinstance(node, str) and name in template.free_text:
        return str(node)
    if template.argv == "cube-studio":
        return _as_stored(node, part, template.schema, unknown)
    return values.typed(node, part, unknown, template.schema)


def _as_stored(node: Any, part: Schema, root: Schema, unknown: Unknown | None) -> Any:
    """Checked by its type, but left as cube-studio would store it, since that decides its argv."""
    if node == "":
        return ""  # How its forms say "not set", whatever the type.
    if part.get("type") == "string" and (node is True or isinstance(node, Mapping | list)):
        return to_data(node)
    value = values.typed(node, part, unknown, root)
    if not isinstance(node, str) or (isinstance(value, list | dict) and part.get("x-separators") != ","):
        return value
    bare = isinstance(node, Text) and not node.quoted
    return value if bare and (isinstance(value, bool) or value == 0) else str(node)


def build_argv(template: Template, args: Mapping[str, Any]) -> tuple[str, ...]:
    imported = template.argv == "cube-studio"
    argv: list[str] = []
    for name, value in args.items():
        word = flag(template, name)
        if value is None or value is False or (imported and (not value or word in ("images", "workdir"))):
            continue
        text = values.as_text(value)
        if value is True:
            argv.append(word)
        elif template.program.launcher == "launcher.py" and not imported and _LIKE_A_FLAG.match(text):
            argv.append(f"{word}={text}")
        else:
            argv += [word, text]
    return tuple(argv)


def image_from(template: Template, given: Mapping[str, Any], args: Mapping[str, Any]) -> str | None:
    """The image that the arguments choose. To an imported template, `--image` is an ordinary argument."""
    if template.argv == "cube-studio":
        image = next((value for name, value in args.items() if flag(template, name) == "images"), None)
    else:
        image = args.get("image")
        if image and all(is_null(given[key]) for key in given if argument_name(template, key) == "image"):
            return None  # It is only the argument's default.
    return image if image and isinstance(image, str) else None
