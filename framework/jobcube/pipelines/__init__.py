"""Read a pipeline, check it whole, and work out what each of its steps is to do."""

from jobcube.pipelines.instances import evaluate, items, per_item_condition, preview, should_run
from jobcube.pipelines.loading import load
from jobcube.pipelines.model import Pipeline, Scope, Step, StepResult, StepView
from jobcube.pipelines.outputs import read_outputs
from jobcube.pipelines.params import bind_params
from jobcube.pipelines.values import is_placeholder, placeholder

__all__ = [
    "Pipeline",
    "Scope",
    "Step",
    "StepResult",
    "StepView",
    "bind_params",
    "evaluate",
    "is_placeholder",
    "items",
    "load",
    "per_item_condition",
    "placeholder",
    "preview",
    "read_outputs",
    "should_run",
]
