"""Evictions, deletions, dead runners and a failing API server: nothing is lost and nothing runs twice."""

import json

import pytest

from tests.kubernetes.steps import GATE, numbers, open_gate, pipeline, pod_of, reason_of, saved_log, workspace
from tests.support import wait_for
from tests.support.cluster import control

ONCE = 'echo started; [ "$JOBCUBE_ATTEMPT" != 1 ] || { trap "echo saved; exit 0" TERM; sleep 600 & wait; }'


def evict(namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
    namespace.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))


def replace_job(namespace, name):
    """As restoring a backup does: the same name and labels, and another UID."""
    job = json.loads(namespace.kubectl("get", "job", name, "-o", "json"))
    for metadata in (job["metadata"], job["spec"]["template"]["metadata"]):
        metadata["labels"] = {key: value for key, value in metadata["labels"].items() if "uid" not in key}
    del job["spec"]["selector"]
    namespace.kubectl("delete", "job", name, "--cascade=foreground")
    namespace.create(job | {"metadata": {"name": name, "labels": job["metadata"]["labels"]}, "status": {}})


def test_a_pod_that_is_taken_away_costs_no_retry_even_if_it_exits_0(tenant, namespace, jobcube, home):
    names = ("evicted", "deleted", "forced", "jobless")
    runner = jobcube.start("run", pipeline({name: {"run": ONCE} for name in names}))
    wait_for(lambda: all(saved_log(home, name) for name in names), "every step to start")
    pods = {name: pod_of(namespace, name)["metadata"] for name in names}

    evict(namespace, pods["evicted"]["name"])
    namespace.kubectl("delete", "pod", pods["deleted"]["name"], "--wait=false")
    namespace.kubectl("delete", "pod", pods["forced"]["name"], "--force", "--wait=false")
    namespace.kubectl("delete", "job", pods["jobless"]["ownerReferences"][0]["name"], "--wait=false")

    output = runner.communicate()[0]
    assert runner.returncode == 0, output
    assert "was evicted" in output
    assert "its pod was deleted" in output
    for name, step in jobcube.json("status", "last")["steps"].items():
        assert (step["attempts"], saved_log(home, name)) == (2, b"started\nsaved\n"), name
    assert namespace.objects() == []


def test_an_adopter_takes_results_and_logs_from_pods_or_from_the_workspace(tenant, namespace, jobcube, home):
    script = f"echo ran >>$JOBCUBE_STEP; seq 100; {GATE}; seq 101 200; echo answer=42 >>$JOBCUBE_OUTPUTS"
    steps = {name: {"run": script} for name in ("kept", "expired", "copied")}
    steps["running"] = {"run": script.replace(GATE, GATE.replace("gate", "later"))}
    runner = jobcube.start("run", pipeline(steps))
    wait_for(lambda: all(saved_log(home, name) == numbers(100) for name in steps), "the first lines")
    runner.kill()
    open_gate(namespace)
    wait_for(lambda: pod_of(namespace, "expired")["status"]["phase"] == "Succeeded", "the step to finish")
    job = pod_of(namespace, "expired")["metadata"]["ownerReferences"][0]["name"]
    namespace.kubectl("delete", "job", job, "--cascade=foreground")  # As its TTL would.
    wait_for(lambda: pod_of(namespace, "copied")["status"]["phase"] == "Succeeded", "the step to finish")
    replace_job(namespace, pod_of(namespace, "copied")["metadata"]["ownerReferences"][0]["name"])

    adopter = jobcube.start("resume", "last")
    jobcube.wait_for("succeeded", step="kept")
    (workspace(namespace) / "later").touch()

    assert adopter.wait() == 0, adopter.stdout.read()
    for name, step in jobcube.json("status", "last")["steps"].items():
        assert (step["attempts"], step["outputs"]) == (1, {"answer": "42"}), name
        assert saved_log(home, name) == numbers(200), name
        assert (workspace(namespace) / name).read_text() == "ran\n"
    assert namespace.objects() == []


def test_a_run_outlasts_an_outage_and_says_why_it_waits(proxy, namespace, jobcube, home):
    proxy.fail(r"^POST \S*/jobs\?(?!.*dryRun)", "lose")
    proxy.fail("^DELETE", 429, times=2)
    steps = {"a": {"run": f"echo ran >>count; seq 100; {GATE}; seq 101 200; touch over"}}
    runner = jobcube.start("run", pipeline(steps | {"b": {"run": "cat count", "needs": ["a"]}}))
    wait_for(lambda: saved_log(home, "a") == numbers(100), "the first lines")

    outage = proxy.fail("", 503, times=10**6)
    proxy.upset("expire")
    proxy.upset("cut", "/log")
    assert reason_of(jobcube, "a", "answers 503")["state"] == "running"
    open_gate(namespace)
    wait_for((workspace(namespace) / "over").exists, "the step to finish")
    outage.times = 0

    assert runner.wait() == 0, runner.stdout.read()
    assert (saved_log(home, "a"), saved_log(home, "b")) == (numbers(200), b"ran\n")
    assert namespace.objects() == []


def test_a_job_deleted_before_it_made_a_pod_is_not_waited_for(proxy, namespace, jobcube):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    namespace.create(quota | {"spec": {"hard": {"pods": "0"}}})
    namespace.configure(kubernetes={"workspace": "none"})
    proxy.fail("jobs.*watch=true", 503, times=3)
    runner = jobcube.start("run", pipeline({"a": {"run": "true"}}))
    [job] = wait_for(lambda: namespace.objects("jobs"), "the Job")

    namespace.kubectl("delete", job)
    wait_for(lambda: set(namespace.objects("jobs")) - {job}, "the next attempt")
    jobcube("cancel", "last")

    assert runner.wait() == 1
    assert namespace.objects() == []


@pytest.mark.alone
@pytest.mark.soak
def test_a_step_survives_a_restart_of_the_api_server(tenant, namespace, jobcube, home):
    runner = jobcube.start("run", pipeline({"a": {"run": f"seq 100; {GATE}; seq 101 200"}}))
    wait_for(lambda: saved_log(home, "a"), "the first lines")
    control("restart-apiserver")
    open_gate(namespace)
    assert runner.wait() == 0, runner.stdout.read()
    assert saved_log(home, "a") == numbers(200)


@pytest.mark.alone
@pytest.mark.soak
@pytest.mark.parametrize("fate", ["returns", "out of service"])
def test_a_step_on_a_lost_node_is_waited_for(tenant, namespace, jobcube, home, fate):
    runner = jobcube.start("run", pipeline({"a": {"run": f"echo started; {GATE}"}}))
    wait_for(lambda: saved_log(home, "a"), "the step to start")
    node = pod_of(namespace, "a")["spec"]["nodeName"]
    taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    control("freeze", node)
    try:
        assert reason_of(jobcube, "a", f"the node {node} has stopped answering")["attempts"] == 1
        if fate == "out of service":
            namespace.kubectl("taint", "node", node, taint)
            wait_for(lambda: saved_log(home, "a", attempt=2), "a second attempt", timeout=180)
    finally:
        namespace.kubectl("taint", "node", node, f"{taint}-", check=False)
        control("thaw", node)
        namespace.kubectl("wait", "--for=condition=Ready", f"node/{node}", "--timeout=90s")
    open_gate(namespace)
    assert runner.wait() == 0, runner.stdout.read()
    assert jobcube.json("status", "last")["steps"]["a"]["attempts"] == (1 if fate == "returns" else 2)
