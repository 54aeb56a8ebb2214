"""Whether a step's inputs are those of an earlier result. Resume and the cache both ask."""

import hashlib
from typing import Any

import msgspec

from jobcube.engine.plan import Plan
from jobcube.pipelines.model import Step
from jobcube.store.records import Inputs
from jobcube.workload import Task


def digest(*values: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]


def fingerprint(plan: Plan, inputs: Inputs, step: Step, task: Task, upstream: str) -> str:
    """`arguments:code`. Sizes, timeouts and placement are left out: they do not change a result."""
    given = msgspec.json.encode((task.args, task.env, task.workdir), order="sorted")
    # Each local run has a workspace of its own, and a path into it means the same in all.
    arguments = digest(given.decode().replace(_json_text(plan.workspace), "\0"), task.volumes, upstream)
    code = digest(
        task.image or plan.config.default_image,
        task.secrets,
        task.pod,
        task.cache and (task.cache.paths, task.cache.key),
        step.outputs,
        inputs.template_digests[step.template.name],
        inputs.files_digest,
    )
    return f"{arguments}:{code}"


def same_arguments(one: str, other: str) -> bool:
    """With the same arguments, a checkpoint is still good after the code has been mended."""
    return one.partition(":")[0] == other.partition(":")[0]


def moved(outputs: dict[str, Any], old_workspace: str, new_workspace: str) -> dict[str, Any]:
    """The outputs, with paths into one workspace pointing into another."""
    text = msgspec.json.encode(outputs).decode()
    return msgspec.json.decode(text.replace(_json_text(old_workspace), _json_text(new_workspace)), type=dict)


def _json_text(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]
