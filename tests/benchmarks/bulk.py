"""A log of 1 GB and a workspace of 10,000 files, beside the shell's own tools."""

import os
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.cluster import own_cluster
from tests.benchmarks.racing import Race, command, timed
from tests.benchmarks.server import serving
from tests.support import write
from tests.support.cli import JOBCUBE
from tests.support.cluster import KUBECONFIG

LOG_BYTES = 10**9
LINE = "epoch 12 batch 3456 loss 0.123456 accuracy 0.9876 learning rate 0.000300 ok"


def one_step(run, **keys):
    return {"name": "bench", "steps": {"only": {"run": run, **keys}}}


def printing(size):
    return f"yes {LINE} | head -c {size}"


def piped(*words, env=None):
    """Into a reader, which checks that the whole log came."""
    return command("sh", "-c", f'[ $("$@" | wc -c) -ge {LOG_BYTES} ]', "sh", *words, env=env)


def log_races(folder, server):
    path = write(folder / "log.yaml", one_step(printing(LOG_BYTES)))
    runners = {
        "jobcube": piped(JOBCUBE, "run", path),
        "tee": piped("sh", "-c", f"{printing(LOG_BYTES)} | tee log"),
    }
    yield Race("Log: print 1 GB", None, runners)

    masked = write(folder / "masked.yaml", one_step(printing(10**8), secrets={"TOKEN": "chat/token"}))
    runners = {
        "jobcube": command(JOBCUBE, "run", masked, env={"TOKEN": "e7f0c1d2a9b8"}),
        "with no secret": command(JOBCUBE, "run", write(folder / "plain.yaml", one_step(printing(10**8)))),
    }
    yield Race("Log: mask a secret in 100 MB", None, runners)

    def over_http(_):
        started = time.perf_counter()
        with server.admin.stream("GET", f"/runs/{run}/log?step=only") as reply:
            assert sum(map(len, reply.iter_raw())) == LOG_BYTES
        return time.perf_counter() - started

    server.admin.wait_for(run := server.admin.submit(path.read_text()), "succeeded")
    state = {"JOBCUBE_HOME": str(server.home)}
    [log] = server.home.glob(f"runs/{run}/attempts/*.log")
    script = f"import jobcube; assert len(jobcube.logs('{run}')) == {LOG_BYTES}"
    runners = {
        "jobcube": piped(JOBCUBE, "logs", run, "only", env=state),
        "whole run, lines labelled": piped(JOBCUBE, "logs", run, env=state),
        "Python": command(sys.executable, "-c", script, env=state),
        "Python's own read": command(sys.executable, "-c", f"open('{log}').read()"),
        "HTTP": over_http,
        "logs --server": piped(JOBCUBE, "logs", run, "only", env=server.admin.env),
        "cat": piped("cat", log),
    }
    yield Race("Log: read 1 GB", None, runners)


def pipeline_with_files(folder):
    """10,000 files of up to 8 KiB in 100 folders, and a step that counts them."""
    for number in range(10_000):
        path = folder / "data" / str(number % 100) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(number % 8192))
    counting = one_step("[ $(find data -type f | wc -l) = 10000 ]")
    return write(folder / "files.yaml", counting | {"files": ["data"]})


def workspace_races(folder, server):
    path, state = pipeline_with_files(folder), {"JOBCUBE_HOME": str(server.home)}
    copy = {"cp -r": command("cp", "-r", folder / "data", "data")}
    runners = {
        "jobcube": command(JOBCUBE, "run", path),
        "run --server": command(JOBCUBE, "run", path, env=server.admin.env),
    }
    yield Race("Workspace: run with 10,000 files", None, runners | copy)

    timed(JOBCUBE, "run", path, env=server.admin.env)
    runners = {
        "jobcube": command(JOBCUBE, "download", "last", env=state),
        "download --server": command(JOBCUBE, "download", "last", env=server.admin.env),
    }
    yield Race("Workspace: download 10,000 files", None, runners | copy)

    if KUBECONFIG:
        with own_cluster() as cluster:
            env = cluster.namespace.env | {"JOBCUBE_HOME": str(folder / "state")}
            bare = write(folder / "bare.yaml", one_step("true"))
            runners = {
                "jobcube": command(JOBCUBE, "run", path, env=env),
                "then download": command(JOBCUBE, "download", "last", env=env),
                "with no files": command(JOBCUBE, "run", bare, env=cluster.namespace.env),
            }
            yield Race("Workspace: 10,000 files, Kubernetes", None, runners)


def races():
    with tempfile.TemporaryDirectory() as folder, serving() as server:
        yield from workspace_races(Path(folder), server)
        yield from log_races(Path(folder), server)
