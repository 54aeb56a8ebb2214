"""A stand-in for Kubeflow's Training Operator 1.9. test_recordings.py holds it to what the real one did.

It shares no logic with jobcube, whose client it only borrows. It knows restartPolicy Never alone.
"""

import asyncio
import contextlib
import copy
import json
import threading
from datetime import UTC, datetime

from jobcube.backends.kubernetes.api import PODS, ApiError, Resource
from jobcube.backends.kubernetes.client import Client
from jobcube.config.kubernetes import KubernetesSettings
from tests.support.cluster import BUSYBOX

PREFIX = "training.kubeflow.org/"
RESOURCES = {kind: Resource("kubeflow.org/v1", f"{kind.lower()}s") for kind in ("TFJob", "PyTorchJob")}
PORTS = {"TFJob": ("tfjob-port", 2222), "PyTorchJob": ("pytorchjob-port", 23456)}


def replica_specs(job):
    return job["spec"].get("tfReplicaSpecs") or job["spec"]["pytorchReplicaSpecs"]


def members(job):
    return [(role, index) for role, spec in replica_specs(job).items() for index in range(spec["replicas"])]


def name_of(job, role, index):
    return f"{job['metadata']['name']}-{role.lower()}-{index}"


def leader(job):
    return next((role for role in ("Chief", "Master") if role in replica_specs(job)), "Worker"), 0


def selector(job, role, index):
    return {
        f"{PREFIX}job-name": job["metadata"]["name"],
        f"{PREFIX}operator-name": f"{job['kind'].lower()}-controller",
        f"{PREFIX}replica-type": role.lower(),
        f"{PREFIX}replica-index": str(index),
    }


def metadata(job, role, index):
    owner = {key: job[key] for key in ("apiVersion", "kind")}
    owner |= {key: job["metadata"][key] for key in ("name", "uid")}
    return {
        "name": name_of(job, role, index),
        "namespace": job["metadata"]["namespace"],
        "labels": selector(job, role, index),
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }


def environment(job, role, index):
    total, port = len(members(job)), str(PORTS[job["kind"]][1])
    if job["kind"] == "TFJob":
        cluster = {}
        for member in sorted(members(job)):
            address = f"{name_of(job, *member)}.{job['metadata']['namespace']}.svc:{port}"
            cluster.setdefault(member[0].lower(), []).append(address)
        config = {"cluster": cluster, "task": {"type": role.lower(), "index": index}, "environment": "cloud"}
        return {"TF_CONFIG": json.dumps(config, separators=(",", ":"))} if total > 1 else {}
    processes, env = job["spec"].get("nprocPerNode", "auto"), {"PYTHONUNBUFFERED": "1"}
    if "Master" in replica_specs(job):
        master, rank = name_of(job, "Master", 0), str(index + (role == "Worker"))
        env |= {
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,
            "MASTER_ADDR": master,
            "PET_MASTER_ADDR": master,
        }
        env["WORLD_SIZE"] = str(total * (int(processes) if processes.isdigit() else 1))
        env |= {"RANK": rank, "PET_NODE_RANK": rank}
    return env | {"PET_NPROC_PER_NODE": processes, "PET_NNODES": str(total)}


def master_lookup(job):
    """The real init container's pace. Busybox's nslookup needs the full name."""
    name = f"{name_of(job, 'Master', 0)}.{job['metadata']['namespace']}.svc.cluster.local"
    script = f"for try in $(seq 100); do nslookup {name} && exit; sleep 2; done; exit 1"
    sizes = {"limits": {"cpu": "100m", "memory": "20Mi"}, "requests": {"cpu": "50m", "memory": "10Mi"}}
    return {"name": "init-pytorch", "image": BUSYBOX, "command": ["sh", "-c", script], "resources": sizes}


def pod(job, role, index):
    template, own = copy.deepcopy(replica_specs(job)[role]["template"]), metadata(job, role, index)
    own["labels"] |= template.get("metadata", {}).get("labels", {})
    if (role, index) == leader(job):
        own["labels"][f"{PREFIX}job-role"] = "master"
    spec = template["spec"] | {"restartPolicy": replica_specs(job)[role]["restartPolicy"]}
    container = next(c for c in spec["containers"] if c["name"] in ("tensorflow", "pytorch"))
    port_name, port = PORTS[job["kind"]]
    container.setdefault("ports", [{"name": port_name, "containerPort": port, "protocol": "TCP"}])
    for name, value in environment(job, role, index).items():
        container.setdefault("env", []).append({"name": name, "value": value})
    if job["kind"] == "PyTorchJob" and role == "Worker" and "Master" in replica_specs(job):
        spec.setdefault("initContainers", []).append(master_lookup(job))
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template.get("metadata", {}) | own, "spec": spec}


