"""The JOBCUBE_* and cube-studio variables that all replicas of an attempt share, on any backend."""

import hashlib
import zlib

import msgspec

from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.pipelines.model import Pipeline
from jobcube.store.reports import timestamp
from jobcube.units import format_cpu, format_gpu, format_memory, format_volume
from jobcube.workload import Attempt, Task

# Linux allows 128 KiB in one variable, and a character takes up to four bytes.
ARGS_PIECE = 30_000


class Variables:
    def __init__(
        self, pipeline: Pipeline, run: RunInfo, config: Config, workspace: str, submitted_at: float
    ) -> None:
        self._pipeline, self._run, self._config, self._workspace = pipeline, run, config, workspace
        self._of_the_run = {
            "JOBCUBE_WORKSPACE": workspace,
            "JOBCUBE_RUN_ID": run.id,
            "JOBCUBE_USER": run.user,
            "JOBCUBE_SUBMITTED_AT": timestamp(submitted_at),
            "KFJ_RUN_ID": hashlib.sha256(run.id.encode()).hexdigest()[:32],
            "KFJ_PIPELINE_ID": _number_for(pipeline.name),
            "KFJ_PIPELINE_NAME": pipeline.name,
            "KFJ_CREATOR": run.user,
            "KFJ_RUNNER": run.user,
            "KFJ_ENVIRONMENT": config.backend,
            "KFJ_TASK_PROJECT_NAME": "public",
        }

    def of(self, step: str, attempt: Attempt, task: Task, folder: str) -> dict[str, str]:
        args = msgspec.json.encode(task.args).decode()
        env = {
            **task.env,
            **self._of_the_run,
            **self._cube_studio_env(step, task),
            "JOBCUBE_STEP": attempt.step,
            "JOBCUBE_STEP_DIR": f"{self._workspace}/{folder}",
            "JOBCUBE_ATTEMPT": str(attempt.number),
        }
        for piece, start in enumerate(range(0, len(args), ARGS_PIECE)):
            env[f"JOBCUBE_ARGS_{piece}" if piece else "JOBCUBE_ARGS"] = args[start : start + ARGS_PIECE]
        return env

    def _cube_studio_env(self, step: str, task: Task) -> dict[str, str]:
        size = task.resources
        volumes = (format_volume(volume, self._run.user) for volume in task.volumes)
        env = {
            "KFJ_TASK_ID": _number_for(f"{self._pipeline.name}/{step}"),
            "KFJ_TASK_NAME": step,
            "KFJ_TASK_IMAGES": self._config.image_for(task.image),
            "KFJ_TASK_RESOURCE_GPU": format_gpu(size.gpu),
            "KFJ_TASK_NODE_SELECTOR": ",".join(f"{key}={value}" for key, value in task.node_selector.items()),
            "KFJ_TASK_VOLUME_MOUNT": ",".join(volumes),
        }
        if size.cpu:
            env["KFJ_TASK_RESOURCE_CPU"] = format_cpu(size.cpu)
        if size.memory:
            env["KFJ_TASK_RESOURCE_MEMORY"] = format_memory(size.memory)
        if self._pipeline.steps[step].template.argv == "cube-studio":
            env |= {
                "USERNAME": self._run.user,
                "GPU_RESOURCE_NAME": "nvidia.com/gpu",
                "HUBSECRET": ",".join(task.image_pull_secrets),
                "IMAGE_PULL_POLICY": "IfNotPresent",
                "KFJ_ARCHIVE_BASE_PATH": "/archives",
            }
        return env


def _number_for(name: str) -> str:
    """cube-studio's ids are database keys. Its launchers need only a number that stays the same."""
    return str(zlib.crc32(name.encode()) % 1_000_000_000)
