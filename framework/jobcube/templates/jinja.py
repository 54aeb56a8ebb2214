"""cube-studio's Jinja, rewritten as our expressions. Upstream runs it unsandboxed; here none of it runs."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_VARIABLES = {
    "creator": "run.user",
    "runner": "run.user",
    "execution_date": "run.scheduled_at | strftime('%Y-%m-%d %H:%M:%S')",
}
_EXPRESSION = re.compile(r"\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}|\{\{", re.DOTALL)
_NOW = re.compile(
    r"datetime\.(?:datetime\.(?:now|today)|date\.today)\(\)\.strftime\(('[^'\\]*'|\"[^\"\\]*\")\)"
)


class Translation(NamedTuple):
    text: str
    notes: list[str]  # What does not carry over exactly.


def translate(text: str, constants: Mapping[str, str] | None = None) -> Translation:
    """`constants` are all the variables of its pipeline, as text that is already translated."""
    notes = []

    def rewrite(match: re.Match[str]) -> str:
        source = (match[1] or "").strip()
        if constants and source in constants:
            return constants[source]
        if source in _VARIABLES:
            return f"{{{{ {_VARIABLES[source]} }}}}"
        if now := _NOW.fullmatch(source):
            return f"{{{{ run.scheduled_at | strftime({now[1]}) }}}}"
        if re.fullmatch(r"uuid\.uuid[14]\(\)(\.hex)?", source):
            notes.append(f"the expression {match[0]} became the run's id")
            return "{{ run.id }}"
        if constants and source.isidentifier() and source not in ("pipeline_id", "cluster_name"):
            notes.append(f"{match[0]} names no variable, and is left empty, as upstream")
            return ""
        notes.append(f"the expression {match[0]} has no equivalent, and stays as text")
        return str(as_literal(match[0]))

    translated = _EXPRESSION.sub(rewrite, text)
    if "{%" in text:
        notes.append("{% %} statements are not evaluated, and stay as text")
    return Translation(translated, notes)


def as_literal(value: Any) -> Any:
    """Written so that a pipeline reads it back as it is, with no expression in it."""
    if isinstance(value, dict):
        return {key: as_literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_literal(item) for item in value]
    return value.replace("{{", "{{ '{{' }}") if isinstance(value, str) else value
