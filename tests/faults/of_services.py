"""Faults of what jobcube talks to. Each function takes a service, and returns its faults."""

import json
import time

from tests.faults.promises import now
from tests.support import wait_for
from tests.support.cluster import control


def of_redis(redis):
    def restart_redis(trial, run):
        redis.restart(keep_data=True)

    def restart_redis_empty(trial, run):
        redis.restart(keep_data=False)

    def lose_runner_and_redis(trial, run):
        trial.kill(run)
        redis.restart(keep_data=False)

    return [restart_redis, restart_redis_empty, lose_runner_and_redis]


def away(name, server):
    def fault(trial, run):
        server.stop()
        time.sleep(trial.random.uniform(0.5, 3))
        server.start()

    fault.__name__ = f"take_{name}_away"
    return fault


def of_disk(disk):
    def fill_disk(trial, run):
        began = now()
        disk.fill()
        trial.moment()
        if trial.random.random() < 0.5:
            trial.submit()
        time.sleep(trial.random.random())
        disk.free()
        trial.ledger.full_disk.append((began, now()))

    return [fill_disk]


def of_requests(proxy):
    def refuse_requests(trial, run):
        outage = proxy.fail("", trial.random.choice([429, 500, 502, 503]), times=10**6)
        time.sleep(trial.random.uniform(0.2, 2))
        outage.times = 0

    def expire_token(trial, run):
        proxy.fail("", 401, times=2)

    def lose_replies(trial, run):
        proxy.fail(r"^POST (?!.*dryRun)", "lose", times=2)
        proxy.fail("^DELETE", "lose")

    def cut_streams(trial, run):
        proxy.upset("cut", "watch=true|follow=true")

    def expire_watches(trial, run):
        proxy.upset("expire")

    return [refuse_requests, expire_token, lose_replies, cut_streams, expire_watches]


def stalls(proxy):
    """A stall is noticed only after 25 s."""

    def stall_streams(trial, run):
        proxy.upset("stall", "watch=true|follow=true")

    return [stall_streams]


def _strike_a_pod(trial, run, strike):
    pods = trial.namespace.get("pods", "-l", f"jobcube.io/run={run['id']}")
    choice = trial.random.random()
    if pods:
        pod = pods[int(choice * len(pods))]["metadata"]
        with trial.stopping(run, pod.get("annotations", {}).get("jobcube.io/step"), lasts=3):
            strike(trial.namespace, pod)


def evict_pod(trial, run):
    def evict(namespace, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["name"]}}
        path = f"/api/v1/namespaces/{namespace.name}/pods/{pod['name']}/eviction"
        namespace.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction), check=False)

    _strike_a_pod(trial, run, evict)


def delete_pod(trial, run):
    _strike_a_pod(trial, run, lambda namespace, pod: _delete(namespace, "pod", pod["name"]))


def delete_job(trial, run):
    _strike_a_pod(trial, run, lambda namespace, pod: _delete(namespace, "job", pod["labels"]["job-name"]))


def evict_pod_without_runner(trial, run):
    trial.kill(run)
    evict_pod(trial, run)


def _delete(namespace, kind, name):
    namespace.kubectl("delete", kind, name, "--wait=false", "--ignore-not-found")


OF_PODS = [evict_pod, delete_pod, delete_job, evict_pod_without_runner]


def restart_api_server(trial, run):
    control("restart-apiserver")
    wait_for(
        lambda: trial.namespace.kubectl("get", "--raw", "/readyz", check=False) == "ok", "the API server"
    )


def pause_node(trial, run):
    node = f"node-{trial.random.randint(1, 3)}"
    control("freeze", node)
    try:
        time.sleep(trial.random.uniform(1, 8))
    finally:
        control("thaw", node)


OF_THE_CLUSTER = [restart_api_server, pause_node]
