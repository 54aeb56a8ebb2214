"""The server's list and status calls, with many stored runs against few."""

import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from jobcube.engine.submission import new_run_id
from jobcube.store.store import Store
from tests.benchmarks.racing import Race, Work, jobcube
from tests.server.harness import Server

CALLS = 200
GOAL_SECONDS = 0.05
USERS = 20


def store_runs(home, count):
    """Copies of a real run of ten steps, by users in turn. Returns their ids."""
    jobcube("run", Work("chain", 10, 1), env={"JOBCUBE_HOME": str(home)})
    ids = [new_run_id() for _ in range(count)]
    with Store(home) as store:
        run = store.find_run("last")
        steps, attempts = store.steps(run.id), store.attempts(run.id)
        for number, id in enumerate(ids):
            copy = replace(run, id=id, user=f"user-{number % USERS}")
            store.write(id, run=copy, steps=steps, attempts=attempts)
    return ids


def p95(path, server, ids, _):
    """A user who owns a twentieth of the runs asks."""
    client, own, seconds = server.user("user-0"), ids[::USERS], []
    for call in range(CALLS):
        started = time.perf_counter()
        client.ok("GET", path.format(run=own[call % len(own)]))
        seconds.append(time.perf_counter() - started)
    return statistics.quantiles(seconds, n=20)[-1]


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder, closing(Server(folder).start()) as server:
        yield server


def races():
    with serving() as large, serving() as small:
        many, few = store_runs(large.home, 10_000), store_runs(small.home, 1000)
        for title, path in (
            ("list", "/runs"),
            ("filter", "/runs?state=succeeded&pipeline=bench"),
            ("status", "/runs/{run}"),
        ):
            runners = {
                "jobcube": partial(p95, path, large, many),
                "with 1,000 runs": partial(p95, path, small, few),
                "50 ms": lambda work: GOAL_SECONDS,
            }
            yield Race(f"HTTP {title}, 10,000 runs, p95", None, runners, {"50 ms": 1})
