"""Longer steps, resume, the cache and a large log, on Kubernetes."""

import tempfile
from pathlib import Path

from tests.benchmarks.bulk import LOG_BYTES, one_step, piped, printing
from tests.benchmarks.cluster import own_cluster
from tests.benchmarks.racing import Race, Work, command, timed
from tests.support import write
from tests.support.cli import JOBCUBE
from tests.support.cluster import KUBECONFIG


def races():
    if not KUBECONFIG:
        return
    with own_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        runners = {"jobcube": cluster.jobcube, "floor": cluster.floor}
        yield Race("Chain of 10 steps of 1.5 s", Work("chain", 10, 8, "sleep 1.5"), runners)

        env = cluster.namespace.env | {"JOBCUBE_HOME": f"{folder}/state"}
        cached = Work("chain", 20, 8, 'echo x >"$JOBCUBE_STEP_DIR/x"').pipeline() | {
            "defaults": {"cache": True}
        }
        path = write(Path(folder, "cached.yaml"), cached)
        timed(JOBCUBE, "run", path, env=env)
        runners = {
            "jobcube": command(JOBCUBE, "run", path, env=env),
            "then resume": command(JOBCUBE, "resume", "last", env=env),
            "first run": command(JOBCUBE, "run", path, env=cluster.namespace.env),
        }
        yield Race("Chain of 20 cache hits", None, runners)

        path = write(Path(folder, "log.yaml"), one_step(printing(LOG_BYTES)))
        runners = {"jobcube": piped(JOBCUBE, "run", path, env=cluster.namespace.env), "floor": cluster.floor}
        yield Race("Print 1 GB", Work("chain", 1, 8, printing(LOG_BYTES)), runners)
