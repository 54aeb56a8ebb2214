"""A local step's variables, and what it needs to find in the runner's environment."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from jobcube import runtime
from jobcube.backends.local.ports import Peers
from jobcube.backends.replica import replica_variables, wrapper_settings
from jobcube.errors import install_command
from jobcube.kinds import kind_named
from jobcube.kinds.base import Member
from jobcube.workload import Replica, Task, Workload

# These describe one step. When that step runs jobcube itself, the steps inside must not see them.
_OF_A_STEP = re.compile(
    r"JOBCUBE_(?!(HOME|CONFIG|SERVER|TOKEN)$|MARK_).*|KFJ_.*|TASK_RESOURCE_.*"
    r"|PET_.*|MASTER_(ADDR|PORT)|(LOCAL_)?(RANK|WORLD_SIZE)|TF_CONFIG"
)


class Environments:
    """Those of one run's replicas."""

    def __init__(self, secret_names: Iterable[str], grace: float) -> None:
        self._inherited, self._grace = _inherited(), grace
        # Every local step inherits every variable, so what one step calls secret is masked for all.
        self._secrets = set(secret_names)

    def of(self, workload: Workload, replica: Replica, workspace: str, peers: Peers) -> dict[str, str]:
        attempt, task = workload.attempt, workload.task
        index, rank = str(replica.index), str(replica.rank)
        secrets = {name: os.environ[name] for name in task.secrets if name in os.environ}
        self._secrets.update(secrets)
        env = {
            **self._inherited,
            **workload.env,
            **secrets,
            **replica_variables(attempt, replica.role, index, rank),
            **wrapper_settings(workload, workspace, self._grace),
            "JOBCUBE_WORKSPACE": workspace,
            "JOBCUBE_STEP_DIR": f"{workspace}/{workload.step_dir}",
            "JOBCUBE_TEMPLATE_DIR": task.program.folder,
            "CUDA_VISIBLE_DEVICES": ",".join(attempt.placement.cards.get(replica.name, ())),
        }
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(runtime.FOLDER))))
        masked = [name for name in self._secrets if name in env and env[name] == os.environ.get(name)]
        env["JOBCUBE_WRAP_SECRETS"] = " ".join((*masked, *workload.masked))
        if of_its_kind := kind_named(attempt.kind).environment:
            env |= of_its_kind(task, Member(replica.role.name, index, rank, peers))
        return env


def _inherited() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not _OF_A_STEP.fullmatch(name)}
    for name in env.keys() & {"JOBCUBE_HOME", "JOBCUBE_CONFIG"}:
        env[name] = env[name] and os.path.abspath(os.path.expanduser(env[name]))
    env.setdefault("PYTHONUNBUFFERED", "1")  # Or Python's lines reach the log in blocks of 8 KiB.
    return env | {
        "PATH": _search_path(env),
        "TASK_RESOURCE_CPU": str(cores()),
        "TASK_RESOURCE_MEMORY": str(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")),
    }


def cores() -> int:
    return os.process_cpu_count() or 1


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
