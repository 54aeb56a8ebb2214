import json
from pathlib import Path

import pytest
import yaml

from tests.placement.builders import container, gfd_node, hami_node, snapshot
from tests.support import write

SERVICE = """
    # A Service and what it serves.
    apiVersion: v1
    kind: Service
    spec: {ports: [{port: 80}]}
    ---
    apiVersion: serving.knative.dev/v1
    kind: Service
    spec:
      template:
        spec:
          nodeSelector:
          containers:
            - name: 模型
              resources: {limits: {nvidia.com/gpu: 8, nvidia.com/gpumem-percentage: 80}}
"""


@pytest.fixture
def nodes():
    Path("nodes.json").write_bytes(snapshot(hami_node("a", "NVIDIA A40"), gfd_node("b", "Tesla-T4", 2)))
    return "nodes.json"


def test_explain_reads_files_as_people_save_them(jobcube, nodes):
    path = write("service.yaml", SERVICE)
    clean = jobcube.json("gpu", "explain", path, "--snapshot", nodes)
    assert (clean["verdict"], clean["nodes"]) == ("never", [])
    assert "has 1 physical card" in clean["reasons"][0]
    for file in (path, Path(nodes)):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert jobcube.json("gpu", "explain", path, "--snapshot", nodes) == clean
    pod = json.dumps({"kind": "Pod", "spec": {"containers": [container(gpumem=300)]}})
    assert (
        jobcube("gpu", "explain", "-", "--snapshot", nodes, input=pod).stdout
        == "fits: it can start now on a\n"
    )


@pytest.mark.parametrize(
    ("manifest", "cluster", "message"),
    [
        ("kind: ConfigMap", None, "creates no pod"),
        ("kind: ConfigMap\n---\nkind: Pod\nkind: Job", None, "m.yaml:4: duplicate key"),
        (SERVICE, "items: []", "is not the output of `kubectl get nodes,pods -A -o json`"),
        (SERVICE, '{"items": []}', "lists no Node"),
    ],
)
def test_explain_names_bad_input(jobcube, nodes, manifest, cluster, message):
    nodes = write("other.json", cluster) if cluster else nodes
    assert message in jobcube("gpu", "explain", write("m.yaml", manifest), "--snapshot", nodes, code=2).stderr


def test_the_catalogue_is_shared_through_redis_and_wins_over_files(jobcube, nodes, redis_server, tmp_path):
    write(
        "jobcube.yaml",
        {"redis": redis_server.url, "gpu_types": {"small": {"aliases": ["T4"], "max_gpus": 1}}},
    )
    found = jobcube.json("gpu", "discover", "--snapshot", nodes)
    assert [(each["name"], each["outcome"]) for each in found] == [
        ("NVIDIA-A40", "added"),
        ("Tesla-T4", "known"),
    ]
    jobcube("gpu", "add", "SMALL", "--memory", "16Gi", "--toleration", "team=ml:NoSchedule")
    jobcube("gpu", "disable", "a40")
    large, small = jobcube.json("gpu", "list", env={"JOBCUBE_HOME": str(tmp_path / "another")})
    assert (large["name"], large["enabled"], large["queue"]) == ("NVIDIA-A40", False, "gpu-queue-a40")
    assert (small["memory"], small["max_gpus"], small["tolerations"][0]["value"]) == (16 << 30, 1, "ml")
    jobcube("gpu", "remove", "small")
    assert "did you mean 'NVIDIA-A40'" in jobcube("gpu", "remove", "NVIDIA-A4", code=2).stderr
    assert [each["name"] for each in jobcube.json("gpu", "list")] == ["NVIDIA-A40"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a b"], "cannot name a GPU type"),
        (["T4", "--memory", "16"], "has no unit"),
        (["T4", "--max-gpus", "-1"], "at least 0"),
        (["T4", "--resource-name", "nvidia.com.gpu"], "not a resource name"),
        (["T4", "--selector", "model=Tesla T4"], "not a valid node label"),
        (["T4", "--toleration", "team:NoSchedul"], "did you mean 'NoSchedule'"),
    ],
)
def test_add_refuses_a_slip(jobcube, arguments, message):
    assert message in jobcube("gpu", "add", *arguments, code=2).stderr


def test_a_limit_set_by_alias_binds_the_type_itself(jobcube):
    jobcube("gpu", "add", "Tesla-V100", "--alias", "V100")
    jobcube("gpu", "add", "v100", "--max-concurrent", "1")
    [listed] = jobcube.json("gpu", "list")
    assert (listed["name"], listed["max_concurrent"]) == ("Tesla-V100", 1)


def test_render_shows_the_first_choice_with_no_cluster(jobcube):
    write("v100.yaml", {"spec": {"template": {"spec": {"priorityClassName": "low"}}}})
    options = [
        "--alias",
        "V100",
        "--selector",
        "pool=v100",
        "--runtime-class",
        "nvidia",
        "--overlay",
        "v100.yaml",
    ]
    jobcube("gpu", "add", "NVIDIA-V100-16GB", *options)
    step = {"run": "true", "resources": {"gpu": "10G,0.5(v100)"}}
    rendered = jobcube("render", write("p.yaml", {"name": "p", "workspace": "none", "steps": {"a": step}}))
    (job,) = (each for each in yaml.safe_load_all(rendered.stdout) if each["kind"] == "Job")
    spec = job["spec"]["template"]["spec"]
    assert job["metadata"]["annotations"]["jobcube.io/gpu-type"] == "NVIDIA-V100-16GB"
    assert (spec["nodeSelector"], spec["runtimeClassName"]) == ({"pool": "v100"}, "nvidia")
    assert spec["priorityClassName"] == "low"
    limits = {name: int(amount) for name, amount in spec["containers"][0]["resources"]["limits"].items()}
    assert limits == {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 9537, "nvidia.com/gpucores": 50}


def test_render_with_no_catalogue_gives_another_vendors_step_no_nvidia_card(jobcube):
    step = {"run": "true", "resources": {"gpu": "1(npu,910)"}}
    rendered = jobcube("render", write("p.yaml", {"workspace": "none", "steps": {"a": step}})).stdout
    assert "resolved-at-submit/npu:" in rendered
    assert "nvidia.com/gpu:" not in rendered


def test_a_placeholders_text_does_not_name_a_queue(jobcube):
    step = {"run": "true", "queue": "gpu-queue-<run-time: x>"}
    assert "there is no queue" in jobcube("run", write("p.yaml", {"steps": {"a": step}}), code=None).output


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"] if check["status"] != "warning"}


def test_doctor_tries_redis_and_the_bucket(jobcube, redis_server, minio):
    storage = {"endpoint": minio.endpoint, "bucket": minio.bucket()}
    write("jobcube.yaml", {"redis": redis_server.url, "storage": storage})
    assert statuses(jobcube.json("doctor", env=minio.credentials)).items() >= {
        ("redis", "ok"),
        ("storage", "ok"),
    }
    write("jobcube.yaml", {"redis": redis_server.url, "storage": storage | {"bucket": "absent"}})
    redis_server.stop()
    report = jobcube.json("doctor", env=minio.credentials, code=1)
    assert statuses(report).items() >= {("redis", "failed"), ("storage", "failed")}
    assert redis_server.password not in json.dumps(report)
