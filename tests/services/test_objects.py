import json

import jsonschema
import pytest
import yaml

from tests.support import wait_for, write

KNATIVE = {"knative": True, "replicas": 0, "max_replicas": 3}
KSVC = "services.serving.knative.dev"


def pipeline(args, **keys):
    step = {"template": "deploy-service", "args": {"name": "web", "image": "model:1", **args}, **keys}
    return write("p.yaml", {"name": "p", "workspace": "none", "steps": {"serve": step}})


def rendered(jobcube, path):
    return [
        each for each in yaml.safe_load_all(jobcube("render", path).stdout) if each["kind"] != "ConfigMap"
    ]


def closed(schema):
    """As the API server reads a CRD's schema: a field that it does not name is a mistake."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if isinstance(schema.get("properties"), dict) and not schema.get(
            "x-kubernetes-preserve-unknown-fields"
        ):
            schema.setdefault("additionalProperties", False)
    return schema


def test_with_no_command_a_deployment_runs_the_entry_point(jobcube):
    deployment, service = rendered(jobcube, pipeline({"port": 6001, "replicas": 2}, resources={"gpu": 1}))
    pod = deployment["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert not {"command", "args"} & container.keys()
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert {"name": "PORT", "value": "6001"} in container["env"]
    assert container["ports"] == [{"name": service["spec"]["ports"][0]["targetPort"], "containerPort": 6001}]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert deployment["spec"]["replicas"] == 2


def test_a_lone_replica_that_is_replaced_in_place_ends_before_the_next_starts(jobcube):
    deployment, _ = rendered(jobcube, pipeline({"replace_in_place": True}))
    assert deployment["spec"]["strategy"] == {"type": "Recreate"}


def test_the_knative_object_fits_its_upstream_schema(jobcube, shared_data):
    crd = yaml.safe_load((shared_data / "kubernetes/crds/serving.knative.dev_services.yaml").read_text())
    validator = jsonschema.Draft4Validator(closed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))
    keys = {
        "resources": {"gpu": "1(V100)"},
        "volumes": ["reid(pvc):/home/data"],
        "secrets": {"TOKEN": "chat/token"},
    }
    [service] = rendered(jobcube, pipeline(KNATIVE | {"command": "serve", "health_path": "/ok"}, **keys))
    template = service["spec"]["template"]
    assert [error.message for error in validator.iter_errors(service)] == []
    assert template["spec"]["containerConcurrency"] == 40
    scaling = {
        key.rpartition("/")[2]: value
        for key, value in template["metadata"]["annotations"].items()
        if "autoscaling" in key
    }
    assert scaling == {
        "class": "kpa.autoscaling.knative.dev",
        "metric": "concurrency",
        "target": "40",
        "min-scale": "0",
        "initial-scale": "1",
        "max-scale": "3",
        "scale-down-delay": "40s",
    }
    template["spec"]["restartPolicy"] = "Always"
    assert not validator.is_valid(service)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"replicas": 0}, "'replicas' must be a whole number from 1"),
        ({"max_replicas": 2}, "only Knative scales"),
        (KNATIVE | {"replicas": 4}, "'max_replicas' must be a whole number from 4"),
        (KNATIVE | {"replace_in_place": True}, "cannot replace in place"),
        ({"health_path": "/a b"}, "must be the path of a URL"),
    ],
)
def test_arguments_that_cannot_work_are_refused(jobcube, args, message):
    assert message in jobcube("validate", pipeline(args), code=2).stderr


@pytest.mark.cluster
def test_a_knative_rollout_follows_its_status(cluster, jobcube, shared_data):
    """The API server has upstream's CRD and no controller, so the test writes the status."""
    namespace = cluster.namespace
    namespace.kubectl(
        "apply", "--server-side", "-f", shared_data / "kubernetes/crds/serving.knative.dev_services.yaml"
    )
    wait_for(lambda: "ksvc" in namespace.kubectl("api-resources", check=False), "the CRD")
    namespace.configure(kubernetes={"start_grace": 60})
    url = "http://web.example"

    def report(generation, **ready):
        wait_for(
            lambda: [each for each in namespace.get(KSVC) if each["metadata"]["generation"] == generation],
            "a change",
        )
        status = {"observedGeneration": generation, "url": url, "conditions": [{"type": "Ready", **ready}]}
        namespace.kubectl(
            "patch", KSVC, "web", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
        )

    first = jobcube.json("run", pipeline(KNATIVE), "--detach")["id"]
    report(1, status="True")
    assert jobcube.wait_for("succeeded", run=first)["steps"]["serve"]["outputs"] == {"url": url}
    assert [(each["state"], each["replicas"]) for each in cluster.services()] == [("idle", 3)]

    namespace.configure(kubernetes={"start_grace": 1})
    [before] = namespace.get(KSVC)
    second = jobcube.json("run", pipeline(KNATIVE | {"image": "model:2"}), "--detach")["id"]
    report(2, status="False", message="Unable to fetch image")
    report(3, status="True")
    assert (
        "Knative reports: Unable to fetch image"
        in jobcube.wait_for("failed", run=second)["steps"]["serve"]["reason"]
    )
    assert namespace.get(KSVC)[0]["spec"] == before["spec"]
    jobcube("service", "delete", "web")
    assert namespace.get(KSVC) == []
