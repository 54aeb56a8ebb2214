import json
import os
import signal
from pathlib import Path

import pytest

from tests.support import wait_for, write

T4, A100 = ["Tesla T4", 16, 0], ["NVIDIA A100-SXM4-40GB", 40, 0]
BUSY_T4 = ["Tesla T4", 16, 9]
SHOW = 'echo "cards=$CUDA_VISIBLE_DEVICES" >> "$JOBCUBE_OUTPUTS"'


@pytest.fixture
def cards(monkeypatch):
    def install(*cards):
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("driver")))
        monkeypatch.setenv("TEST_CARDS", json.dumps(cards))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def pipeline(name, gpu, *, held=False, **keys):
    """With `held`, its step runs until the file NAME.go exists."""
    hold = f'; until [ -e "{Path.cwd()}/{name}.go" ]; do sleep 0.05; done' * held
    step = {"run": SHOW + hold, "resources": {"gpu": gpu}, **keys}
    return write(f"{name}.yaml", {"name": name, "steps": {"a": step}})


def start(jobcube, path, state):
    run = jobcube.json("run", path, "--detach")["id"]
    return run, jobcube.wait_for(state, step="a", run=run)["steps"]["a"]


def finish(jobcube, run):
    return jobcube.wait_for("succeeded", run=run)["steps"]["a"]


def test_without_a_card_a_gpu_step_is_refused_and_no_gpu_runs_it(jobcube, cards):
    cards()
    path = pipeline("p", 1)
    assert "--no-gpu" in jobcube("run", path, code=2).stderr
    assert jobcube.json("run", path, "--no-gpu")["steps"]["a"]["outputs"] == {"cards": ""}


@pytest.mark.parametrize(
    ("gpu", "keys", "config", "message"),
    [
        ("1(A10)", {}, {}, "there is no GPU type 'A10'"),
        (2, {}, {}, "this machine has 1 such card, and the step needs 2"),
        ({"min_memory": "48G"}, {}, {}, "has 40Gi per card, and the step needs 48G"),
        (1, {}, {"users": {"default": {"max_gpus": 0}}}, "is limited to 0 GPUs"),
        (1, {}, {"gpu_types": {"A100": {"enabled": False}}}, "A100: is disabled"),
        (0, {"queue": "nigth"}, {"queues": {"night": {}}}, "did you mean 'night'"),
        (0, {}, {"queues": {"cpu-queue": {"max_concurrent": 0}}}, "cpu-queue is limited to 0 steps"),
    ],
)
def test_the_impossible_is_refused_at_submit(jobcube, cards, gpu, keys, config, message):
    cards(A100)
    write("jobcube.yaml", config)
    assert message in jobcube("run", pipeline("p", gpu, **keys), code=2).stderr


def test_a_request_known_only_at_run_time_is_refused_then(jobcube, cards):
    cards(A100)
    steps = {
        "size": {"run": 'echo n=3 >> "$JOBCUBE_OUTPUTS"', "outputs": {"n": "integer"}},
        "use": {"run": "true", "resources": {"gpu": "{{ steps.size.outputs.n }}"}},
    }
    use = jobcube.json("run", write("p.yaml", {"name": "p", "steps": steps}), code=1)["steps"]["use"]
    assert "the step needs 3" in use["reason"]


def test_idle_visible_cards_of_the_smallest_type_go_first(jobcube, cards, monkeypatch):
    cards(A100, BUSY_T4, None, T4)  # The third has fallen off the bus.
    step = jobcube.json("run", pipeline("p", 1))["steps"]["a"]
    assert (step["gpu_type"], step["outputs"]["cards"]) == ("Tesla-T4", "GPU-3")
    assert "NVIDIA-A100-SXM4-40GB: not needed" in jobcube("status", "last").stdout
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,GPU-1")
    assert jobcube.json("run", "p.yaml")["steps"]["a"]["outputs"]["cards"] == "GPU-0"


def test_runs_get_disjoint_cards_and_a_waiter_takes_whichever_frees_first(jobcube, cards):
    cards(T4, T4, A100)
    small, _ = start(jobcube, pipeline("small", 2, held=True), "running")
    large, _ = start(jobcube, pipeline("large", 1, held=True), "running")
    last, step = start(jobcube, pipeline("last", {"types": ["T4", "A100"]}), "queued")
    assert step["queue"] == "gpu-queue-t4"
    Path("large.go").touch()
    assert finish(jobcube, last)["outputs"] == finish(jobcube, large)["outputs"] == {"cards": "GPU-2"}
    Path("small.go").touch()
    assert finish(jobcube, small)["outputs"] == {"cards": "GPU-0,GPU-1"}


def test_types_change_while_a_step_waits(jobcube, cards):
    cards(T4, T4)
    jobcube("gpu", "add", "T4", "--max-concurrent", "1")
    first, _ = start(jobcube, pipeline("first", 1, held=True), "running")
    second, _ = start(jobcube, pipeline("second", 1), "queued")
    jobcube("gpu", "disable", "t4")
    jobcube("gpu", "add", "T4", "--max-concurrent", "none")
    wait_for(lambda: "disabled" in jobcube.json("status", second)["steps"]["a"]["reason"], "the new reason")
    jobcube("gpu", "enable", "T4")
    assert finish(jobcube, second)["outputs"] == {"cards": "GPU-1"}
    Path("first.go").touch()
    finish(jobcube, first)


def test_a_type_disabled_after_submit_holds_up_later_steps_without_failing_them(jobcube, cards):
    cards(T4)
    jobcube("gpu", "add", "T4")
    steps = {
        "disable": {"run": "jobcube gpu disable T4"},
        "a": {"run": "true", "needs": ["disable"], "resources": {"gpu": 1}},
    }
    run, step = start(jobcube, write("p.yaml", {"name": "p", "steps": steps}), "queued")
    assert (step["queue"], "T4: is disabled" in step["reason"]) == ("gpu-queue-t4", True)
    jobcube("gpu", "enable", "T4")
    finish(jobcube, run)


def test_a_killed_runners_card_stays_taken_even_when_redis_forgets(jobcube, cards, redis_server):
    cards(T4)
    write("jobcube.yaml", {"redis": redis_server.url})
    runner = jobcube.start("run", pipeline("first", 1, held=True))
    jobcube.wait_for("running", step="a")
    os.kill(runner.pid, signal.SIGKILL)
    runner.wait()
    redis_server.restart(keep_data=False)
    second, _ = start(jobcube, pipeline("second", 1), "queued")
    wait_for(lambda: [each["runner"] for each in jobcube.json("queue")["holders"]] == ["gone"], "the holder")
    assert jobcube.json("status", second)["steps"]["a"]["state"] == "queued"
    Path("first.go").touch()
    finish(jobcube, second)
