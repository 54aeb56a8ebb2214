"""Check every name that a step uses, and find the steps that it depends on."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jobcube.documents import describe, leaves, line_of
from jobcube.errors import suggest
from jobcube.pipelines.body import Body, Findings
from jobcube.pipelines.context import FINAL_RUN_FIELDS, RUN_FIELDS, STEP_FIELDS
from jobcube.pipelines.expressions import Reference, spell
from jobcube.pipelines.interpolation import Field, Mistake
from jobcube.pipelines.model import Step
from jobcube.pipelines.values import declare_it

_RESULT_FIELDS = ("index", "item", "outputs", "dir")


class Names:
    def __init__(self, params: Collection[str], steps: Mapping[str, Step], findings: Findings) -> None:
        self.params = params
        self.steps = steps
        self.unresolved: set[str] = set()  # Steps whose expressions cannot be evaluated.
        self.findings = findings
        self._comparisons_left = 50_000  # Many mistakes among many steps must not take quadratic time.

    def needs_of(self, step: Step, written: Sequence[Any]) -> tuple[str, ...]:
        findings = self.findings
        findings.step, findings.line = step.name, step.line
        needs = []
        for node in written:
            try:
                needs.append(self._step(step, node).name)
            except ValueError as error:
                findings.add(Mistake(f"needs: {error}", line_of(node)))
        for field in step.body.fields:
            for reference in field.expression.references:
                try:
                    if reference[0] == "steps":
                        needs.append(self._step_of(step, reference).name)
                    self._check(step, field, reference)
                except ValueError as error:
                    findings.add(Mistake(f"{spell(reference)}: {error}", field.line))
                    self.unresolved.add(step.name)
        return tuple(dict.fromkeys(needs))

    def _known(self, what: str, name: Any, known: Collection[str]) -> None:
        if name not in known:
            hint = ""
            if self._comparisons_left > 0:
                self._comparisons_left -= len(known)
                hint = suggest(str(name), known)
            raise ValueError(f"unknown {what} '{name}'{hint}")

    def _step(self, user: Step, name: Any) -> Step:
        if not isinstance(name, str):
            raise ValueError(f"expected a step's name, not {describe(name)}")
        if name not in self.steps and "," in name:
            raise ValueError(f"unknown step '{name}'; a list goes in brackets: [{name}]")
        self._known("step", name, self.steps)
        if self.steps[name].final and not user.final:
            raise ValueError(f"step {name} stands under `finally`, so it runs after this one")
        return self.steps[name]

    def _step_of(self, user: Step, reference: Reference) -> Step:
        if len(reference) == 1:
            raise ValueError("name the step, as in steps.train or steps['my step'], so that it can run first")
        return self._step(user, str(reference[1]))

    def _check(self, step: Step, field: Field, reference: Reference) -> None:
        root, *path = reference
        body: Body = step.body
        if root in ("item", "index"):
            if body.for_each is None:
                raise ValueError("only a step with `for_each` has this")
            if field in body.for_each.fields:
                raise ValueError("`for_each` makes the items, so it cannot use one")
            if root == "item" and path and body.for_each.keys:
                self._known("key", path[0], body.for_each.keys)
        elif root == "params" and path:
            if path[0] not in self.params and (full := _hyphenated(path[0], field, self.params)):
                raise ValueError(f"the hyphen reads as a minus; write params['{full}']")
            self._known("param", path[0], self.params)
        elif root == "run" and path:
            if path[0] in FINAL_RUN_FIELDS and not step.final:
                raise ValueError("only steps under `finally` have this")
            self._known("name", path[0], RUN_FIELDS + FINAL_RUN_FIELDS * step.final)
        elif root == "steps" and len(path) > 1:
            self._known("name", path[1], STEP_FIELDS)
            if path[1] == "results" and len(path) > 3:
                self._known("name", path[3], _RESULT_FIELDS)
            output = path[2:3] if path[1] == "outputs" else path[4:5] if path[3:4] == ["outputs"] else None
            producer = self.steps[path[0]]
            if output and output[0] not in producer.outputs:
                self._check_undeclared(producer, str(output[0]), field, reference)

    def _check_undeclared(self, producer: Step, name: str, field: Field, reference: Reference) -> None:
        from difflib import get_close_matches

        if full := _hyphenated(name, field, producer.outputs):
            raise ValueError(f"the hyphen reads as a minus; write outputs['{full}']")
        doubtful = producer.outputs and not _visibly_writes(producer, name)
        message = f"step {producer.name} declares no output '{name}'"
        # Its script may write outputs of any name, so only a slip of the keys is refused.
        if doubtful and (meant := get_close_matches(name, producer.outputs, n=1, cutoff=0.8)):
            raise ValueError(f"{message}; did you mean '{meant[0]}'? If not, declare '{name}' too")
        if reference in field.expression.ordered:
            raise ValueError(declare_it(producer.name, name))
        if doubtful:
            message += f", so this fails unless the step writes it{suggest(name, producer.outputs)}"
            self.findings.warn(message, field.line)


def _hyphenated(start: Any, field: Field, names: Collection[str]) -> str | None:
    written = re.search(rf"\.({re.escape(str(start))}-[\w-]+)", field.expression.source)
    return written[1] if written and written[1] in names else None


def _visibly_writes(step: Step, output: str) -> bool:
    assignment = re.compile(rf"(?:\\n|(?<!\w)){re.escape(output)}=")
    return any(isinstance(leaf, str) and assignment.search(leaf) for leaf in leaves(step.body.args))
