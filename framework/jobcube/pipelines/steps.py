"""Read one step."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from jobcube.documents import Map, Text, describe, is_null, line_of
from jobcube.documents.decoder import fields_of
from jobcube.documents.scalars import as_boolean
from jobcube.errors import InvalidInput, NotFound, suggest
from jobcube.pipelines.body import Body, Findings, decode_settings
from jobcube.pipelines.cost import Budget
from jobcube.pipelines.expressions import Lookup
from jobcube.pipelines.fan_out import ForEach, Room
from jobcube.pipelines.interpolation import Field, Interpolated, Mistake, compile_tree, fields_in
from jobcube.pipelines.keys import VALUE_VARIABLE, GraphKeys, TaskKeys
from jobcube.pipelines.limits import MAX_NAME_BYTES
from jobcube.pipelines.model import Step
from jobcube.pipelines.shell import refer_to_variables
from jobcube.pipelines.values import check_passable, placeholder
from jobcube.templates import Catalogue, Template, arguments
from jobcube.workload import Program

_GRAPH_KEYS = fields_of(GraphKeys)
_TASK_KEYS = fields_of(TaskKeys)
_MERGED_KEYS = ("args", "env", "secrets", "node_selector", "resources", "outputs", "pod")
_BAD_NAME = re.compile(r"^[\s.]|\s$|[/\\\[\]\x00-\x1f\x7f]|\{\{")
# Stands in for a template that could not be found, so that the step's other keys are still checked.
UNKNOWN_TEMPLATE = Template(name="?", program=Program("?", ""), schema={"additionalProperties": True})


class StepReader:
    def __init__(self, defaults: Any, catalogue: Catalogue, findings: Findings) -> None:
        self.catalogue = catalogue
        self.findings = findings
        self.defaults = self._known_keys(defaults, "defaults")
        self.needs_nodes: dict[str, list[Any]] = {}  # As written, for their lines.
        self._room = Room()
        self._nothing_known = Lookup(Budget())
        self._templates: dict[str, Template] = {}

    def read(self, name: str, node: Any, final: bool) -> Step:
        findings = self.findings
        findings.step, findings.line = str(name), line_of(name)
        self._check_name(name)
        before = len(findings.problems)
        own = self._known_keys(node)
        keys = self._with_defaults(own)
        graph = findings.decode({key: keys[key] for key in keys if key in _GRAPH_KEYS}, GraphKeys)
        template = self._template(keys, quiet=len(findings.problems) > before)

        needs = graph.get("needs", ())
        self.needs_nodes[name] = [other for other in needs if other != name or "needs" in own]
        body = self._body(template, keys, default_image="image" not in own)
        body.check(self._nothing_known, findings, self._room)
        secrets = keys.get("secrets")
        return Step(
            name=str(name),
            line=line_of(name),
            template=template,
            final=final,
            always=graph.get("always", False),
            allow_failure=graph.get("allow_failure", False),
            fans_out=body.for_each is not None,
            parallelism=graph.get("parallelism"),
            outputs=template.outputs | graph.get("outputs", {}),
            secret_names=tuple(map(str, secrets)) if isinstance(secrets, dict) else (),
            body=body,
        )

    def _check_name(self, name: str) -> None:
        if not name or _BAD_NAME.search(name):
            self.findings.add(
                Mistake(
                    "a step's name is also its folder's name: it cannot be empty, start with a dot, "
                    "start or end with a space, or hold / \\ [ ] or {{",
                    line_of(name),
                )
            )
        elif len(name.encode()) > MAX_NAME_BYTES:
            self.findings.add(
                Mistake(f"a step's name may have at most {MAX_NAME_BYTES} bytes", line_of(name))
            )

    def _known_keys(self, node: Any, where: str = "") -> dict[str, Any]:
        if not isinstance(node, dict):
            if not is_null(node):
                message = f"expected keys such as `run` or `template`, not {describe(node)}"
                self.findings.add(Mistake(f"{where}: {message}" if where else message, line_of(node)))
            return {}
        keys = {}
        for key, value in node.items():
            if key in _GRAPH_KEYS or key in _TASK_KEYS:
                if not is_null(value):
                    keys[key] = value
            elif not key.startswith("x-"):
                self.findings.report(key, f"unknown key '{key}'{_nearest_key(key)}", where)
        return keys

    def _with_defaults(self, own: dict[str, Any]) -> dict[str, Any]:
        if not self.defaults:
            return own
        keys = dict(own)
        named, usual = _template_name(own), _template_name(self.defaults)
        for key, default in self.defaults.items():
            if key in ("run", "template") and named:
                continue
            if key == "args" and named and usual and named != usual:  # They are another template's.
                continue
            if key not in own:
                keys[key] = default
            elif key == "args" and isinstance(default, Mapping) and isinstance(own[key], Mapping):
                written = {name.lstrip("-") for name in own[key]}
                keys[key] = _merge(
                    {k: v for k, v in default.items() if k.lstrip("-") not in written}, own[key]
                )
            elif key in _MERGED_KEYS:
                keys[key] = _merge(default, own[key], deep=key == "pod")
        return keys

    def _template(self, keys: Mapping[str, Any], quiet: bool) -> Template:
        """`quiet`: a mistake was just reported that may be the reason why the step names nothing to run."""
        name = _template_name(keys)
        if "run" in keys and name != "shell":
            self.findings.report(
                name, "`run` is short for the template shell; use `run` or `template`, not both"
            )
        elif not isinstance(name, str):
            if not quiet:
                self.findings.report(None, "a step needs `run` (a shell command) or `template`")
        else:
            template = self._templates.get(name) or self._look_up(name)
            if template.unavailable:
                self.findings.warn(f"template {name} cannot run here: {template.unavailable}", line_of(name))
            return template
        return UNKNOWN_TEMPLATE

    def _look_up(self, name: str) -> Template:
        try:
            self._templates[name] = self.catalogue.get(name)
        except NotFound as error:
            self.findings.add(Mistake(str(error), line_of(name)))
        except InvalidInput as error:  # A broken template is reported once, at its own lines.
            self.findings.problems += error.problems
            self._templates[name] = UNKNOWN_TEMPLATE
        return self._templates.get(name, UNKNOWN_TEMPLATE)

    def _body(self, template: Template, keys: Mapping[str, Any], default_image: bool) -> Body:
        report = self.findings.add
        fixed: dict[str, Any] = {}
        open_settings: dict[str, Any] = {}
        for key, node in keys.items():
            if key in _TASK_KEYS:
                tree = compile_tree(node, report)
                (fixed if tree is node else open_settings)[key] = tree
        values: dict[str, Field] = {}
        args = self._arguments(template, keys, values)
        open_args = False
        for key, node in args.items():
            if not isinstance(node, _Command) and (tree := compile_tree(node, report)) is not node:
                args[key], open_args = tree, True
        inherited = self._inherited(template) if template.argv == "cube-studio" else {}
        when = self._when(keys["when"]) if "when" in keys else None
        for_each = ForEach(keys["for_each"], report) if "for_each" in keys else None

        fields = [*values.values(), *(for_each.fields if for_each else ())]
        if open_args or open_settings or inherited:
            fields += fields_in([args, open_settings, inherited])
        return Body(
            template=template,
            settings=decode_settings(fixed, self.findings),
            open_settings=open_settings,
            args=args,
            open_args=open_args,
            values=values,
            inherited=inherited,
            default_image=default_image,
            when=when,
            for_each=for_each,
            fields=[*fields, when] if isinstance(when, Field) else fields,
        )

    def _arguments(self, template: Template, keys: Mapping[str, Any], values: dict[str, Field]) -> Map:
        """As written, but with each shell command's expressions moved to `values`."""
        written = keys.get("args", {})
        if not isinstance(written, dict):
            self.findings.add(
                Mistake(f"args: expected names and values, not {describe(written)}", line_of(written))
            )
            written = dict.fromkeys(template.required, placeholder("?"))
        given = Map(written)
        given.line = line_of(written)
        names = {arguments.argument_name(template, key) for key in given}
        if "run" in keys:
            if "command" in names:
                self.findings.report(written, "`run` is the argument 'command'; give only one of them")
            given["command"] = keys["run"]
        if template.argv == "cube-studio":
            given |= {k: v for k, v in arguments.expression_defaults(template).items() if k not in names}
        for key, node in given.items():
            if isinstance(node, str) and "{{" in node and arguments.is_shell_command(template, key):
                given[key] = self._command(node, values)
        return given

    def _command(self, node: str, values: dict[str, Field]) -> _Command:
        command = Interpolated(node, self.findings.add)
        variables = tuple(f"{VALUE_VARIABLE}{len(values) + n + 1}" for n in range(len(command.fields)))
        values.update(zip(variables, command.fields, strict=True))
        try:
            text = _Command(refer_to_variables(tuple(map(check_passable, command.pieces)), variables))
        except ValueError as error:
            culprit = getattr(error, "position", None)
            self.findings.add(
                Mistake(str(error), command.line if culprit is None else command.fields[culprit].line)
            )
            text = _Command(placeholder("?"))
        text.line, text.quoted = command.line, True
        return text

    def _inherited(self, template: Template) -> dict[str, Any]:
        volumes = [msgspec.structs.asdict(volume) for volume in template.volumes]
        parts = {"env": template.env, "workdir": template.workdir, "volumes": volumes}
        tree: dict[str, Any] = compile_tree(parts, self.findings.add)
        return {} if tree is parts else tree

    def _when(self, node: Any) -> Field | bool | None:
        if (constant := as_boolean(node)) is not None and node not in ("0", "1"):
            return constant
        before = len(self.findings.problems)
        tree = compile_tree(node, self.findings.add)
        if isinstance(tree, Interpolated) and len(tree.fields) == 1 and not "".join(tree.pieces).strip():
            return tree.fields[0]
        if len(self.findings.problems) == before:
            message = 'when: expected true, false or one whole expression, as in "{{ params.epochs > 1 }}"'
            self.findings.add(Mistake(f"{message}, not {describe(node)}", line_of(node)))
        return None


class _Command(Text):
    """A shell command whose expressions have been taken out. Braces that are left in it are literal."""


def _template_name(keys: Mapping[str, Any]) -> Any:
    return keys.get("template", "shell" if "run" in keys else None)


def _merge(below: Any, above: Any, deep: bool = False) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    merged = Map({key: value for key, value in below.items() if key not in above})
    for key, value in above.items():
        merged[key] = _merge(below.get(key), value, deep) if deep else value
    merged.line = line_of(above)
    return merged


_FROM_OTHER_TOOLS = {
    **dict.fromkeys(("command", "cmd", "script", "shell"), "run"),
    **dict.fromkeys(("depends", "depends_on", "dependencies", "after", "upstream"), "needs"),
    **dict.fromkeys(("matrix", "with_items", "withItems", "withParam"), "for_each"),
    **dict.fromkeys(("if", "condition"), "when"),
    **dict.fromkeys(("with", "arguments", "params", "inputs"), "args"),
    **dict.fromkeys(("cpu", "memory", "gpu", "gpus"), "resources"),
    "environment": "env",
}


def _nearest_key(key: str) -> str:
    return suggest(_FROM_OTHER_TOOLS.get(key, key), (*_GRAPH_KEYS, *_TASK_KEYS))
