"""The variables of a step's container, among them the settings of pod.sh."""

import re
from collections.abc import Mapping

from jobcube.backends.kubernetes import layout
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.replica import replica_variables, wrapper_settings
from jobcube.workload import Role, SecretRef, Workload

# Stand in a kind's environment for what only the pod knows. RANK must be the whole of a value.
INDEX, RANK = "@jobcube-index@", "@jobcube-rank@"

_DOWNWARD = {
    "K8S_NODE_NAME": "spec.nodeName",
    "K8S_POD_NAME": "metadata.name",
    "K8S_POD_IP": "status.podIP",
    "K8S_HOST_IP": "status.hostIP",
    "KFJ_NAMESPACE": "metadata.namespace",
}


def literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` and `$$` in commands and variables. This text comes through unchanged."""
    return re.sub(r"\$(?=[$(]|[^\x00-\x7f])", "$$", text)  # It also garbles a multi-byte letter after "$".


def of_a_replica(workload: Workload, role: Role, is_indexed: bool) -> dict[str, str]:
    rank = RANK if is_indexed else _first_rank(workload, role)
    own = replica_variables(workload.attempt, role, "0", rank)
    if not role.resources.gpu.count:
        own["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images set it to "all".
    elif "NVIDIA_DRIVER_CAPABILITIES" not in workload.env:
        own["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
    if workload.task.program.launcher:
        own["JOBCUBE_TEMPLATE_DIR"] = layout.TEMPLATE_DIR
    return own


def of_the_scripts(
    workload: Workload, role: Role, own: Mapping[str, str], grace: float, **settings: str | bool
) -> dict[str, str]:
    """For wrapper.sh and pod.sh, which explains the `settings`."""
    task = workload.task
    variables = wrapper_settings(workload, layout.WORKSPACE, grace)
    if not task.program.launcher and not task.workdir:
        del variables["JOBCUBE_WRAP_WORKDIR"]  # An imported command is relative to its image's own.
    ranks = [name for name, value in own.items() if value == RANK]
    settings |= {
        "attempt": workload.attempt.name,
        "first_rank": _first_rank(workload, role) if ranks else "",
        "ranks": " ".join(ranks),
        "requires": "\n".join(task.program.requires),
        "install": task.install and bool(task.program.requires),
    }
    for name, value in settings.items():
        if value:
            variables[f"JOBCUBE_POD_{name.upper()}"] = "1" if value is True else value
    return variables


def entries(
    given: Mapping[str, str],
    own: Mapping[str, str],
    secrets: Mapping[str, SecretRef],
    index_field: str | None,
) -> list[Object]:
    """The container's `env`. Only in jobcube's `own` values do INDEX and RANK stand for anything."""
    fields = _DOWNWARD | ({"JOBCUBE_REPLICA_INDEX": index_field} if index_field else {})
    sources: dict[str, Object] = {name: {"fieldRef": {"fieldPath": path}} for name, path in fields.items()}
    for name in ("cpu", "memory"):  # With no limit, Kubernetes answers with what the node has.
        if (variable := f"TASK_RESOURCE_{name.upper()}") not in own:
            sources[variable] = {"resourceFieldRef": {"resource": f"limits.{name}"}}
    for name, secret in secrets.items():
        reference = {"name": secret.name, "key": secret.key}
        sources[name] = {"secretKeyRef": reference | ({"optional": True} if secret.optional else {})}
    values = {name: literal(value) for name, value in given.items()}
    for name, value in own.items():
        values[name] = "" if value == RANK else literal(value).replace(INDEX, "$(JOBCUBE_REPLICA_INDEX)")
    return [
        *({"name": name, "valueFrom": source} for name, source in sources.items()),
        *({"name": name, "value": value} for name, value in values.items() if name not in sources),
    ]


def _first_rank(workload: Workload, role: Role) -> str:
    return str(next(each.rank for each in workload.attempt.replicas if each.role.name == role.name))
