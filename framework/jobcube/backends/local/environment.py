"""What a local step takes over from the runner's environment, and what it needs to find there."""

import os
import re
import sys
from collections.abc import Iterator

from jobcube import runtime
from jobcube.errors import install_command
from jobcube.workload import Task

# These describe one step. When that step runs jobcube itself, the steps inside must not see them.
_OF_A_STEP = re.compile(
    r"JOBCUBE_(?!(HOME|CONFIG|SERVER|TOKEN)$|MARK_).*|KFJ_.*|TASK_RESOURCE_.*"
    r"|PET_.*|MASTER_(ADDR|PORT)|(LOCAL_)?(RANK|WORLD_SIZE)|TF_CONFIG"
)


def inherited() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not _OF_A_STEP.fullmatch(name)}
    for name in env.keys() & {"JOBCUBE_HOME", "JOBCUBE_CONFIG"}:
        env[name] = env[name] and os.path.abspath(os.path.expanduser(env[name]))
    env.setdefault("PYTHONUNBUFFERED", "1")  # Or Python's lines reach the log in blocks of 8 KiB.
    return env | {
        "PATH": _search_path(env),
        "TASK_RESOURCE_CPU": str(cores()),
        "TASK_RESOURCE_MEMORY": str(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")),
    }


def python_path(env: dict[str, str]) -> str:
    return os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(runtime.FOLDER)]))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def mistakes(task: Task) -> Iterator[str]:
    """All that keeps a task from running on this machine."""
    program = task.program
    if not (program.launcher or program.command):
        yield f"template {program.template} runs its image's entry point, which needs --backend kubernetes"
    for variable, secret in task.secrets.items():
        if variable not in os.environ and not secret.optional:
            yield (
                f"secret {variable} is not set: a local run reads it from that environment variable, "
                f"so export {variable}=..."
            )
    if missing := [requirement for requirement in program.requires if not _is_installed(requirement)]:
        fix = install_command(*missing)
        yield f"template {program.template} needs {', '.join(missing)}; install with: {fix}"


def _search_path(env: dict[str, str]) -> str:
    """`python` is the runner's interpreter, unless the user chose another or jobcube lives alone."""
    path, own = env.get("PATH") or os.defpath, os.path.dirname(sys.executable)
    if own in path.split(os.pathsep):
        return path
    activated = env.get("VIRTUAL_ENV") or env.get("CONDA_DEFAULT_ENV", "base") != "base"
    tool = any(os.path.exists(f"{sys.prefix}/{name}") for name in ("pipx_metadata.json", "uv-receipt.toml"))
    return os.pathsep.join((path, own) if activated or tool else (own, path))


def _is_installed(requirement: str) -> bool:
    from importlib.util import find_spec

    name = re.split(r"[^\w.-]", requirement.strip())[0]
    if name.isidentifier() and find_spec(name):
        return True
    from importlib import metadata  # Slow to import, and only needed where the two names differ.

    return any(metadata.distributions(name=name))
