"""The image and the chart, on a real cluster, through the steps by which a new GPU type is verified."""

import base64
import json
import re
import secrets
import subprocess

import httpx
import pytest
import redis

from tests.server.harness import Client
from tests.support import REPO, program, wait_for, write
from tests.support.cluster import BUSYBOX, PYTHON, SCIENCE, control, offline_build_options

V100 = "NVIDIA-V100-16GB"
CELL = """
import os, time
with open("ran", "a") as file: print("once", file=file)
print("token:", os.environ["CALLBACK_TOKEN"], flush=True)
while not os.path.exists("go"): time.sleep(0.1)
"""


def call(name, *args):
    done = subprocess.run([program(name), *map(str, args)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def images(namespace, tmp_path):
    """The server's, and this machine's Redis, since the cluster can pull nothing."""
    server, store = (f"localhost/{name}-{secrets.token_hex(4)}:1" for name in ("server", "redis"))
    options = [
        f"--build-context=jobcube={REPO}",
        f"--build-arg=BASE_IMAGE={PYTHON}",
        *offline_build_options(),
    ]
    call("buildah", "build", "--quiet", "--tag", server, *options, REPO / "images" / "server")
    binary = program("redis-server")
    (tmp_path / "root").mkdir()
    libraries = re.findall(r"/\S+", call("ldd", binary))
    call("cp", "-L", "--parents", binary, *libraries, tmp_path / "root")
    search = ":".join({library.rpartition("/")[0] for library in libraries})  # The image has no ld.so.cache.
    write("Dockerfile", f"FROM {BUSYBOX}\nCOPY root /\nENV LD_LIBRARY_PATH={search}\n")
    call("buildah", "build", "--quiet", "--tag", store, ".")
    control("load-on", "node-1", server)
    control("load", store)
    call("buildah", "rmi", server, store)
    return server, store


@pytest.fixture
def release(namespace, images, minio, tmp_path):
    for claim in ("state", "queues"):
        (tmp_path / claim).mkdir()
        (tmp_path / claim).chmod(0o777)
        namespace.claim(claim, tmp_path / claim)
    namespace.secret("s3", **minio.credentials)
    selector = {"nvidia.com/gpu.product": "Tesla-V100-SXM2-16GB"}
    values = {
        "image": images[0],
        "nodeSelector": {"kubernetes.io/hostname": "node-1"},
        "workspaceClaim": "work",
        "state": {"existingClaim": "state"},
        "redis": {"enabled": True, "image": images[1], "existingClaim": "queues"},
        "rbac": {"readAllPods": True},
        "gpu": {"types": [{"type": V100, "queue": "gpu-queue-v100", "node_selector": selector}]},
        "settings": {
            "images": {"python:3.12-slim": SCIENCE},
            "queues": {"gpu-queue-v100": {"redis_key": "task_queue_v100"}},
            "storage": {"bucket": (bucket := minio.bucket()), "endpoint": minio.endpoint, "secret": "s3"},
            "serve": {"policy": {"default_cpu": "500m"}},
        },
    }
    where = ("--namespace", namespace.name)
    call("helm", "install", "jobcube", REPO / "images" / "chart", *where, "-f", write("values.yaml", values))
    yield bucket
    print(namespace.kubectl("logs", "jobcube-0", check=False), namespace.kubectl("get", "pods,events"))
    call("helm", "uninstall", "jobcube", *where)


def answers(url):
    try:
        return httpx.get(f"{url}/healthz", timeout=1).is_success
    except httpx.TransportError:
        return False


@pytest.mark.alone
def test_a_notebook_runs_on_a_gpu_and_outlives_the_servers_pod(namespace, release, minio):
    address = {each["metadata"]["name"]: each["spec"]["clusterIP"] for each in namespace.get("services")}
    url = f"http://{address['jobcube']}"
    wait_for(lambda: answers(url), "the server", timeout=120)
    admin = Client(url, re.search(r"jc_\S+", namespace.kubectl("logs", "jobcube-0"))[0])
    user = Client(url, admin.ok("POST", "/admin/tokens", json={"user": "vision"})["token"])
    wait_for(lambda: admin.get("/queues").is_success, "Redis")
    admin.ok("POST", "/admin/gpus", json={"type": V100, "enabled": True, "max_concurrent": 1})
    [listed] = admin.ok("GET", "/admin/gpus")
    assert (listed["type"], listed["enabled"], listed["cards"]) == (V100, True, 2)
    account = f"--as=system:serviceaccount:{namespace.name}:jobcube"
    assert namespace.kubectl("auth", "can-i", "get", "secrets", account, check=False) == "no\n"

    cell = {
        "cell_type": "code",
        "id": "a",
        "metadata": {},
        "outputs": [],
        "execution_count": None,
        "source": CELL,
    }
    notebook = json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]})
    gpu = {"gpuRequired": "true", "gpuType": V100}
    first = user.ok("POST", "/runs", files={"notebook": ("input.ipynb", notebook)}, data=gpu)["id"]
    user.wait_for(first, "running", "notebook")
    second = user.ok("POST", "/runs", data=gpu | {"template": "shell", "args": '{"command": "true"}'})["id"]
    user.wait_for(second, "queued", "shell")

    [secret] = namespace.get("secrets", "--field-selector=metadata.name=jobcube")
    password = base64.b64decode(secret["data"]["redis-password"]).decode()
    with redis.Redis(address["jobcube-redis"], password=password, decode_responses=True) as queue:
        [waiting] = queue.lrange("task_queue_v100", 0, -1)
    assert second in waiting
    [job] = namespace.get("jobs", "-l", f"jobcube.io/run={first}")
    assert job["metadata"]["annotations"]["jobcube.io/gpu-type"] == V100
    wait_for(lambda: user.ok("GET", "/gpus")[0]["free"] == 1, "a card to count as held")

    workspace = wait_for(lambda: next(namespace.volume.rglob("ran"), None), "the cell to start").parent
    namespace.kubectl("delete", "pod", "jobcube-0")
    wait_for(lambda: answers(url), "the new server", timeout=120)
    assert user.run(second)["steps"]["shell"]["state"] == "queued"
    (workspace / "go").touch()

    step = user.wait_for(first, "succeeded")["steps"]["notebook"]
    assert (step["attempts"], step["gpu_type"]) == (1, V100)
    assert user.get(f"/runs/{first}/file?path=ran").text == "once\n"
    [attempt] = user.ok("GET", f"/runs/{first}/attempts")
    assert attempt["callback"]["status"] == "COMPLETED"
    assert attempt["callback"]["resultPath"].startswith(f"s3://{release}/submissions/vision/")
    assert minio.fs.exists(attempt["callback"]["resultPath"])
    assert user.get(f"/runs/{first}/log?step=notebook").text.count("token: ***") == 1
    user.wait_for(second, "succeeded")
    samples = user.get(f"{url}/metrics").text
    assert float(re.search(rf'jobcube_gpu_hours_total{{type="{V100}",user="vision"}} (.*)', samples)[1]) > 0
