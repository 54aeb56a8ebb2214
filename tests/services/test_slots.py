import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from jobcube.queues import Grant, Option
from jobcube.resources import Placement
from jobcube.scheduling.offers import Offer, Request
from jobcube.scheduling.services import credited
from jobcube.scheduling.slots import Slot
from jobcube.workload import Attempt, Program, Role, Task
from tests.scheduling.test_local import T4, cards  # noqa: F401
from tests.support import program, wait_for, write

IN_PLACE = {"replace_in_place": True}
A100 = {"node_selector": {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}}  # The node has four.
ONE_CARD = {"gpu": "1(A100)"}


@contextmanager
def census(namespace):
    """Gives a list that is then filled with the readiness of every live pod, after each change to any."""
    columns = "{.type},{.object.metadata.name},{.object.status.phase},{.object.metadata.deletionTimestamp},"
    columns += '{.object.status.containerStatuses[0].ready}{"\\n"}'
    command = [program("kubectl"), "--kubeconfig", namespace.kubeconfig, "-n", namespace.name, "get", "pods"]
    command += ["--watch", "--output-watch-events", "-o", f"jsonpath={columns}"]
    moments, pods, log = [], {}, Path("pods.csv")
    with log.open("w") as file, subprocess.Popen(command, stdout=file) as watch:
        try:
            wait_for(log.read_text, "the watch to begin")
            yield moments
        finally:
            watch.terminate()
    for line in log.read_text().splitlines():
        change, name, phase, leaving, ready = line.split(",")
        pods[name] = ready == "true" and not leaving
        if change == "DELETED" or phase in ("Succeeded", "Failed"):
            del pods[name]
        if moments or change != "ADDED" or phase == "Pending":  # After the listing of those that exist.
            moments.append(list(pods.values()))


def job(gpus):
    return write("job.yaml", {"steps": {"a": {"run": "true", "resources": {"gpu": gpus}}}})


@pytest.mark.parametrize(
    ("most", "args", "extra"),
    [
        (3, {"replicas": 3}, 1),
        (5, {"replicas": 5}, 3),
        (3, {"replicas": 3} | IN_PLACE, 0),
        (3, {"replicas": 0, "max_replicas": 3, "knative": True}, 3),
    ],
)
def test_the_room_that_an_update_of_three_replicas_needs(most, args, extra):
    def version(replicas, **fields):
        return Attempt(run="r", step="serve", number=1, roles=(Role("replica", replicas),), **fields)

    previous = version(3, placement=Placement(slot=str(Slot("store", Grant(queue="q", gpus=3)))))
    request = Request(version(most), Task(program=Program("web", "."), args=args), replaces=previous)
    offer = credited(Offer(Option(queue="q", gpus=most), Placement()), request)
    assert (offer.option.gpus, offer.lasting.gpus) == (extra, most)


def test_local_cards_pass_from_version_to_version(local, jobcube, cards):  # noqa: F811
    cards(T4, T4)
    write("jobcube.yaml", {"users": {"default": {"max_concurrent": 1}}})  # A service is one step throughout.
    show = 'echo "$CUDA_VISIBLE_DEVICES" > index.html'
    seen = []
    for version, gpus, args in (("one", 1, {}), ("two", 1, {}), ("three", 2, IN_PLACE)):
        run = local.deploy(version, show, args, resources={"gpu": gpus})
        seen.append(local.answer(run["steps"]["serve"]["outputs"]["url"]).strip())
        assert local.held() == [(run["id"], gpus, "none")]
    assert seen[0] != seen[1]
    assert seen[2] == f"{seen[1]},{seen[0]}"

    refusal = jobcube("run", local.pipeline("four", resources={"gpu": 1}), code=2).stderr
    assert "no room to update the service 'web'" in refusal
    assert "replace_in_place" in refusal
    local.deploy("bad", "exit 1", IN_PLACE, resources={"gpu": 1}, code=1)
    assert local.held() == [(run["id"], 2, "none")]

    waiting = jobcube.json("run", job(1), "--detach")["id"]
    assert "services hold" in jobcube.wait_for("queued", step="a", run=waiting)["steps"]["a"]["reason"]
    for process in psutil.process_iter(["environ", "cmdline"]):
        env, command = process.info["environ"] or {}, process.info["cmdline"]
        if env.get("JOBCUBE_RUN_ID") == run["id"] and command[:1] == ["python"]:
            os.kill(process.pid, signal.SIGKILL)
    jobcube.wait_for("succeeded", run=waiting)
    assert local.services()[0]["state"] == "stopped"


