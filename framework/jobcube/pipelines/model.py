"""A checked pipeline, and what its expressions can see."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from jobcube.errors import Problem
from jobcube.pipelines.schedule import Schedule
from jobcube.templates import Schema, Template


class Step(Struct, frozen=True, kw_only=True):
    name: str
    line: int | None = None
    template: Template
    needs: tuple[str, ...] = ()  # Named in `needs` or in an expression.
    final: bool = False  # It stands under `finally`.
    always: bool = False
    allow_failure: bool = False
    fans_out: bool = False
    parallelism: int | None = None  # Among its own instances.
    outputs: dict[str, Schema] = {}  # The template's, then the step's.
    secret_names: tuple[str, ...] = ()  # The variables under `secrets`.
    body: Any = None  # The keys that `evaluate` turns into a Task.


class Pipeline(Struct, frozen=True, kw_only=True):
    name: str
    file: str | None  # As the user named it, for messages. None for a dict.
    base: Path  # Absolute. What `files` are relative to.
    source: bytes  # Loads again as this same pipeline.
    params: dict[str, Schema] = {}
    param_lines: dict[str, int | None] = {}
    files: tuple[str, ...] = ()  # Files and folders inside `base`, with globs expanded.
    parallelism: int | None = None
    private_workspaces: bool = False  # `workspace: none`.
    steps: dict[str, Step] = {}  # In the order written, `finally` last.
    schedule: Schedule | None = None
    warnings: tuple[Problem, ...] = ()


class StepResult(Struct, frozen=True, kw_only=True):
    """One instance that succeeded."""

    index: int | None  # None unless the step fans out.
    item: Any = None
    outputs: dict[str, Any] = {}  # As `read_outputs` returned them.
    dir: str


class StepView(Struct, frozen=True, kw_only=True):
    """A finished step, as `steps.NAME` shows it."""

    state: str
    reason: str | None = None
    dir: str
    results: tuple[StepResult, ...] = ()  # In order.


class Scope(Struct, frozen=True, kw_only=True):
    params: Mapping[str, Any]
    run: Mapping[str, Any]  # id, user, workspace, scheduled_at; for `finally` also state and failures.
    steps: Mapping[str, StepView] = {}  # At least the step's `needs`.
    item: Any = None
    index: int | None = None
