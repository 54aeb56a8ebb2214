"""From a step and what is known to its instances: whether they run, how many there are, and what they do."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from jobcube.errors import InvalidInput, Problem
from jobcube.pipelines.body import Body, Findings
from jobcube.pipelines.context import Context, PreviewContext
from jobcube.pipelines.cost import Budget
from jobcube.pipelines.fan_out import Room
from jobcube.pipelines.graph import in_order
from jobcube.pipelines.interpolation import Field, Mistake
from jobcube.pipelines.model import Pipeline, Scope, Step
from jobcube.pipelines.params import usable_params
from jobcube.workload import Task


def per_item_condition(step: Step) -> bool:
    """Whether `when` is asked for each instance, rather than once for the step."""
    when = step.body.when
    return isinstance(when, Field) and any(
        root in ("item", "index") for root, *_ in when.expression.references
    )


def should_run(pipeline: Pipeline, step: Step, scope: Scope) -> bool:
    body: Body = step.body
    try:
        return body.when is None or body.condition(Context(pipeline, step, scope))
    except Mistake as mistake:
        raise InvalidInput(_problem(pipeline, step, mistake)) from None


def items(pipeline: Pipeline, step: Step, scope: Scope) -> list[Any]:
    body: Body = step.body
    assert body.for_each is not None
    try:
        return body.for_each.items(Context(pipeline, step, scope))
    except Mistake as mistake:
        raise InvalidInput(_problem(pipeline, step, mistake)) from None


def evaluate(pipeline: Pipeline, step: Step, scope: Scope) -> Task:
    body: Body = step.body
    if body.fixed and not body.values:
        return body.fixed
    findings = Findings(pipeline.file, previewing=False)
    findings.step, findings.line = step.name, step.line
    task = body.task(Context(pipeline, step, scope), findings)
    findings.finish()
    assert task is not None
    return task


def preview(pipeline: Pipeline, scope: Scope) -> Iterator[tuple[Step, int | None, Task]]:
    """Every instance that params do not rule out, each after those that it needs.

    What only the run will tell is a placeholder, and a fan-out over such a value shows as one instance.
    Mistakes are raised together, after the last sound instance.
    """
    findings = Findings(pipeline.file, previewing=True)
    budget = Budget()
    for step in _reachable(pipeline, scope, budget, findings):
        body: Body = step.body
        if body.fixed and not (body.fields or body.for_each):
            yield step, scope.index, body.fixed
            continue
        findings.step, findings.line = step.name, step.line
        before = len(findings.problems)
        per_item = per_item_condition(step)
        with findings.catching():
            scopes = [scope]
            if body.for_each:
                found = body.for_each.items(PreviewContext(pipeline, step, scope, budget))
                scopes = [replace(scope, item=item, index=index) for index, item in enumerate(found)]
            for instance in scopes:
                context = PreviewContext(pipeline, step, instance, budget)
                if per_item and not body.condition(context):
                    continue
                task = body.task(context, findings)
                if task is None or len(findings.problems) > before:
                    break  # The other instances would mostly repeat it.
                yield step, instance.index, task
    findings.finish()


def mistakes_with(pipeline: Pipeline, given: Mapping[str, Any]) -> list[Problem]:
    """In the given params, and in all that they and the defaults decide."""
    params, problems = usable_params(pipeline, given)
    try:
        for _ in preview(pipeline, Scope(params=params, run={})):
            pass
    except InvalidInput as error:
        problems += error.problems
    return problems


def _reachable(pipeline: Pipeline, scope: Scope, budget: Budget, findings: Findings) -> list[Step]:
    """The steps that may run. Too many instances are refused here, before any is built."""
    reachable = []
    skipped: set[str] = set()
    room = Room()
    order = in_order({name: step.needs for name, step in pipeline.steps.items()})
    for step in sorted((pipeline.steps[name] for name in order), key=lambda step: step.final):
        body: Body = step.body
        if body.when is None and not (body.for_each or skipped):
            reachable.append(step)
            continue
        context = PreviewContext(pipeline, step, scope, budget)
        try:
            cut_off = not (step.always or step.final or skipped.isdisjoint(step.needs))
            if cut_off or not (per_item_condition(step) or body.condition(context)):
                skipped.add(step.name)
                continue
            if body.for_each:
                room.take(body.for_each, context)
            reachable.append(step)
        except Mistake as mistake:
            findings.step, findings.line = step.name, step.line
            findings.add(mistake)
    return reachable


def _problem(pipeline: Pipeline, step: Step, mistake: Mistake) -> Problem:
    return Problem(str(mistake), pipeline.file, mistake.line or step.line, step.name)
