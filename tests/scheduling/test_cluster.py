"""GPU steps on a real cluster whose nodes advertise two V100 and four A100."""

import json
import os
import signal
from itertools import accumulate
from typing import NamedTuple

import pytest

from jobcube.placement.quantities import parse_quantity
from tests.placement.builders import limits
from tests.support import wait_for, write
from tests.support.cluster import BUSYBOX
from tests.training.conftest import crds, operator, real_operator  # noqa: F401
from tests.training.steps import TF, TORCH, step

pytestmark = [pytest.mark.alone, pytest.mark.usefixtures("advertised")]

V100, A100 = "Tesla-V100-SXM2-16GB", "NVIDIA-A100-SXM4-40GB"
NODES = {V100: "node-2", A100: "node-3"}
# All nodes share one kernel, so its uptime is one clock for every pod.
TIMED = """
    note() { echo "$1=$2" >> "$JOBCUBE_OUTPUTS"; }
    note node "$K8S_NODE_NAME"; note began $(cat /proc/uptime); sleep 0.5; note ended $(cat /proc/uptime)
"""
HELD = "until [ -e /gate/go ]; do sleep 0.1; done"


def pipeline(name, **steps):
    return write(f"{name}.yaml", {"name": name, "workspace": "none", "steps": steps})


def gpu_step(gpu, run="true", **keys):
    return {"run": run, "resources": {"gpu": gpu}, **keys}


def occupy(namespace, name, node, count):
    """With a pod that jobcube knows nothing of."""
    main = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sleep", "600"],
        "resources": {"limits": limits(gpu=count)},
    }
    spec = {"containers": [main], "nodeName": node, "terminationGracePeriodSeconds": 0}
    namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


class Span(NamedTuple):
    user: str
    gpu_type: str
    cards: int
    began: float
    ended: float


def peak(spans, weight):
    changes = [(span.began, weight(span)) for span in spans] + [(span.ended, -weight(span)) for span in spans]
    return max(accumulate(change for _, change in sorted(changes)))


def test_sixty_steps_of_three_runners_keep_every_limit(jobcube, namespace, redis_server, tmp_path):
    namespace.configure(
        redis=redis_server.url,
        gpu_types={V100: {"max_concurrent": 1}, A100: {"queue": "large"}},
        queues={"large": {"max_gpus": 3}},
        users={"default": {"max_gpus": 2}},
    )
    kinds = {  # The request, how many, their cards, and the acceptable types.
        "any": (1, 11, 1, {V100, A100}),
        "either": ({"types": ["a100", "V100"]}, 4, 1, {V100, A100}),
        "small": ("2(V100)", 2, 2, {V100}),
        "roomy": ({"min_memory": "24Gi"}, 2, 1, {A100}),
        "pair": ("2(A100)", 1, 2, {A100}),
    }
    steps = {
        name: gpu_step(gpu, TIMED, for_each=list(range(count))) for name, (gpu, count, _, _) in kinds.items()
    }
    path = pipeline("sweep", **steps)
    runners = {}
    for user in ("nlp", "speech", "vision"):
        env = {"LOGNAME": user, "JOBCUBE_HOME": str(tmp_path / user)}
        with open(f"{user}.log", "w") as log:
            runners[user] = jobcube.start("run", path, "--parallelism", "20", "--json", env=env, stderr=log)
    listed = wait_for(
        lambda: redis_server.client().lrange("task_queue_v100", 0, -1), "waiting steps in Redis"
    )
    assert json.loads(listed[0])["step"].partition("[")[0] in kinds

    spans = []
    for user, runner in runners.items():
        report = json.loads(runner.communicate(timeout=280)[0])
        assert report["state"] == "succeeded", report
        for name, result in report["steps"].items():
            if name not in kinds:
                _, _, cards, acceptable = kinds[name.partition("[")[0]]
                outputs, gpu_type = result["outputs"], result["gpu_type"]
                assert gpu_type in acceptable
                assert outputs["node"] == NODES[gpu_type]
                spans.append(Span(user, gpu_type, cards, float(outputs["began"]), float(outputs["ended"])))
    assert len(spans) == 60
    # Each limit is below what the nodes could run, and was reached but never passed.
    assert peak(spans, lambda span: span.gpu_type == V100) == 1
    assert peak(spans, lambda span: span.cards * (span.gpu_type == A100)) == 3
    assert (
        max(peak([span for span in spans if span.user == user], lambda span: span.cards) for user in runners)
        == 2
    )
    assert jobcube.json("queue")["holders"] == []


