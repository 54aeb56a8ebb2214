import pytest

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.pipelines import Scope, StepResult, StepView
from tests.support import write

RUN = {"id": "r1", "user": "owner", "workspace": "/w", "scheduled_at": "2024-01-02T03:04:05+00:00"}


def load(source, params=None):
    if isinstance(source, str):
        write("p.yaml", source.lstrip("\n"))
    return pipelines.load("p.yaml" if isinstance(source, str) else source, Config(), params=params)


def scope(pipeline, params=None, **others):
    return Scope(params=pipelines.bind_params(pipeline, params or {}), **{"run": RUN} | others)


def task_of(source, step="a", params=None, **others):
    pipeline = load(source)
    return pipelines.evaluate(pipeline, pipeline.steps[step], scope(pipeline, params, **others))


def previewed(source, params=None):
    pipeline = load(source, params or {})
    found = pipelines.preview(pipeline, scope(pipeline, params, run={}))
    return {step.name if index is None else f"{step.name}[{index}]": task for step, index, task in found}


def mistakes(source, params=None):
    with pytest.raises(InvalidInput) as raised:
        previewed(source, params)
    return [str(problem) for problem in raised.value.problems if not problem.warning]


def finished(state="succeeded", **outputs):
    results = (StepResult(index=None, outputs=outputs, dir="/w/d"),) if state == "succeeded" else ()
    return StepView(state=state, dir="/w/d", results=results)


def fanned(*outputs):
    """None stands for an instance that failed."""
    results = tuple(
        StepResult(index=index, item=f"i{index}", outputs=row, dir=f"/w/d/{index}")
        for index, row in enumerate(outputs)
        if row is not None
    )
    return StepView(state="succeeded", dir="/w/d", results=results)