@pytest.mark.alone
@pytest.mark.cluster
def test_a_service_holds_its_gpus_until_it_is_deleted_even_by_hand(
    cluster,
    jobcube,
    advertised,
    redis_server,
):
    cluster.namespace.configure(redis=redis_server.url, gpu_types={"A100": A100 | {"max_gpus": 2}})
    size, two = ONE_CARD, {"replicas": 2}
    first = cluster.deploy("one", args=two, resources=size)
    assert cluster.held() == [(first["id"], 2, "none")]
    refusal = jobcube("run", cluster.pipeline("two", args=two, resources=size), code=2).stderr
    assert "type A100 is limited to 2 GPUs, of which services hold 2, and the step needs 1" in refusal

    with census(cluster.namespace) as moments:
        second = cluster.deploy("two", args=two | IN_PLACE, resources=size)
    assert max(map(len, moments)) == 2
    assert min(map(sum, moments)) == 1
    assert cluster.held() == [(second["id"], 2, "none")]
    assert [pod["spec"]["nodeName"] for pod in cluster.namespace.get("pods")] == ["node-3"] * 2

    redis_server.restart(keep_data=False)
    waiting = jobcube.json("run", job("1(A100)"), "--detach")["id"]
    wait_for(
        lambda: "services hold 2" in (jobcube.json("status", waiting)["steps"]["a"]["reason"] or ""),
        "its reason",
    )
    cluster.namespace.kubectl("delete", "deployment", "web")
    jobcube.wait_for("succeeded", run=waiting)
    wait_for(lambda: not cluster.namespace.objects(), "all that the Deployment owned to go")


@pytest.mark.alone
@pytest.mark.cluster
@pytest.mark.usefixtures("advertised")
def test_updates_and_their_undoing_never_pass_the_limit_though_a_card_is_free(cluster, jobcube):
    namespace, two = cluster.namespace, {"replicas": 2}
    namespace.configure(gpu_types={"A100": A100 | {"max_gpus": 3}})
    cluster.deploy("one", resources=ONE_CARD)
    with census(namespace) as moments:
        grown = cluster.deploy("two", "[ ! -e broken ]", two, resources=ONE_CARD)
    assert max(map(len, moments)) == 2  # The old version's own replicas are not multiplied first.
    [resting] = namespace.get("deployments")

    with census(namespace) as moments:
        # Its first replica serves and its second exits, so it is undone from half way.
        runner = jobcube.start("run", cluster.pipeline("bad", "mkdir first", two, resources=ONE_CARD))
        wait_for(lambda: len(namespace.get("pods")) == 3, "the rollout")
        runner.kill()
        runner.wait()
        reason = jobcube.json("resume", "last", code=1)["steps"]["serve"]["reason"]
    assert reason.endswith(f"File exists; the version of run {grown['id']} stays")
    assert max(map(len, moments)) == 3
    assert min(map(sum, moments)) == 2
    assert cluster.held() == [(grown["id"], 2, "none")]
    [restored] = namespace.get("deployments")
    assert (restored["spec"], restored["status"]["availableReplicas"]) == (resting["spec"], 2)

    [workspace] = namespace.volume.glob(f"**/runs/{grown['id']}/workspace")
    (workspace / "broken").touch()  # The previous version comes back, though its new replica cannot answer.
    with census(namespace) as moments:
        cluster.deploy("worse", "mkdir first", two, resources=ONE_CARD, code=1)
    assert max(map(len, moments)) == 3
    assert namespace.get("deployments")[0]["spec"] == resting["spec"]
    jobcube("service", "delete", "web")  # The next test counts on its cards.