def test_a_killed_runners_job_keeps_its_slot_even_when_redis_forgets(
    jobcube, namespace, redis_server, tmp_path
):
    namespace.configure(redis=redis_server.url, gpu_types={A100: {"max_concurrent": 1}})
    (tmp_path / "gate").mkdir()
    first = pipeline("first", a=gpu_step(1, HELD, volumes=f"{tmp_path}/gate(hostpath):/gate"))
    runner = jobcube.start("run", first, env={"JOBCUBE_HOME": str(tmp_path / "another")})
    wait_for(lambda: namespace.get("pods", "--field-selector=status.phase=Running"), "the first pod")
    os.kill(runner.pid, signal.SIGKILL)
    runner.wait()
    jobcube.start("run", pipeline("second", a=gpu_step(1)))

    def line():
        shown = jobcube.json("queue")
        return [each["runner"] for each in shown["holders"]], len(shown["waiting"])

    wait_for(lambda: line() == (["gone"], 1), "one holder and one waiter")
    redis_server.restart(keep_data=False)
    wait_for(lambda: line() == (["gone"], 1), "both to be back")
    assert len(namespace.get("jobs")) == 1
    (tmp_path / "gate" / "go").touch()
    jobcube.wait_for("succeeded")


@pytest.mark.parametrize("way", ["indexed", "operator"])
def test_the_replicas_of_a_training_step_take_their_cards_together(jobcube, namespace, request, way):
    if way == "operator":
        request.getfixturevalue("operator")
    namespace.configure(kubernetes={"training": way}, gpu_types={A100: {"max_gpus": 3}})
    # No replica ends before all three have met, and the two steps have room only in turn.
    meet = """
        touch "$JOBCUBE_STEP_DIR/$(hostname)"
        until [ "$(ls "$JOBCUBE_STEP_DIR" | wc -l)" = 3 ]; do sleep 0.1; done
        echo "$K8S_NODE_NAME has $TASK_RESOURCE_GPU"
    """
    size = {"cpu": 0.1, "memory": "64Mi", "gpu": "1(A100)"}
    steps = {
        "torch": step(TORCH, meet, {"num_worker": 3}, resources=size),
        "tf": step(TF, meet, {"num_worker": 2, "num_ps": 1}, resources=size),
    }
    results = jobcube.json("run", write("p.yaml", {"steps": steps}))["steps"]

    assert jobcube("logs", "last", "torch").stdout.count("node-3 has 1") == 3
    log = jobcube("logs", "last", "tf").stdout
    assert (log.count("node-3 has 1"), log.count(" has 0")) == (2, 1)  # A parameter server takes no card.
    first, second = sorted(results.values(), key=lambda result: result["started_at"])
    assert first["gpu_type"] == second["gpu_type"] == A100
    assert first["finished_at"] <= second["started_at"]
    assert jobcube.json("queue")["holders"] == []


@pytest.mark.usefixtures("crds")
def test_a_job_whose_operator_has_made_no_pod_yet_counts_when_redis_forgets(jobcube, namespace, redis_server):
    namespace.configure(redis=redis_server.url, gpu_types={A100: {"max_gpus": 2}})
    training = step(TORCH, "sleep 600", {"num_worker": 2}, resources={"cpu": 0.1, "gpu": 1})
    runner = jobcube.start("run", pipeline("first", a=training))
    wait_for(lambda: namespace.get("pytorchjobs"), "the job")
    runner.kill()
    runner.wait()
    redis_server.restart(keep_data=False)
    second = jobcube.json("run", pipeline("second", a=gpu_step(1)), "--detach")["id"]

    def reason():
        return jobcube.json("status", second)["steps"]["a"]["reason"] or ""

    wait_for(lambda: "has 2 of 2 GPUs in use" in reason(), "the job to be counted")
    namespace.kubectl("delete", "pytorchjobs", "--all")
    jobcube.wait_for("succeeded", run=second)


