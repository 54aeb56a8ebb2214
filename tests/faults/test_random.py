"""Faults at random moments. FAULT_SEED replays a trial, and FAULT_SCALE multiplies its length."""

import os
from pathlib import Path

import pytest

from tests.faults import of_processes, of_services, of_the_server
from tests.faults.trial import Trial
from tests.support.cluster import PYTHON

SCALE = float(os.environ.get("FAULT_SCALE") or 1)
LOCAL = [*of_processes.ON_BOTH_BACKENDS, of_processes.kill_step]


def lengths(short, long, *marks):
    soak = pytest.param(round(long * SCALE), id="soak", marks=[pytest.mark.soak, *marks])
    return pytest.mark.parametrize("count", [pytest.param(round(short * SCALE), id="short"), soak])


@lengths(8, 96)
def test_local_runs(jobcube, count):
    Trial(jobcube).go(LOCAL, count)


@pytest.mark.soak
def test_runs_on_a_disk_that_fills(disk, jobcube):
    Trial(jobcube).go(of_services.of_disk(disk), round(30 * SCALE))


@lengths(3, 30)
def test_a_servers_runs(jobcube, monkeypatch, count):
    of_the_server.ServerTrial(jobcube, monkeypatch).go(of_the_server.FAULTS, count)


@pytest.mark.soak
def test_local_runs_with_redis_s3_and_a_receiver(jobcube, redis_server, minio, receiver, monkeypatch):
    for name, value in minio.credentials.items():
        monkeypatch.setenv(name, value)
    storage = {"bucket": minio.bucket(), "endpoint": minio.endpoint}
    trial = Trial(jobcube, redis=redis_server.url, storage=storage, callback={"url": receiver.url})
    trial.steps["publish"] = {
        "template": "transfer",
        "args": {"source": "work.sh", "destination": "storage://{{ run.id }}"},
        "env": {"JOBCUBE_USES": "storage callback"},
        "retries": 3,
    }
    outages = [of_services.away("s3", minio), of_services.away("receiver", receiver)]
    trial.go([*LOCAL, *2 * (of_services.of_redis(redis_server) + outages)], round(44 * SCALE))

    told = {each.json["submissionId"] for each in receiver.requests if each.json["status"] == "COMPLETED"}
    assert told == trial.checked
    for run in trial.checked:
        assert minio.fs.cat(f"{storage['bucket']}/{run}") == Path("work.sh").read_bytes()


@lengths(2, 75, pytest.mark.alone)
def test_cluster_runs(jobcube, namespace, proxy, redis_server, count, request):
    faults = [*of_processes.ON_BOTH_BACKENDS, *of_services.OF_PODS, *of_services.of_requests(proxy)]
    faults += of_services.of_redis(redis_server)
    if request.node.get_closest_marker("alone"):
        faults += of_services.OF_THE_CLUSTER + of_services.stalls(proxy)
    Trial(jobcube, namespace, redis=redis_server.url, default_image=PYTHON).go(faults, count)
