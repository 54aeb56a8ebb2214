"""Running, checking, resuming, the cache and `import`: small and large, by each way in."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.racing import Race, Work, command, jobcube, timed
from tests.benchmarks.server import serving
from tests.benchmarks.varied import varied
from tests.support import SHARED_DATA, write
from tests.support.cli import JOBCUBE


def in_python(call, **options):
    return command(sys.executable, "-c", f"import jobcube; assert {call}.state == 'succeeded'", **options)


def over_http(client, start, _):
    """From the first request to the end of the run's events."""
    started = time.perf_counter()
    run = start()
    client.get(f"/runs/{run}/events?follow=true").raise_for_status()
    seconds = time.perf_counter() - started
    assert client.run(run)["state"] == "succeeded"
    return seconds


def ways_to_run(path, server, env=None):
    """`env` names a state folder that lasts. The server has its own, and is already up."""
    return {
        "jobcube": command(JOBCUBE, "run", path, env=env),
        "Python": in_python(f"jobcube.run('{path}')", env=env),
        "HTTP": partial(over_http, server.admin, partial(server.admin.submit, path.read_text())),
    }


def run_races(folder, server, size):
    path = write(folder / f"{size}.yaml", varied(size))
    plain = {"as many steps of `true`": lambda _: jobcube("run", Work("tree", size, 2))}
    yield Race(f"Run {size:,} varied steps", None, ways_to_run(path, server) | plain)

    def resume():
        client.ok("POST", f"/runs/{run}/resume", json={})
        return run

    client = server.admin
    client.wait_for(run := client.submit(path.read_text()), "succeeded")
    timed(JOBCUBE, "run", path, env=(state := {"JOBCUBE_HOME": str(folder / "state")}))
    runners = {
        "jobcube": command(JOBCUBE, "resume", "last", env=state),
        "Python": in_python("jobcube.resume('last')", env=state),
        "HTTP": partial(over_http, client, resume),
    }
    yield Race(f"Resume {size:,} finished steps", None, runners)

    path = write(folder / f"cached-{size}.yaml", varied(size) | {"defaults": {"cache": True}})
    runners = ways_to_run(path, server, state) | {"first run": command(JOBCUBE, "run", path)}
    yield Race(f"{size:,} cache hits", None, runners, rehearse=lambda name, runner, work: runner(work))


def check_race(folder, size):
    path = write(folder / f"check-{size}.yaml", varied(size))
    runners = {
        "jobcube": command(JOBCUBE, "validate", path),
        "Python": command(sys.executable, "-c", f"import jobcube; jobcube.load('{path}')"),
        "as many steps of `true`": lambda _: jobcube("validate", Work("tree", size, 2)),
    }
    return Race(f"Check {size:,} varied steps", None, runners)


def import_race(folder, title, export):
    (path := folder / "export.json").write_text(json.dumps(export))
    return Race(title, None, {"jobcube": command(JOBCUBE, "import", path, "--out", "imported")})


def exported_pipeline(name, tasks):
    args = {"images": "ubuntu:22.04", "command": "echo {{creator}}"}
    graph = {f"t{task}": {"upstream": [f"t{task // 2}"] if task else []} for task in range(tasks)}
    return {
        "pipeline": {"name": name, "dag_json": graph},
        "tasks": [{"job_templete": "customize", "name": task, "args": args} for task in graph],
    }


def races():
    with tempfile.TemporaryDirectory() as root, serving() as server:
        folder = Path(root)
        for size in (10, 1000):
            yield from run_races(folder, server, size)
        for size in (10, 10_000):
            yield check_race(folder, size)
        for count in (1, 100):
            export = {f"p{number}": exported_pipeline(f"p{number}", 20) for number in range(count)}
            yield import_race(folder, f"Import {count} x 20 tasks", export)
        if samples := sorted((SHARED_DATA / "cube-studio" / "templates").glob("*.json")):
            export = {path.stem: json.loads(path.read_bytes()) for path in samples}
            yield import_race(folder, f"Import {len(samples)} registrations", export)
