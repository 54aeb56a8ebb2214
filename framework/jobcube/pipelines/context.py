"""What a reference such as `steps.train.outputs.accuracy` is worth for one instance."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from jobcube.documents import leaves
from jobcube.pipelines.cost import Budget
from jobcube.pipelines.expressions import Lookup, Reference, spell
from jobcube.pipelines.model import Pipeline, Scope, Step, StepResult, StepView
from jobcube.pipelines.params import param_value
from jobcube.pipelines.values import Absent, NotKnownYet, Undeclared, is_placeholder, member

STEP_FIELDS = ("outputs", "results", "state", "reason", "dir")
RUN_FIELDS = ("id", "user", "workspace", "scheduled_at")
FINAL_RUN_FIELDS = ("state", "failures")


def has_placeholder(value: Any) -> bool:
    return any(map(is_placeholder, leaves(value)))


class Context(Lookup):
    def __init__(self, pipeline: Pipeline, step: Step, scope: Scope, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self.pipeline = pipeline
        self.step = step
        self.scope = scope
        if step.fans_out and scope.index is not None:
            self.scope = replace(
                scope, item=step.body.for_each.item_as_written(scope.item, scope.index, self)
            )

    def __call__(self, reference: Reference) -> Any:
        value, used = self._start(reference)
        for position in range(used, len(reference)):
            try:
                value = member(value, reference[position])
            except Absent:
                member(value, reference[position], spell(reference[:position]))  # Now with its name.
        return value

    def _start(self, reference: Reference) -> tuple[Any, int]:
        """The value of the reference's first few names, and how many those are."""
        root, scope = reference[0], self.scope
        if root == "steps":
            return self._of_step(reference)
        if root != "params":
            return getattr(scope, root), 1
        schemas = self.pipeline.params
        if len(reference) > 1 and (name := reference[1]) in scope.params:
            return param_value(schemas[name], scope.params[name]), 2
        return {name: param_value(schemas.get(name, {}), value) for name, value in scope.params.items()}, 1

    def _of_step(self, reference: Reference) -> tuple[Any, int]:
        name = reference[1]
        finished = _finished(self.pipeline.steps[name], self.scope.steps[name], self)
        if len(reference) == 2:
            return {field: getattr(finished, field) for field in STEP_FIELDS}, 2
        if len(reference) > 3 and reference[2] == "outputs":
            return finished.output(reference[3], absent_is_null=self.step.always or self.step.final), 4
        return getattr(finished, reference[2]), 3


class PreviewContext(Context):
    """Before the run: no step has finished, and a param may still lack its value."""

    def _start(self, reference: Reference) -> tuple[Any, int]:
        root, names = reference[0], reference[1:2]
        if root == "params":
            known = all(name in self.scope.params for name in names or self.pipeline.params)
        elif root == "run":
            known = all(name in self.scope.run for name in names or RUN_FIELDS)
        else:
            known = root != "steps" and not is_placeholder(self.scope.item)
        if not known:
            raise NotKnownYet
        return super()._start(reference)

    def __call__(self, reference: Reference) -> Any:
        value = super().__call__(reference)
        if reference[0] != "params" and has_placeholder(value):
            raise NotKnownYet
        return value


class _Finished:
    """A finished step. Lists are built once, since each instance of a later fan-out may index them."""

    def __init__(self, step: Step, view: StepView, reader: Context) -> None:
        self.step, self.view = step, view
        self._pipeline, self._params = reader.pipeline, reader.scope.params
        self.state, self.reason, self.dir = str(view.state), view.reason, view.dir
        self._columns: dict[str, list[Any]] = {}
        self._results: list[dict[str, Any]] | None = None

    def _typed(self, result: StepResult, name: str) -> Any:
        value = result.outputs[name]
        return value if name in self.step.outputs else Undeclared.of(value, self.step.name, name)

    @property
    def results(self) -> list[dict[str, Any]]:
        if self._results is None:
            # The reader need not see the steps that this one needed, so go by the params alone.
            lookup = PreviewContext(self._pipeline, self.step, Scope(params=self._params, run={}))
            self._results = [self._result(result, lookup) for result in self.view.results]
        return self._results

    def _result(self, result: StepResult, lookup: Lookup) -> dict[str, Any]:
        item = result.item
        if result.index is not None:
            item = self.step.body.for_each.item_as_written(item, result.index, lookup)
        return {"index": result.index, "item": item, "outputs": self._row(result), "dir": result.dir}

    def _row(self, result: StepResult) -> dict[str, Any]:
        return {name: self._typed(result, name) for name in result.outputs}

    @property
    def outputs(self) -> Mapping[str, Any]:
        written = (name for result in self.view.results for name in result.outputs)
        return {name: self.output(name, True) for name in dict.fromkeys((*self.step.outputs, *written))}

    def output(self, name: str, absent_is_null: bool) -> Any:
        if name in self._columns:
            return self._columns[name]
        results = self.view.results
        if not results and (not self.step.fans_out or self.state in ("skipped", "upstream_failed")):
            if absent_is_null:
                return None
            raise Absent(
                f"step {self.step.name} did not succeed, so it has no output '{name}'; "
                "add `| default(...)`, or `always: true` to read it as null"
            )
        lacking = next((result for result in results if name not in result.outputs), None)
        if lacking and not absent_is_null:
            instance = self.step.name if lacking.index is None else f"{self.step.name}[{lacking.index}]"
            member(lacking.outputs, name, f"the output of step {instance}")
        column = [self._typed(result, name) if name in result.outputs else None for result in results]
        if not self.step.fans_out:
            return column[0]
        if not lacking:
            self._columns[name] = column
        return column


def _finished(step: Step, view: StepView, reader: Context) -> _Finished:
    if not step.fans_out:
        return _Finished(step, view, reader)
    memo = _memo(id(view))
    if not memo:
        memo.append(_Finished(step, view, reader))  # This keeps the view alive, so no other gets its id.
    return memo[0]


@lru_cache(maxsize=16)
def _memo(view_id: int) -> list[_Finished]:
    return []
