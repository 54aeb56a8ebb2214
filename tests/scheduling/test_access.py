"""A cluster with HAMi's inventory, and one where the runner may see only its namespace."""

import base64
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from jobcube.scheduling.sites.kubernetes.doctor import ROLE
from tests.placement.builders import container, hami_node, pod
from tests.support import HOST, program, wait_for, write

pytestmark = [pytest.mark.alone, pytest.mark.usefixtures("advertised")]


def one_step(gpu):
    steps = {"a": {"run": "true", "resources": {"gpu": gpu}}}
    return write("p.yaml", {"name": "p", "workspace": "none", "steps": steps})


def checks(jobcube, code, **options):
    found = {}
    for check in jobcube.json("doctor", code=code, **options)["checks"]:
        found.setdefault((check["name"], check["status"]), []).append(check["detail"])
    return {key: "\n".join(details) for key, details in found.items()}


class Mutator(BaseHTTPRequestHandler):
    """The one thing that HAMi's webhook is probed for: it hands pods to its scheduler."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "add", "path": "/spec/schedulerName", "value": "hami-scheduler"}])
        review["response"] = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(patch.encode()).decode(),
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@pytest.fixture
def webhook(namespace):
    """A node with one shared card, and a webhook for the namespace that is ignored when it is down."""
    request = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=hook"
    request += f" -addext subjectAltName=IP:{HOST}"
    subprocess.run([program("openssl"), *request.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.crt", "tls.key")
    server = HTTPServer((HOST, 0), Mutator)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    authority = base64.b64encode(Path("tls.crt").read_bytes()).decode()
    hook = {
        "name": "vgpu.hami.io",
        "clientConfig": {"url": f"https://{HOST}:{server.server_port}", "caBundle": authority},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    node = hami_node(namespace.name, "NVIDIA A10") | {"apiVersion": "v1"}
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    namespace.create(kind | {"metadata": {"name": namespace.name}, "webhooks": [hook]}, node)
    wait_for(
        lambda: (
            not namespace.get("nodes", "--field-selector", f"metadata.name={namespace.name}")[0]["spec"].get(
                "taints"
            )
        ),
        "the node",
    )
    yield server
    server.shutdown()
    server.server_close()
    namespace.kubectl("delete", "mutatingwebhookconfigurations,nodes", namespace.name)


def test_hami_gets_its_resources_and_a_webhook_outage_is_named(jobcube, namespace, webhook):
    manifest = write("pod.yaml", pod(container(gpumem=300), metadata={"namespace": namespace.name}))
    wait_for(lambda: jobcube.json("gpu", "explain", manifest)["nodes"] == [namespace.name], "the webhook")
    found = checks(jobcube, 0)
    assert "its webhook answers" in found["hami", "ok"]
    assert found["workspace", "ok"] == "work(pvc)"

    runner = jobcube.start("run", one_step("4Gi,0.3(a10)"))
    (created,) = wait_for(lambda: namespace.get("pods"), "the step's pod")
    wanted = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4096", "nvidia.com/gpucores": "30"}
    assert created["spec"]["containers"][0]["resources"]["limits"] == wanted
    assert created["metadata"]["annotations"]["nvidia.com/nouse-gputype"] == "NVIDIA A100"
    jobcube("cancel", "last")
    runner.wait()

    webhook.shutdown()
    webhook.server_close()
    cause = "webhook is not mutating pods"
    assert cause in jobcube.json("gpu", "explain", manifest)["reasons"][0]
    assert cause in jobcube("run", "p.yaml", code=2).stderr
    assert cause in checks(jobcube, 1)["hami", "failed"]


def test_without_the_right_to_list_nodes_the_check_is_skipped_and_the_step_runs(jobcube, namespace):
    namespace.kubectl("create", "serviceaccount", "runner")
    kubeconfig = yaml.safe_load(namespace.kubectl("config", "view", "--flatten", "--minify"))
    kubeconfig["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "runner").strip()}
    env = {"KUBECONFIG": str(write("kubeconfig", kubeconfig))}
    assert "create jobs" in checks(jobcube, 1, env=env)["rights", "failed"]

    namespace.kubectl("create", "-f", ROLE)
    account = f"--serviceaccount={namespace.name}:runner"
    namespace.kubectl("create", "rolebinding", "runner", "--role=jobcube", account)
    found = checks(jobcube, 0, env=env)
    assert "nodes" in found["rights", "warning"]
    assert "jobcube gpu add" in jobcube("run", one_step("1(V100)"), env=env, code=2).stderr
    jobcube("gpu", "add", "V100", "--selector", "kubernetes.io/hostname=node-2")
    result = jobcube("run", "p.yaml", "--json", env=env)
    assert "skipped, since you may not list nodes" in result.stderr
    assert result.json["steps"]["a"]["gpu_type"] == "V100"
