"""The notebook and transfer templates, beside the bare tools that they use."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.racing import Race, timed
from tests.support import REPO, servers
from tests.support.cli import JOBCUBE

GOAL = 1 / 1.2
BARE_S3 = "import s3fs, sys; getattr(s3fs.S3FileSystem(), sys.argv[1])(*sys.argv[2:], recursive=True)"


def step(template, env=None, **args):
    pipeline = {"name": "bench", "steps": {"only": {"template": template, "args": args}}}
    return lambda _: timed(JOBCUBE, "run", "bench.yaml", env=env, files={"bench.yaml": pipeline})


def notebook_race():
    notebook, programs = REPO / "job-template/notebook/example.ipynb", Path(sys.executable).parent
    script = '"$1/papermill" "$2" out.ipynb -p limit 100 && "$1/jupyter-nbconvert" --to html out.ipynb'
    env = {"PYTHONPATH": str(REPO / "framework/jobcube/runtime")}
    runners = {
        "jobcube": step("notebook", notebook=str(notebook), parameters={"limit": 100}),
        "papermill, nbconvert": lambda _: timed("sh", "-c", script, "sh", programs, notebook, env=env),
    }
    return Race("Notebook", None, runners, {"papermill, nbconvert": GOAL})


def transfer_races(folder, minio):
    env = minio.credentials | {"MINIO_ENDPOINT": minio.endpoint, "AWS_ENDPOINT_URL": minio.endpoint}
    for title, count, size in (("512 MiB", 1, 2**29), ("2,000 x 64 KiB", 2000, 2**16)):
        data, url = folder / str(count), f"s3://{minio.bucket()}/data"
        data.mkdir()
        for index in range(count):
            (data / str(index)).write_bytes(os.urandom(size))
        for verb, method, source, target in (("up", "put", data, url), ("down", "get", url, "data")):
            bare = partial(timed, sys.executable, "-c", BARE_S3, method, f"{source}/", f"{target}/", env=env)
            runners = {
                "jobcube": step("transfer", env, source=str(source), destination=target),
                "s3fs": lambda _, bare=bare: bare(),
            }
            # The upload gives the download its source, also when that race is run alone.
            if verb == "down":
                minio.fs.put(f"{data}/", f"{url}/", recursive=True)
            yield Race(f"Transfer {title} {verb}", None, runners, {"s3fs": GOAL})


def races():
    yield notebook_race()
    with tempfile.TemporaryDirectory() as folder:
        minio = servers.Minio(Path(folder))
        minio.start()
        try:
            yield from transfer_races(Path(folder), minio)
        finally:
            minio.stop()