def test_cards_of_other_pods_count(jobcube, namespace):
    occupy(namespace, "small", "node-2", 2)
    path = pipeline("p", a=gpu_step({"types": ["V100", "A100"]}))
    assert jobcube.json("run", path)["steps"]["a"]["gpu_type"] == A100
    assert f"{V100}: other pods hold it" in jobcube("status", "last").stdout

    occupy(namespace, "large", "node-3", 4)
    jobcube("gpu", "add", "V100")
    jobcube("gpu", "add", "A100")
    run = jobcube.json("run", path, "--detach")["id"]
    assert "0 of 4 nvidia.com/gpu free" in jobcube.wait_for("queued", step="a")["steps"]["a"]["reason"]
    namespace.kubectl("delete", "pod", "small")
    assert jobcube.wait_for("succeeded", run=run)["steps"]["a"]["gpu_type"] == "V100"


def test_a_type_added_while_a_step_waits_is_taken_up(jobcube, namespace, tmp_path):
    (tmp_path / "gate").mkdir()
    jobcube("gpu", "add", "V100")
    held = gpu_step(2, HELD, volumes=f"{tmp_path}/gate(hostpath):/gate")
    jobcube.start("run", pipeline("p", held=held, pause={"run": "true"}, late=gpu_step(1, needs=["pause"])))
    assert "V100" in jobcube.wait_for("queued", step="late")["steps"]["late"]["reason"]
    jobcube("gpu", "add", "A100")
    assert jobcube.wait_for("succeeded", step="late")["steps"]["late"]["gpu_type"] == "A100"


def test_a_free_card_on_a_node_that_our_own_pods_have_filled_is_passed_over(jobcube, namespace, tmp_path):
    (tmp_path / "gate").mkdir()
    memory = parse_quantity(namespace.get("nodes")[0]["status"]["allocatable"]["memory"])
    size = {"resources": {"gpu": 1, "memory": int(0.6 * memory)}}
    held = gpu_step(1, HELD, volumes=f"{tmp_path}/gate(hostpath):/gate") | size
    jobcube.start("run", pipeline("first", a=held))
    assert jobcube.wait_for("running", step="a")["steps"]["a"]["gpu_type"] == V100
    assert jobcube.json("run", pipeline("second", a=gpu_step(1) | size))["steps"]["a"]["gpu_type"] == A100
    assert "it has free cards, but no room" in jobcube("status", "last").stdout


def test_the_impossible_is_refused_before_any_step_starts(jobcube, namespace):
    hard = {"requests.nvidia.com/gpu": "6"}
    namespace.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}
    )
    assert [each["outcome"] for each in jobcube.json("gpu", "discover")] == ["added", "added"]
    jobcube("gpu", "add", "H100", "--selector", "pool=h100", "--scales-from-zero")
    training = {"template": "pytorch_distributed_train_k8s", "resources": {"gpu": "1(V100)", "cpu": 0.1}}
    cases = {
        "many": (gpu_step("3(V100)"), "node-2: has 2 nvidia.com/gpu, and the pod asks for 3"),
        "lookalike": (gpu_step("1(A10)"), "there is no GPU type 'A10'"),
        "share": (gpu_step("0.5(A100)"), "cannot share cards"),
        "quota": (gpu_step("7(H100)"), "allows 6 of requests.nvidia.com/gpu, and this needs 7"),
        "selector": (gpu_step("1(A100)", node_selector={"zone": "mars"}), "lacks the label zone=mars"),
        "escape": (gpu_step("1(A100)", env={"NVIDIA_VISIBLE_DEVICES": "all"}), "escapes GPU accounting"),
        "memory": ({"run": "true", "resources": {"memory": "64Ti"}}, "the pod asks for 64Ti"),
        "gang": (training | {"args": {"command": "true", "num_worker": 3}}, "only 2 of the 3 replicas fit"),
    }
    steps = {name: case for name, (case, _) in cases.items()}
    path = pipeline("p", fine=gpu_step("1(V100)"), elastic=gpu_step("4(H100)"), **steps)
    lines = jobcube("run", path, code=2).stderr.splitlines()
    assert len(lines) == len(cases), lines
    for line, (name, (_, cause)) in zip(lines, cases.items(), strict=True):
        assert f"step {name}: can never start" in line
        assert cause in line
    assert namespace.objects() == []
