"""Seconds until all three replicas of a PyTorch step run their command, beside bare pods that do the same."""

import secrets
import time
from functools import partial

from tests.benchmarks.cluster import own_cluster
from tests.benchmarks.racing import Race, timed
from tests.support import wait_for
from tests.support.cli import JOBCUBE
from tests.support.cluster import BUSYBOX, KUBECONFIG
from tests.training.steps import OPERATOR_PODS, TORCH, step


def until_all_run(cluster, start, work):
    race = secrets.token_hex(4)
    started = time.time()
    start(cluster, f"touch /marks/{race}-$(hostname)")
    marks = partial(cluster.namespace.volume.glob, f"{race}-*")
    wait_for(lambda: len([*marks()]) == 3, "three replicas")
    seconds = max(mark.stat().st_mtime for mark in marks()) - started
    cluster.namespace.kubectl("delete", "jobs", "--all")
    cluster.namespace.kubectl("delete", "pytorchjobs", "--all", check=False)
    cluster.settle(cluster.namespace.name)
    return seconds


def jobcube(way, cluster, command):
    cluster.namespace.configure(kubernetes={"training": way})
    source = {"name": "bench", "steps": {"train": step(TORCH, command, volumes=["work(pvc):/marks"])}}
    timed(JOBCUBE, "run", "bench.yaml", env=cluster.namespace.env, files={"bench.yaml": source})


def bare_pod(command):
    container = {"name": "pytorch", "image": BUSYBOX, "command": ["sh", "-c", command]}
    container["volumeMounts"] = [{"name": "marks", "mountPath": "/marks"}]
    volume = {"name": "marks", "persistentVolumeClaim": {"claimName": "work"}}
    spec = {"restartPolicy": "Never", "automountServiceAccountToken": False}
    return {"spec": spec | {"containers": [container], "volumes": [volume]}}


def bare_job(cluster, command):
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": bare_pod(command)}
    job = {"metadata": {"generateName": "bare-"}, "spec": spec}
    cluster.batch.create_namespaced_job(cluster.namespace.name, job, _preload_content=False).read()


def bare_pytorchjob(cluster, command):
    """The master must stay up, or its workers never start."""
    roles = {
        "Master": {"replicas": 1, "template": bare_pod(f"{command}; trap exit TERM; sleep 60 & wait")},
        "Worker": {"replicas": 2, "template": bare_pod(command)},
    }
    job = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": roles}}
    job["metadata"] = {"name": f"bare-{secrets.token_hex(4)}"}
    where = ("kubeflow.org", "v1", cluster.namespace.name, "pytorchjobs")
    cluster.custom.create_namespaced_custom_object(*where, job)


def races():
    if not KUBECONFIG:
        print("\nSkipped the training table: there is no cluster.")
        return
    with own_cluster() as cluster:
        floors = {"indexed": bare_job}
        if cluster.namespace.get(*OPERATOR_PODS):
            floors["operator"] = bare_pytorchjob
        for way, floor in floors.items():
            starts = {"jobcube": partial(jobcube, way), "bare pods": floor}
            runners = {name: partial(until_all_run, cluster, start) for name, start in starts.items()}
            yield Race(f"Three workers start: {way}", None, runners)