def service(job, role, index):
    name, port = PORTS[job["kind"]]
    ports = [{"name": name, "protocol": "TCP", "port": port, "targetPort": port}]
    spec = {"clusterIP": "None", "selector": selector(job, role, index), "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata(job, role, index), "spec": spec}


def condition(job, phases):
    """The job's latest condition, from its pods' phases by name. A deleted pod counts as "Failed"."""
    phase = {member: phases.get(name_of(job, *member), "Pending") for member in members(job)}
    first = leader(job)
    if first[0] == "Worker" and (job["kind"] == "PyTorchJob" or "successPolicy" in job["spec"]):
        deciding = [value for (role, _), value in phase.items() if role == "Worker"]
    else:
        deciding = [phase[first]]
    if set(deciding) == {"Succeeded"}:
        return "Succeeded"
    if "Failed" in phase.values():
        return "Failed"
    leading = [value for (role, _), value in phase.items() if role == first[0]]
    return "Running" if "Running" in leading else "Created"


def advance(job, conditions, phases):
    """The conditions after one look at the pods. A finished job never changes again."""
    known, latest = [entry["type"] for entry in conditions], condition(job, phases)
    if latest in known or {"Succeeded", "Failed"} & set(known):
        return conditions
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    earlier = [entry | {"status": "False"} if entry["type"] == "Running" else entry for entry in conditions]
    return earlier + [
        {"type": kind, "status": "True", "reason": job["kind"] + kind, "lastTransitionTime": now}
        | {"lastUpdateTime": now, "message": f"{job['kind']} {job['metadata']['name']}: {kind.lower()}"}
        for kind in dict.fromkeys(["Created", latest])
        if kind not in known
    ]


class Controller:
    """Serves one namespace, so that tests can run side by side."""

    def __init__(self, namespace):
        self.client = Client(KubernetesSettings(namespace=namespace))
        self.jobs, self.conditions, self.phases = {}, {}, {}

    async def serve(self):
        changes = asyncio.Queue()

        async def forward(resource):
            async for change, item in self.client.watch(resource):
                if change != "SYNCED":
                    changes.put_nowait((resource, change, item))

        async with contextlib.aclosing(self), asyncio.TaskGroup() as tasks:
            for resource in (PODS, *RESOURCES.values()):
                tasks.create_task(forward(resource))
            while True:
                resource, change, item = await changes.get()
                await (self.pod_changed if resource is PODS else self.job_changed)(change, item)

    async def aclose(self):
        await self.client.close()

    async def job_changed(self, change, job):
        name = job["metadata"]["name"]
        if change == "DELETED":
            self.jobs.pop(name, None)
        elif change == "ADDED":
            self.jobs[name] = job
            for member in members(job):
                await self.client.create(pod(job, *member))
                await self.client.create(service(job, *member))
            await self.report(job)

    async def pod_changed(self, change, item):
        deleted = change == "DELETED" or "deletionTimestamp" in item["metadata"]
        self.phases[item["metadata"]["name"]] = "Failed" if deleted else item["status"]["phase"]
        if job := self.jobs.get(item["metadata"].get("labels", {}).get(f"{PREFIX}job-name")):
            await self.report(job)

    async def report(self, job):
        name = job["metadata"]["name"]
        before = self.conditions.get(name, [])
        self.conditions[name] = advance(job, before, self.phases)
        if self.conditions[name] != before:
            status = {"conditions": self.conditions[name], "replicaStatuses": {}}
            try:
                await self.client.patch(RESOURCES[job["kind"]], f"{name}/status", {"status": status})
            except ApiError as error:
                if error.status != 404:
                    raise


@contextlib.contextmanager
def serving(namespace):
    """Run a controller in a thread. Whatever made it fail is raised on the way out."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(Controller(namespace).serve())
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
        with contextlib.suppress(asyncio.CancelledError):
            task.result()
