"""A training template's image, started on its own as cube-studio or Argo would."""

import re
import secrets
import subprocess

import pytest
import yaml

from jobcube.cubestudio.launching import described_step
from jobcube.errors import InvalidInput
from tests.support import REPO, program, wait_for, write
from tests.support.cluster import BUSYBOX, KINDS, PYTHON, control, offline_build_options
from tests.training.steps import FOREVER, TF

TEMPLATE_ENV = {
    "NO_RESOURCE_CHECK": "true",
    "TASK_RESOURCE_CPU": "2",
    "TASK_RESOURCE_MEMORY": "4G",
    "TASK_RESOURCE_GPU": "0",
}
TRAIN = """
    import json, os
    task = json.loads(os.environ["TF_CONFIG"])["task"]
    print("worker", task["index"], "has", os.environ["TASK_RESOURCE_CPU"], os.environ["TASK_RESOURCE_MEMORY"])
"""


@pytest.fixture
def image(jobcube, namespace):
    tag = f"localhost/launcher-{secrets.token_hex(4)}:1"
    options = ["--builder", "buildah", "--tag", tag, "--base-image", PYTHON, "--", *offline_build_options()]
    jobcube("template", "build", TF, *options)
    control("load-on", "node-1", tag)
    subprocess.run([program("buildah"), "rmi", tag], check=True, capture_output=True)
    return tag


def launcher(name, image, *args):
    env = TEMPLATE_ENV | {
        "KFJ_CREATOR": "xxx",
        "KFJ_TASK_NAME": name,
        "KFJ_TASK_RESOURCE_CPU": "0.1",
        "KFJ_TASK_VOLUME_MOUNT": "work(pvc):/mnt",
    }
    container = {"name": "main", "image": image, "args": args}
    container["env"] = [{"name": key, "value": value} for key, value in env.items()]
    spec = {"serviceAccountName": "kubeflow-pipeline", "restartPolicy": "Never", "containers": [container]}
    spec["nodeName"] = "node-1"  # Only it has the image.
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


@pytest.mark.timeout(600)  # The build counts too.
def test_the_image_runs_a_job_from_inside_a_pod(namespace, image, operator):
    def exit_code(name):
        path = "jsonpath={.status.containerStatuses[0].state.terminated.exitCode}"
        return wait_for(
            lambda: namespace.kubectl("get", "pod", name, "-o", path), f"{name} to end", timeout=150
        )

    manual = (REPO / "docs" / "distributed-training.md").read_text()
    [role] = re.findall(r"```yaml\n(apiVersion: rbac.*?)```", manual, re.DOTALL)
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "kubeflow-pipeline"}}
    namespace.create(account, *yaml.safe_load_all(role))
    write(namespace.volume / "xxx" / "pytorchjob" / "xxx.py", TRAIN)
    example = ["--image", PYTHON, "--working_dir", "/mnt/xxx/pytorchjob/", "--command", "python3 xxx.py"]
    lone = ["--image", BUSYBOX, "--num_worker", "1", "--command"]
    namespace.create(
        launcher("example", image, *example, "--num_worker", "3"),
        launcher("fails", image, *lone, "echo '{{ as is }}'; exit 7"),
        launcher("stopped", image, *lone, f"echo training; {FOREVER}"),
    )

    assert exit_code("example") == "0", namespace.kubectl("logs", "example")
    lines = re.findall(r"worker-(\d) \| worker (\d) has 0.1 4G", namespace.kubectl("logs", "example"))
    assert sorted(lines) == [("0", "0"), ("1", "1"), ("2", "2")]
    assert exit_code("fails") == "1"
    assert re.search(r"\{\{ as is }}.*exited with code 7", namespace.kubectl("logs", "fails"), re.DOTALL)

    wait_for(lambda: "| training" in namespace.kubectl("logs", "stopped"), "the third job to run")
    [job], [pod] = namespace.get("tfjobs"), namespace.get("pods", "--field-selector", "metadata.name=stopped")
    assert [owner["uid"] for owner in job["metadata"]["ownerReferences"]] == [pod["metadata"]["uid"]]
    # The pod stays, so it is the launcher that must delete the job, and not the garbage collector.
    namespace.kubectl("exec", "stopped", "--", "sh", "-c", "kill -TERM 1", check=False)
    assert exit_code("stopped") == "143"
    assert namespace.objects(f"{KINDS},tfjobs") == ["pod/example", "pod/fails", "pod/stopped"]


def test_a_replica_runs_its_command_and_submits_nothing(jobcube, home):
    done = jobcube(
        "launch", REPO / "job-template" / TF, "--command", "echo ran", env={"JOBCUBE_ROLE": "worker"}
    )

    assert done.stdout == "ran\n"
    assert not home.exists()


def test_cube_studios_variables_describe_each_worker():
    env, notes = (
        {
            "KFJ_TASK_RESOURCE_CPU": "4~8",
            "KFJ_TASK_RESOURCE_MEMORY": "32",
            "KFJ_TASK_RESOURCE_GPU": "1(V100)",
            "KFJ_TASK_NODE_SELECTOR": "gpu=true;gpu-type=V100",
            "KFJ_TASK_VOLUME_MOUNT": "data(pvc):/data",
            "HUBSECRET": "hub,mirror",
            "SCHEDULER": "volcano",
        },
        [],
    )

    assert described_step(TEMPLATE_ENV | env, notes) == {
        "resources": {"cpu": "8", "memory": "32G", "gpu": "1"},
        "node_selector": {"gpu": "true", "gpu-type": "V100"},
        "volumes": ["data(pvc):/data"],
        "image_pull_secrets": ["hub", "mirror"],
        "pod": {"schedulerName": "volcano"},
    }
    assert described_step(TEMPLATE_ENV, notes) == {"resources": {"cpu": "2", "memory": "4G", "gpu": "0"}}
    with pytest.raises(InvalidInput, match="KFJ_TASK_RESOURCE_GPU: the gpu 'two' is invalid"):
        described_step({"KFJ_TASK_RESOURCE_GPU": "two"}, notes)
