"""The part of a step that becomes a Task: what is fixed is read once, and the rest for each instance."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobcube.documents import INVALID, Decoder, Map, line_of
from jobcube.errors import InvalidInput, Problem
from jobcube.kinds import kind_named
from jobcube.pipelines.context import has_placeholder
from jobcube.pipelines.expressions import Lookup
from jobcube.pipelines.fan_out import ForEach, Room
from jobcube.pipelines.interpolation import Field, Mistake, render_tree
from jobcube.pipelines.keys import VALUE_VARIABLE, TaskKeys
from jobcube.pipelines.limits import MAX_COMMAND_VALUES_BYTES
from jobcube.pipelines.values import Undeclared, as_text, check_passable, describe, is_placeholder
from jobcube.resources import Resources
from jobcube.templates import arguments
from jobcube.templates.model import Template
from jobcube.units import VARIABLE_NAME
from jobcube.workload import Cache, Task, Volume


class Findings(Decoder):
    """The problems of one step. Before the run, a placeholder is nobody's mistake."""

    def __init__(self, file: str | None, previewing: bool) -> None:
        super().__init__(file, partial=True)
        self.previewing = previewing
        self.line: int | None = None  # For a value that has none of its own.

    def report(self, node: object, message: str, where: str = "") -> Any:
        if not (self.previewing and has_placeholder(node)):
            self._note(f"{where}: {message}" if where else message, line_of(node))
        return INVALID

    def _note(self, message: str, line: int | None) -> None:
        self.problems.append(Problem(message, self.file, line or self.line, self.step))

    def add(self, mistake: Mistake) -> None:
        self._note(str(mistake), mistake.line)
        if mistake.costly:  # Finding the next one would take as long again.
            self.finish()

    def adopt(self, error: InvalidInput) -> None:
        for problem in error.problems:
            self.add(Mistake(problem.message, problem.line))

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            self.add(mistake)


class Body(Struct, kw_only=True):
    template: Template
    settings: dict[str, Any]  # Decoded `TaskKeys` that hold no expression.
    open_settings: dict[str, Any]  # Those that do.
    args: Map
    open_args: bool
    values: dict[str, Field]  # The variables that shell commands refer to.
    inherited: dict[str, Any]  # What an imported template leaves to expressions.
    default_image: bool  # `image` came from `defaults`, so the template's beats it.
    when: Field | bool | None
    for_each: ForEach | None
    fields: list[Field]  # Every expression of the step.
    fixed: Task | None = None  # All but `values`, when nothing else is open.

    def check(self, nothing_known: Lookup, findings: Findings, room: Room) -> None:
        """Find the mistakes that no param or output could mend."""
        task = self._build(nothing_known, findings)
        if not (self.open_settings or self.open_args or self.inherited):
            self.fixed = task
        if self.values:
            _texts({k: v for k, v in self.values.items() if v.is_constant}, nothing_known, findings)
        if self.for_each:
            with findings.catching():
                room.take(self.for_each, nothing_known)
        if isinstance(self.when, Field) and self.when.is_constant:
            with findings.catching():
                self.condition(nothing_known)

    def condition(self, lookup: Lookup) -> bool:
        """The answer of `when`. One that is not known yet counts as true."""
        answer = self.when.value(lookup, _boolean) if isinstance(self.when, Field) else self.when
        return answer is not False

    def task(self, lookup: Lookup, findings: Findings) -> Task | None:
        """None, or a Task that must not run, if this adds to the findings."""
        task = self.fixed or self._build(lookup, findings)
        values = _texts(self.values, lookup, findings)
        return replace(task, env=task.env | values) if task and values else task

    def _build(self, lookup: Lookup, findings: Findings) -> Task | None:
        before = len(findings.problems)
        template = self._template(lookup, findings)
        nodes = render_tree(self.open_settings, lookup, findings.add) if self.open_settings else {}
        given = render_tree(self.args, lookup, findings.add) if self.open_args else self.args
        if len(findings.problems) > before and not findings.previewing:
            return None
        settings = self.settings | decode_settings(nodes, findings)
        try:
            args = arguments.bind(template, given, is_placeholder if findings.previewing else None)
        except InvalidInput as error:
            findings.adopt(error)
            return None
        for name, value in args.items():
            try:
                check_passable(as_text(value))
            except ValueError as error:
                findings.add(Mistake(f"argument '{name.lstrip('-')}': {error}", given.line))

        own = settings.pop("image", None)
        images = (template.image, own) if self.default_image else (own, template.image)
        task = Task(
            kind=template.kind,
            program=template.program,
            args=args,
            argv=arguments.build_argv(template, args),
            image=arguments.image_from(template, given, args) or images[0] or images[1] or None,
            **_over_template(template, settings),
        )
        try:
            if template.kind != "job":
                kind_named(template.kind).roles(task)
        except InvalidInput as error:
            findings.adopt(error)
        return task

    def _template(self, lookup: Lookup, findings: Findings) -> Template:
        if not self.inherited:
            return self.template
        parts = render_tree(self.inherited, lookup, findings.add)
        return replace(
            self.template,
            env={name: as_text(value) for name, value in parts["env"].items()},
            workdir=parts["workdir"] and str(parts["workdir"]),
            volumes=tuple(
                Volume(**{key: str(part) if isinstance(part, str) else part for key, part in volume.items()})  # type: ignore[arg-type]
                for volume in parts["volumes"]
            ),
        )


