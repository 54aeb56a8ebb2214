"""The command line and variables of one replica, which are the same on every backend."""

from jobcube.resources import Resources
from jobcube.units import format_memory
from jobcube.workload import Attempt, Role, Task, Workload


def command_line(task: Task, template_dir: str, python: str = "python3") -> list[str]:
    """What the wrapper runs. Empty when the template leaves that to its image's entry point."""
    program = task.program
    if program.launcher:
        interpreter = python if program.launcher.endswith(".py") else "/bin/sh"
        return [interpreter, f"{template_dir}/{program.launcher}", *task.argv]
    return [*program.command, *task.argv] if program.command else []


def resource_variables(resources: Resources) -> dict[str, str]:
    """TASK_RESOURCE_*. A size that was left open is absent: the backend fills in what is there."""
    variables = {"TASK_RESOURCE_GPU": str(resources.gpu.count)}
    if resources.cpu is not None:
        variables["TASK_RESOURCE_CPU"] = f"{resources.cpu:g}"
    if resources.memory is not None:
        variables["TASK_RESOURCE_MEMORY"] = format_memory(resources.memory)
    return variables


def replica_variables(attempt: Attempt, role: Role, index: str, rank: str) -> dict[str, str]:
    return {
        "JOBCUBE_RANK": rank,
        "JOBCUBE_WORLD_SIZE": str(sum(member.replicas for member in attempt.roles)),
        "JOBCUBE_ROLE": role.name,
        "JOBCUBE_REPLICA_INDEX": index,
        **resource_variables(role.resources),
    }


def wrapper_settings(workload: Workload, workspace: str, grace: float) -> dict[str, str]:
    """The settings that follow from the workload. Where the files go is left to the backend."""
    task, attempt = workload.task, workload.attempt
    workdir = task.workdir or workspace
    settings = {
        "WORKDIR": workdir if workdir.startswith("/") else f"{workspace}/{workdir}",
        "GRACE": f"{grace:.10g}",
        "TIMEOUT": f"{attempt.timeout:.10g}" if attempt.timeout else "",
        "SECRETS": " ".join((*task.secrets, *workload.masked)),
        "ASIDE": f"{workspace}/.jobcube/replaced/{attempt.name}" if workload.fresh else "",
    }
    return {f"JOBCUBE_WRAP_{name}": value for name, value in settings.items() if value}
