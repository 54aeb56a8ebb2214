"""The objects of a training step, as the API server and Kubeflow's own client see them."""

import json
import subprocess

import pytest
import yaml

from tests.support import installed, wait_for, write
from tests.training.steps import TF, TORCH, Way, pipeline, step

READ_BACK = """
import json, sys
from kubeflow.training import TrainingClient

client, sizes = TrainingClient(namespace=sys.argv[1]), []
for kind, field in ("TFJob", "tf_replica_specs"), ("PyTorchJob", "pytorch_replica_specs"):
    for job in client.list_jobs(job_kind=kind):
        sizes.append({role: spec.replicas for role, spec in getattr(job.spec, field).items()})
print(json.dumps(sizes))
"""
EVERY_SHAPE = {
    "a-tf": step(TF, "true", {"chief": True, "num_ps": 2, "evaluator": True}),
    "b-torch": step(TORCH, "true", resources={"gpu": 2}),
    "c-Lone-" + "x" * 50: step(TORCH, "true", {"num_worker": 1}),
}


def render(jobcube, steps, **settings):
    config = write("settings.yaml", {"kubernetes": {"workspace": "none"} | settings})
    return list(yaml.safe_load_all(jobcube("render", pipeline(steps), "--config", config).stdout))


def of_kind(objects, *kinds):
    return [one for one in objects if one["kind"] in kinds]


def pod_templates(objects):
    for one in of_kind(objects, "Job", "TFJob", "PyTorchJob"):
        roles = (
            one["spec"].get("tfReplicaSpecs") or one["spec"].get("pytorchReplicaSpecs") or {"": one["spec"]}
        )
        yield from (role["template"] for role in roles.values())


def test_offline_auto_means_the_operator_with_the_templates_defaults(jobcube):
    steps = {"train": {"template": TF, "args": {"--command": "python3 train.py"}}}
    [job] = [one for one in render(jobcube, steps) if one["kind"] != "ConfigMap"]

    assert (job["apiVersion"], job["kind"]) == ("kubeflow.org/v1", "TFJob")
    [(role, workers)] = job["spec"]["tfReplicaSpecs"].items()
    [container] = workers["template"]["spec"]["containers"]
    assert (role, workers["replicas"], container["name"]) == ("Worker", 3, "tensorflow")
    assert container["image"].startswith("tensorflow/tensorflow:")
    assert container["resources"]["limits"] == {"cpu": "2", "memory": "4G"}


def test_gpus_set_the_processes_and_pass_over_parameter_servers(jobcube):
    size = {"cpu": 4, "gpu": 2}
    args = {"num_ps": 1, "evaluator": True, "evaluator_resources": {"gpu": 1, "cpu": "500m"}}
    steps = {"tf": step(TF, "true", args, resources=size), "torch": step(TORCH, "true", resources=size)}
    tf, torch = of_kind(render(jobcube, steps), "TFJob", "PyTorchJob")

    limits = [template["spec"]["containers"][0]["resources"]["limits"] for template in pod_templates([tf])]
    assert [(one["cpu"], one.get("nvidia.com/gpu")) for one in limits] == [
        ("4", "2"),
        ("4", None),
        ("0.5", "1"),
    ]
    assert torch["spec"]["nprocPerNode"] == "2"


@pytest.mark.parametrize("training", ["operator", "indexed"])
def test_a_group_can_be_handed_to_volcano_and_kueue(jobcube, training):
    steps = {"train": step(TORCH, "true")}
    objects = render(jobcube, steps, training=training, volcano_queue="research", kueue_queue="team")

    [gang] = of_kind(objects, "PodGroup")
    assert gang["spec"] == {"minMember": 3, "queue": "research"}
    assert [
        (one["spec"]["schedulerName"], one["metadata"]["annotations"]["scheduling.k8s.io/group-name"])
        for one in pod_templates(objects)
    ] == [("volcano", gang["metadata"]["name"])] * 2
    jobs = of_kind(objects, "Job", "PyTorchJob")
    assert {job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] for job in jobs} == {"team"}


def test_the_api_server_accepts_every_object_and_kubeflow_reads_the_jobs(jobcube, namespace, crds):
    hand_offs = {"volcano_queue": "research", "kueue_queue": "team"}
    for training, kinds in ("indexed", {"Job", "Service"}), ("operator", {"TFJob", "PyTorchJob"}):
        objects = render(jobcube, EVERY_SHAPE, training=training, **hand_offs)
        assert {one["kind"] for one in objects} == kinds | {"ConfigMap", "PodGroup"}
        rehearsal = ["--dry-run=server"] if training == "indexed" else []
        namespace.kubectl(
            "create", "--validate=strict", *rehearsal, "-f", "-", input=yaml.safe_dump_all(objects)
        )

    reader = [installed("kubeflow") / "bin" / "python", "-c", READ_BACK, namespace.name]
    assert json.loads(subprocess.check_output(reader)) == [
        {"Chief": 1, "Worker": 3, "PS": 2, "Evaluator": 1},
        {"Master": 1, "Worker": 2},
        {"Master": 1},
    ]


def test_a_crd_with_no_operator_behind_it_is_reported(jobcube, namespace, crds, real_operator):
    if real_operator:
        pytest.skip("this cluster has an operator")
    namespace.configure(kubernetes={"start_grace": 1})
    way = Way("operator", jobcube, namespace)
    result = way.run({"train": step(TF, "true", retries=3)}, code=1)["train"]

    assert "no operator has taken up its TFJob" in result["reason"]
    assert result["attempts"] == 1
    way.assert_nothing_is_left()


@pytest.mark.parametrize("way", [pytest.param("indexed", marks=pytest.mark.cluster)], indirect=True)
def test_a_replica_that_never_finds_a_quick_peer_still_runs(way, jobcube):
    """worker-1 gets a `getent` that finds no peer, as after a cached "no such name"."""
    blind = (
        '#!/bin/sh\n[ "$JOBCUBE_RANK" = 0 ] || case $2 in *-go.*) ;; *) exit 2 ;; esac\nexec nslookup "$2"\n'
    )
    way.namespace.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "dns"}, "data": {"getent": blind}}
    )
    patch = {
        "volumes": [{"name": "dns", "configMap": {"name": "dns", "defaultMode": 0o755}}],
        "containers": [{"volumeMounts": [{"name": "dns", "mountPath": "/usr/bin"}]}],
    }
    way.run({"train": step(TF, "echo ran", {"num_worker": 2}, pod=patch)})

    assert way.logs("train") == {"worker-0": ["ran"], "worker-1": ["ran"]}
    assert way.namespace.objects() == ["configmap/dns"]


@pytest.mark.alone
def test_auto_falls_back_to_indexed_jobs(jobcube, namespace, real_operator):
    if real_operator:
        pytest.skip("would remove a definition that this cluster needs")
    namespace.kubectl("delete", "crd", "tfjobs.kubeflow.org", "--ignore-not-found")
    wait_for(lambda: "tfjobs" not in namespace.kubectl("api-resources"), "TFJobs to be unknown")
    way, steps = Way("indexed", jobcube, namespace), {"train": step(TF, "hostname", {"num_worker": 1})}

    way.run(steps)
    assert [name.endswith("-worker-0") for [name] in way.logs("train").values()] == [True]
    namespace.configure(kubernetes={"training": "operator"})
    assert "does not serve" in jobcube("run", pipeline(steps), code=2).stderr