def decode_settings(nodes: Mapping[str, Any], findings: Findings) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    outer = findings.line
    for key, node in nodes.items():
        findings.line = line_of(key) or outer
        settings |= findings.decode({key: node}, TaskKeys)
        for name in node if key in ("env", "secrets") and isinstance(node, Mapping) else ():
            if not VARIABLE_NAME.fullmatch(name):
                findings.report(name, f"'{name}' is not a variable's name: use letters, digits and _", key)
            elif name.startswith(VALUE_VARIABLE):
                findings.report(name, f"names that start with {VALUE_VARIABLE} are reserved", key)
    findings.line = outer
    return settings


def _boolean(value: Any) -> bool:
    if isinstance(value, Undeclared):
        raise ValueError(
            f"`when` must be true or false, but output '{value.name}' of step {value.step} is text; "
            f"declare it on that step, as in `outputs: {{{value.name}: boolean}}`"
        )
    if not isinstance(value, bool):
        raise ValueError(f"`when` must be true or false, not {describe(value)}; compare it with something")
    return value


def _texts(fields: Mapping[str, Field], lookup: Lookup, findings: Findings) -> dict[str, str]:
    texts, size = {}, 0
    for name, field in fields.items():
        try:
            texts[name] = field.value(lookup, _passable_text)
        except Mistake as mistake:
            findings.add(mistake)
        if (size := size + len(texts.get(name, ""))) > MAX_COMMAND_VALUES_BYTES:
            message = (
                f"the command's values are over the limit of {MAX_COMMAND_VALUES_BYTES >> 20} MiB together"
            )
            findings.add(Mistake(f"{message}; pass a file instead", field.line, costly=True))
    return texts


def _passable_text(value: Any) -> str:
    return check_passable(as_text(value))


def _over_template(template: Template, settings: dict[str, Any]) -> dict[str, Any]:
    """The step's settings laid over the template's, as fields of a Task."""
    env = template.env | settings.get("env", {})
    for name in settings.get("secrets", ()):
        env.pop(name, None)
    fields: dict[str, Any] = settings | {
        "env": env,
        "resources": template.resources,
        "volumes": template.volumes,
        "workdir": settings.get("workdir") or template.workdir,
        "service_account": settings.get("service_account") or template.service_account,
        "queue": settings.get("queue") or None,
    }
    if asked := settings.get("resources"):
        fields["resources"] = replace(template.resources, **{k: v for k, v in asked.items() if v is not None})
    if template.kind == "launcher":
        own, request = template.resources, fields["resources"]
        fields["own_resources"] = Resources(own.cpu or request.cpu, own.memory or request.memory, own.gpu)
    if volumes := settings.get("volumes"):
        fields["volumes"] = tuple({volume.path: volume for volume in (*template.volumes, *volumes)}.values())
    cache = settings.get("cache", False)
    fields["cache"] = None if cache is False else Cache() if cache is True else Cache(**cache)
    return fields
