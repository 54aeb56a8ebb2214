"""A template, as read from its folder."""

from typing import Any, Literal

from msgspec import Struct

from jobcube.resources import Resources
from jobcube.workload import Program, Volume

Schema = dict[str, Any]


class Template(Struct, frozen=True, kw_only=True):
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
