"""Starts the replicas of an attempt, for steps and services alike."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from jobcube.backends.base import RunInfo
from jobcube.backends.local import files
from jobcube.backends.local.command import wrapped_command
from jobcube.backends.local.environment import Environments
from jobcube.backends.local.ports import reserve_peers
from jobcube.backends.local.process import Process
from jobcube.folders import RunFolder
from jobcube.workload import Workload


class Starter:
    def __init__(self, run: RunInfo, grace: float) -> None:
        self._shared = str(RunFolder(run.home, run.id).workspace)
        self._environments = Environments(run.secret_names, grace)

    def start(
        self, workload: Workload, processes: Mapping[str, Process], private: Path | None, leases: ExitStack
    ) -> None:
        """`private` holds a workspace for each replica. Ports and logs are held until `leases` closes."""
        command = wrapped_command(workload.task)
        peers = reserve_peers(workload.attempt, leases)
        for replica in workload.attempt.replicas:
            workspace = str(private / replica.name) if private else self._shared
            env = self._environments.of(workload, replica, workspace, peers)
            # The wrapper would have to start a process for this.
            if len(processes) == 1 and files.make_new_folder(env["JOBCUBE_STEP_DIR"]):
                env.pop("JOBCUBE_WRAP_ASIDE", None)
            leases.callback(processes[replica.name].let_go)
            processes[replica.name].start(command, env, tended=True)
