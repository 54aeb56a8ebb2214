"""The server's list and status calls, with many stored runs against few."""

import statistics
import tempfile
import time
from contextlib import closing

from msgspec.structs import replace

from jobcube.engine.submission import new_run_id
from jobcube.store.store import Store
from tests.benchmarks.racing import Race, Work
from tests.server.harness import Server

CALLS = 200
GOAL_SECONDS = 0.05
USERS = 20


def p95(path, stored):
    """Each run is a copy of a real one of ten steps. A user who owns a twentieth of them asks."""
    with tempfile.TemporaryDirectory() as folder, closing(Server(folder).start()) as server:
        model = server.admin.submit(Work("chain", 10, 1).pipeline())
        server.admin.wait_for(model, "succeeded")
        ids = [new_run_id() for _ in range(stored)]
        with Store(server.home) as store:
            run, steps, attempts = store.find_run(model), store.steps(model), store.attempts(model)
            for number, id in enumerate(ids):
                copy = replace(run, id=id, user=f"user-{number % USERS}")
                store.write(id, run=copy, steps=steps, attempts=attempts)
        client, own, seconds = server.user("user-0"), ids[::USERS], []
        for call in range(CALLS):
            started = time.perf_counter()
            client.ok("GET", path.format(run=own[call % len(own)]))
            seconds.append(time.perf_counter() - started)
        return statistics.quantiles(seconds, n=20)[-1]


def races():
    for title, path in (
        ("list", "/runs"),
        ("filter", "/runs?state=succeeded&pipeline=bench"),
        ("status", "/runs/{run}"),
    ):
        runners = {
            "jobcube": lambda work, path=path: p95(path, 10_000),
            "with 1,000 runs": lambda work, path=path: p95(path, 1000),
            "50 ms": lambda work: GOAL_SECONDS,
        }
        yield Race(f"HTTP {title}, 10,000 runs, p95", None, runners, {"50 ms": 1})
