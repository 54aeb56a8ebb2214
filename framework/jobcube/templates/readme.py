"""A template's arguments, for people: in help, in `template show` and as the table in its README."""

import re
from typing import NamedTuple

from jobcube.templates import arguments, values
from jobcube.templates.model import Template
from jobcube.templates.validation import BOUNDS, Schema

START, END = "<!-- arguments -->", "<!-- /arguments -->"
_TABLE = re.compile(f"{START}.*?{END}", re.DOTALL)


class Argument(NamedTuple):
    name: str
    flag: str
    type: str
    default: str | None
    required: bool  # The user must give it.
    about: str  # Its description, choices and range.
    aliases: list[str]


def describe_arguments(template: Template) -> list[Argument]:
    described = []
    for name, part in template.properties.items():
        word = arguments.flag(template, name)
        default = None if part.get("default") is None else values.as_text(part["default"])
        required = name in template.required and not default
        flag = word if word.startswith("-") else f"--{word}"
        aliases = [f"--{alias}" for alias in part.get("x-aliases", ())]
        described.append(Argument(name, flag, type_label(part), default, required, _about(part), aliases))
    return described


def type_label(schema: Schema) -> str:
    parts = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    names = (name for part in parts if isinstance(part, dict) for name in values.type_names(part))
    return " or ".join(name for name in dict.fromkeys(names) if name != "null") or "any"


def _about(part: Schema) -> str:
    sentences = [" ".join((part.get("description") or part.get("title") or "").split())]
    for keyword, opening in (("enum", "One of"), ("examples", "For example")):
        if keyword in part:
            sentences.append(f"{opening} {', '.join(map(values.as_text, part[keyword]))}")
    bounds = part.get("x-range", part)
    limits = (f"{words} {bounds[keyword]}" for keyword, words in BOUNDS.items() if keyword in bounds)
    sentences.append(", ".join(limits).capitalize())
    return " ".join(text if text.endswith((".", "。")) else f"{text}." for text in sentences if text)


def markdown_table(template: Template) -> str:
    rows = [("Argument", "Type", "Default", "Description"), ("---",) * 4]
    for argument in describe_arguments(template):
        default = "required" if argument.required else f"`{argument.default}`" if argument.default else ""
        rows.append((f"`{argument.flag}`", argument.type, default, argument.about.replace("<", "&lt;")))
    lines = (
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows
    )
    return "\n".join((START, *(lines if len(rows) > 2 else ["It declares no arguments."]), END))


def with_current_table(readme: str, template: Template) -> str:
    """Text without the two markers is left alone."""
    return _TABLE.sub(lambda _: markdown_table(template), readme)
