"""The step that cube-studio describes in a launcher container's environment."""

import re
from collections.abc import Mapping
from typing import Any

from jobcube.cubestudio.fields import Converter, upstream_size
from jobcube.errors import InvalidInput
from jobcube.units import SIZE_VARIABLES


def described_step(env: Mapping[str, str], notes: list[str]) -> dict[str, Any]:
    """The step keys for each worker. What cube-studio itself would ignore is added to `notes`."""
    selector = {}
    for pair in _entries(env.get("KFJ_TASK_NODE_SELECTOR", "")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise InvalidInput(f"KFJ_TASK_NODE_SELECTOR: '{pair}' is not key=value")
        selector[key] = value
    resources = _resources(env)
    if "gpu-type" in selector and "gpu" in resources:
        # cube-studio has already turned the model into a label of its own.
        resources["gpu"] = re.sub(r"[(（][^,]*[)）]", "", resources["gpu"])
    mounts = env.get("KFJ_TASK_VOLUME_MOUNT", "")
    step = {
        "resources": resources,
        "node_selector": selector,
        # With nobody named, there is no folder of theirs to mount in place of the whole claim.
        "volumes": Converter(notes).volumes(mounts) if env.get("KFJ_CREATOR") else _entries(mounts),
        "image_pull_secrets": _entries(env.get("HUBSECRET", "")),
        "pod": {"schedulerName": env["SCHEDULER"]} if env.get("SCHEDULER") else {},
    }
    return {key: value for key, value in step.items() if value}


def _resources(env: Mapping[str, str]) -> dict[str, str]:
    sizes = {}
    for variable, what in SIZE_VARIABLES.items():
        if name := next(filter(env.get, (f"KFJ_{variable}", variable)), None):
            try:
                sizes[what] = upstream_size(what, env[name])
            except ValueError as error:
                raise InvalidInput(f"{name}: the {what} '{env[name]}' is invalid ({error})") from None
    return sizes


def _entries(text: str) -> list[str]:
    return list(filter(None, map(str.strip, re.split("[,;\n\t]", text))))
