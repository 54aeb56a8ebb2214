"""A template, as read from its folder."""

from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from jobcube.resources import Resources
from jobcube.templates.validation import Schema, is_plain, lists_properties_only
from jobcube.workload import Program, Volume


class Template(Struct, frozen=True, kw_only=True, dict=True):
    name: str
    program: Program
    description: str = ""
    kind: str = "job"
    image: str | None = None
    env: dict[str, str] = {}  # Without TASK_RESOURCE_*, which became `resources`.
    resources: Resources = Resources()
    service_account: str | None = None
    schema: Schema = {}  # JSON Schema 2020-12. Properties are named without dashes.
    outputs: dict[str, Schema] = {}
    examples: tuple[dict[str, Any], ...] = ()
    # The rest is for templates imported from cube-studio.
    argv: Literal["jobcube", "cube-studio"] = "jobcube"  # The latter also lets undeclared arguments through.
    workdir: str | None = None
    volumes: tuple[Volume, ...] = ()
    unavailable: str | None = None  # Why it validates with a warning but cannot run.

    # What follows is asked for by every step that uses the template.

    @cached_property
    def properties(self) -> dict[str, Schema]:
        return dict(self.schema.get("properties", {}))

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(self.schema.get("required", ()))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        stored = "x-stored-default" if self.argv == "cube-studio" else "default"
        defaults = ((name, part.get(stored, part.get("default"))) for name, part in self.properties.items())
        return {name: default for name, default in defaults if default is not None}

    @cached_property
    def free_text(self) -> frozenset[str]:
        """The arguments that take any text that is not blank, as it is."""
        if self.argv == "cube-studio":
            return frozenset()
        parts = self.properties.items()
        return frozenset(name for name, part in parts if part.get("type") == "string" and is_plain(part))

    @cached_property
    def has_joint_rules(self) -> bool:
        """Whether its schema says something of the arguments together."""
        return not lists_properties_only(self.schema)
