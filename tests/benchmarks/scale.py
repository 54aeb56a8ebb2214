"""Ten times each size: seconds for 1,000 steps, the runner's peak memory, and API requests."""

import json
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks.cluster import own_cluster
from tests.benchmarks.racing import Race, Work, timed
from tests.support.cluster import KUBECONFIG

OBSERVER = Path(__file__).with_name("observed.py")
ALLOWED_GROWTH = 1.2


def observed(work, env=None):
    with tempfile.NamedTemporaryFile() as report:
        files = {"bench.yaml": work.pipeline()}
        seconds = timed(
            sys.executable, "-P", OBSERVER, report.name, "run", "bench.yaml", env=env, files=files
        )
        seen = json.load(report)
    requests = {kind: round(count / work.size, 2) for kind, count in seen["requests"].items()}
    print(
        f"{work.shape} of {work.size}: {seconds:.2f} s, peak {seen['peak'] / 1e6:.0f} MB"
        + (f", requests per step {requests}" if requests else "")
    )
    return seconds / work.size * 1000


def race(title, work, runner):
    runners = {
        "jobcube": runner,
        "a tenth of it": lambda work: runner(replace(work, size=work.size // 10 or 1)),
    }
    return Race(title, work, runners, {"a tenth of it": 1 / ALLOWED_GROWTH})


def on_cluster(cluster, work):
    seconds = observed(work, cluster.namespace.env)
    cluster.settle(cluster.namespace.name)
    return seconds


def races():
    yield race("Scale: local fan-out of 10,000", Work("fan-out", 10_000, 2), observed)
    yield race("Scale: local chain of 1,000", Work("chain", 1000, 2), observed)
    if KUBECONFIG:
        with own_cluster() as cluster:
            yield race("Scale: 600 Jobs", Work("fan-out", 600, 8), partial(on_cluster, cluster))
