"""pipelines/train-and-serve.yaml, with the real MinIO, PyTorch and a callback receiver."""

import shutil

import pytest
import yaml

from tests.support import REPO, installed, write
from tests.support.cluster import SCIENCE


@pytest.mark.cluster
def test_data_from_storage_becomes_a_prediction_over_http(cluster, jobcube, minio, receiver):
    bucket, namespace, torch = minio.bucket(), cluster.namespace, installed("pytorch")
    minio.fs.put_file(REPO / "pipelines/serving/points.csv", f"{bucket}/points.csv")
    namespace.secret("s3", **minio.credentials)
    namespace.configure(
        default_image="python:3.12-slim",
        images={"python:3.12-slim": SCIENCE},
        storage={"bucket": bucket, "endpoint": minio.endpoint, "secret": "s3"},
        callback={"url": receiver.url},
        kubernetes={"training": "indexed", "start_grace": 20},
    )
    source = yaml.safe_load((REPO / "pipelines/train-and-serve.yaml").read_text())
    shutil.copytree(REPO / "pipelines/serving", "serving")
    for name in ("fetch", "clean"):
        del source["steps"][name]["install"]  # The image has their packages, and the cluster no network.
    source["steps"]["train"] |= {
        "image": SCIENCE,
        "volumes": [f"{torch}(hostpath):{torch}"],
        "env": {"PATH": f"{torch}/bin:/usr/local/bin:/usr/bin:/bin"},
        "pod": {"containers": [{"resources": {"requests": {"cpu": "0.1"}, "limits": {"cpu": "2"}}}]},
    }
    run = jobcube.json("run", write("p.yaml", source), "-p", "source=storage://points.csv")

    assert run["steps"]["clean"]["outputs"]["rows"] == 57
    assert run["steps"]["ask"]["outputs"] == {"prediction": {"class": 1}}
    [callback] = receiver.requests
    assert callback.json["status"] == "COMPLETED"
    assert minio.fs.exists(callback.json["resultPath"])
    assert namespace.objects("jobs,deployments,services") == ["deployment.apps/points", "service/points"]
