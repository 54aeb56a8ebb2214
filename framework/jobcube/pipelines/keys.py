"""The keys of a pipeline file. The checks and the editors' schema both come from these classes."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

from msgspec import Struct

from jobcube import units
from jobcube.config.fields import Duration, Volumes
from jobcube.documents import Node, Parse, about, describe, to_data
from jobcube.documents.scalars import as_string, without_nulls
from jobcube.pipelines.schedule import Cron, Schedule
from jobcube.pipelines.values import as_text, check_passable
from jobcube.resources import GpuRequest
from jobcube.templates.values import Output
from jobcube.workload import SecretRef

STEP_FOLDERS = "_steps"  # In the workspace.
VALUE_VARIABLE = "JOBCUBE_VALUE_"  # With a number: carries an expression's value to a shell command.

_SCALAR = {"type": ["string", "number", "boolean"]}
_QUANTITY = {"type": ["string", "number"]}


def _variable_text(node: Any) -> str:
    return check_passable(str(node) if isinstance(node, str) else as_text(to_data(node)))


def _secret(node: Any) -> SecretRef:
    found = re.fullmatch(r"([a-z0-9][a-z0-9.-]*)/([\w.-]+)", as_string(node) or "", re.ASCII)
    if not found:  # What stands here may be the secret itself, so do not repeat it.
        raise ValueError("expected the name of a Secret and one of its keys, as in chat/token")
    return SecretRef(found[1], found[2])


def _timeout(node: Any) -> float:
    if (seconds := units.parse_duration(node)) <= 0:
        raise ValueError("must be more than 0; for no timeout, leave the key out")
    return seconds


def _cache_path(node: Any) -> str:
    path = PurePosixPath(as_string(node) or "")
    if path.is_absolute() or not path.parts or ".." in path.parts:
        raise ValueError(f"expected a file or folder inside the workspace, as in data/, not {describe(node)}")
    if path.parts[0] == STEP_FOLDERS:
        raise ValueError(f"{STEP_FOLDERS}/ is reserved; the step's own folder is cached without being named")
    return str(path)


def _pod(node: Any) -> Any:
    if not isinstance(node, Mapping):
        raise ValueError(f"expected a mapping to merge into the pod's spec, not {describe(node)}")
    return to_data(node)


def _no_workspace(node: Any) -> str:
    if str(node).lower() != "none":
        raise ValueError(
            "a pipeline can only say `none`; a volume is named in the settings, under kubernetes"
        )
    return "none"


Mapped = Annotated[Any, Parse(lambda node: node, {"type": "object"})]


class ResourceKeys(Struct):
    cpu: Annotated[float | None, Parse(units.parse_cpu, _QUANTITY), about("Cores: 2, 500m")] = None
    memory: Annotated[int | None, Parse(units.parse_memory, _QUANTITY), about("4G, 512Mi")] = None
    gpu: Annotated[
        GpuRequest | None,
        Parse(lambda node: units.parse_gpu(without_nulls(node)), {"type": ["string", "number", "object"]}),
        about("2, 1(V100), 0.5, or {count, types, min_memory, memory, memory_percent, cores}"),
    ] = None


class CacheKeys(Struct):
    paths: Annotated[
        tuple[Annotated[str, Parse(_cache_path, {"type": "string"})], ...],
        about("Files and folders of the workspace that a hit restores"),
    ] = ()
    key: Annotated[str, Parse(_variable_text), about("Anything else that the result depends on")] = ""
    ttl: Annotated[Duration, about("How long an entry is used")] = 0


class TaskKeys(Struct):
    """How an instance runs. Any value here may hold expressions."""

    image: Annotated[str, about("The container image")] = ""
    image_pull_secrets: Annotated[tuple[str, ...], about("Secrets for a private registry")] = ()
    install: Annotated[bool, about("Install the template's packages at start")] = False
    service_account: Annotated[str, about("The pod's account; without one it has no token")] = ""
    env: Annotated[dict[str, Annotated[str, Parse(_variable_text, _SCALAR)]], about("Variables")] = {}
    secrets: Annotated[
        dict[str, Annotated[SecretRef, Parse(_secret, {"type": "string"})]], about("VARIABLE: Secret/key")
    ] = {}
    workdir: Annotated[str, about("Absolute, or relative to the workspace")] = ""
    resources: Annotated[ResourceKeys | None, about("The size of each replica")] = None
    volumes: Annotated[Volumes, about("{pvc: data, path: /data} or data(pvc):/data")] = ()
    node_selector: Annotated[dict[str, str], about("Labels that the node must have")] = {}
    pod: Annotated[dict[str, Any], Parse(_pod, {"type": "object"}), about("A patch on the pod's spec")] = {}
    queue: Annotated[str, about("Where the step waits for its turn")] = ""
    priority: Annotated[int, about("Higher starts first")] = 0
    timeout: Annotated[float | None, Parse(_timeout, _QUANTITY), about("For each attempt: 90s, 2h")] = None
    retries: Annotated[int, about("Further attempts after a failure", ge=0)] = 0
    backoff: Annotated[Duration, about("The wait before the first retry; it then doubles")] = 1
    cache: Annotated[bool | CacheKeys, about("Reuse the result of an identical earlier step")] = False


class GraphKeys(Struct):
    """What a step runs, and when."""

    description: Annotated[str, about("For people")] = ""
    template: Annotated[str, about("The template to run")] = ""
    run: Annotated[Node, about("A shell command; short for the template `shell`")] = None
    args: Annotated[Mapped, about("The template's arguments")] = None
    needs: Annotated[tuple[Node, ...], about("Steps that must finish first")] = ()
    when: Annotated[Node, about("A boolean expression; false skips the step")] = None
    for_each: Annotated[Node, about("A list, a mapping of lists (their product), or an expression")] = None
    outputs: Annotated[dict[str, Output], about("A type name or JSON Schema for each output")] = {}
    always: Annotated[bool, about("Run even after a needed step failed or was skipped")] = False
    allow_failure: Annotated[bool, about("A failure stops neither dependants nor the run")] = False
    parallelism: Annotated[int | None, about("Instances of this step at once", ge=1)] = None


class PipelineKeys(Struct, rename={"final": "finally"}):
    name: Annotated[str, about("Default: the file's name")] = ""
    description: Annotated[str, about("For people")] = ""
    params: Annotated[dict[str, Node], about("A default or a JSON Schema for each param")] = {}
    files: Annotated[tuple[Node, ...], about("Files, folders and globs to copy into the workspace")] = ()
    parallelism: Annotated[int | None, about("Steps at once", ge=1)] = None
    workspace: Annotated[str, Parse(_no_workspace, {"const": "none"}), about("No shared workspace")] = ""
    schedule: Annotated[Cron | Schedule | None, about("When the server runs this pipeline")] = None
    defaults: Annotated[Mapped, about("Step keys for every step")] = None
    steps: Annotated[Mapped, about("The steps, by name")] = None
    final: Annotated[Mapped, about("Steps that run last, whatever happened")] = None
