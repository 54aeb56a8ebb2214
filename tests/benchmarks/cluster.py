"""jobcube, the floor, and Argo Workflows where the cluster has it."""

import contextlib
import json
import secrets
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.racing import Race, Work, jobcube
from tests.support import wait_for
from tests.support.cluster import BUSYBOX, KUBECONFIG, Namespace

ARGO = ("argoproj.io", "v1alpha1")


def changes(list_call, *args, labels):
    """Each new state of the objects with these labels, unparsed by the client, which is slow at that."""
    from kubernetes.watch.watch import iter_resp_lines

    # Two minutes with no change mean that nothing is working on them.
    limits = {"timeout_seconds": 3600, "_request_timeout": (10, 120)}
    response = list_call(*args, watch=True, label_selector=labels, _preload_content=False, **limits)
    with contextlib.closing(response):
        for line in filter(None, iter_resp_lines(response)):
            yield json.loads(line)["object"]
    raise SystemExit("the watch ended before the work did")


def container(work):
    return {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", work.command]}


class Cluster:
    def __init__(self, namespace):
        from kubernetes import client, config

        self.namespace = namespace
        api = config.new_client_from_config(KUBECONFIG)
        self.core, self.batch, self.custom = (
            client.CoreV1Api(api),
            client.BatchV1Api(api),
            client.CustomObjectsApi(api),
        )

    def settle(self, name, labels=""):
        """No runner pays for the clean-up of the one before it."""
        pods = partial(self.core.list_namespaced_pod, name, label_selector=labels, limit=1)
        wait_for(lambda: not pods().items, "pods to go", timeout=600)

    def jobcube(self, work):
        seconds = jobcube("run", work, env=self.namespace.env)
        self.settle(self.namespace.name)
        return seconds

    def floor(self, work):
        """Create Jobs, and move on when a container exits. No start-up, logs or clean-up are counted."""
        name, race = self.namespace.name, secrets.token_hex(4)
        pod = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "containers": [container(work)],
        }
        template = {"metadata": {"labels": {"race": race}}, "spec": pod}
        job = {"metadata": {"generateName": "floor-"}, "spec": {"backoffLimit": 0, "template": template}}
        at_once = 1 if work.shape == "chain" else work.at_once
        started, created, exited = time.perf_counter(), 0, set()
        pods = changes(self.core.list_namespaced_pod, name, labels=f"race={race}")
        while len(exited) < work.size:
            while created < min(work.size, len(exited) + at_once):
                self.batch.create_namespaced_job(name, job, _preload_content=False).read()
                created += 1
            changed = next(pods)
            for status in changed["status"].get("containerStatuses", []):
                if ending := status["state"].get("terminated"):
                    assert ending["exitCode"] == 0, ending
                    exited.add(changed["metadata"]["name"])
        seconds = time.perf_counter() - started
        self.batch.delete_collection_namespaced_job(name, propagation_policy="Background")
        self.settle(name)
        return seconds

    def argo_namespaces(self):
        found = self.core.list_config_map_for_all_namespaces(
            field_selector="metadata.name=workflow-controller-configmap"
        )
        return [each.metadata.namespace for each in found.items]

    def argo(self, name, work):
        """From the Workflow's creation to its success, in the namespace of its controller."""
        race = secrets.token_hex(4)
        if work.shape == "chain":
            steps = [[{"name": f"s{step}", "template": "shell"}] for step in range(work.size)]
        else:
            steps = [[{"name": "each", "template": "shell", "withSequence": {"count": str(work.size)}}]]
        templates = [{"name": "main", "steps": steps}, {"name": "shell", "container": container(work)}]
        workflow = {
            "apiVersion": "/".join(ARGO),
            "kind": "Workflow",
            "metadata": {"name": f"bench-{race}", "labels": {"race": race}},
            "spec": {"entrypoint": "main", "parallelism": work.at_once, "templates": templates},
        }
        workflows = (*ARGO, name, "workflows")
        started = time.perf_counter()
        self.custom.create_namespaced_custom_object(*workflows, workflow)
        for changed in changes(self.custom.list_namespaced_custom_object, *workflows, labels=f"race={race}"):
            status = changed.get("status", {})
            assert status.get("phase") not in ("Failed", "Error"), status.get("message")
            if status.get("phase") == "Succeeded":
                break
        seconds = time.perf_counter() - started
        assert status["progress"] == f"{work.size}/{work.size}", status["progress"]
        self.custom.delete_namespaced_custom_object(*workflows, f"bench-{race}")
        self.settle(name, f"workflows.argoproj.io/workflow=bench-{race}")
        return seconds


@contextlib.contextmanager
def own_cluster():
    """In a namespace of its own."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "cluster").mkdir()
        with contextlib.closing(Namespace(Path(root, "cluster"))) as namespace:
            yield Cluster(namespace)


def races():
    if not KUBECONFIG:
        print("\nSkipped the Kubernetes table: there is no cluster.")
        return
    with own_cluster() as cluster:
        runners = {
            "jobcube": cluster.jobcube,
            "floor": cluster.floor,
            **{f"Argo in {name}": partial(cluster.argo, name) for name in cluster.argo_namespaces()},
        }
        if not cluster.argo_namespaces():
            print("\nSkipped Argo Workflows: the cluster does not have it.")
        for title, work, slack, lead in [
            ("chain of 20", Work("chain", 20, 8), 1.2, 3.5),
            ("fan-out of 60", Work("fan-out", 60, 8), 1.15, 2),
        ]:
            goals = {"floor": 1 / slack, "Argo in argo-tuned": lead}
            yield Race(f"Kubernetes: {title}", work, dict(runners), goals)
