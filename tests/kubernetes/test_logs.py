"""Logs that outgrow, or outlive, what the kubelet keeps."""

import re
import subprocess

from tests.kubernetes.steps import GATE, numbers, open_gate, pipeline, pod_of, saved_log, workspace
from tests.support import wait_for

LINES = 300_000  # With the runtime's prefix on each, more than the 10 MiB at which it rotates.


def test_large_binary_and_endless_logs_are_saved_exactly(tenant, namespace, jobcube, home):
    steps = {
        "quick": {"run": "seq 50000; seq 1000 | sed 's/^/n=/' >>$JOBCUBE_OUTPUTS"},
        "live": {"run": f"seq 50000; {GATE}; seq 50001 60000"},
        "binary": {"run": r"head -c 300000 /dev/urandom >bytes; printf '\r\n' >>bytes; cat bytes"},
        "endless": {"run": r"head -c 20000000 /dev/zero | tr '\0' x"},
    }
    runner = jobcube.start("run", pipeline(steps), stdout=subprocess.DEVNULL)
    wait_for(lambda: saved_log(home, "live") == numbers(50000), "a large log to be live")
    open_gate(namespace)
    assert runner.wait() == 0

    assert jobcube.json("status", "last")["steps"]["quick"]["outputs"] == {"n": "1000"}
    assert saved_log(home, "quick") == numbers(50000)
    assert saved_log(home, "live") == numbers(60000)
    assert saved_log(home, "binary") == (workspace(namespace) / "bytes").read_bytes()
    assert saved_log(home, "endless") == b"x" * 20_000_000


def test_what_was_rotated_away_comes_from_the_workspace_or_is_marked(
    tenant, namespace, jobcube, home, tmp_path
):
    gates = tmp_path / "gates"
    gates.mkdir()
    first, second = (GATE.replace("gate", f"/gates/{name}") for name in ("first", "second"))
    script = f"seq 100; {first}; seq 101 {LINES}; {second}; seq {LINES + 1} {LINES + 100}"
    runs = {"volume": {}, "private": {"workspace": "none"}}
    ids = {}
    for name, keys in runs.items():
        step = {"run": script, "volumes": [{"hostpath": str(gates), "path": "/gates"}]}
        runner = jobcube.start("run", pipeline({name: step}, **keys))
        wait_for(lambda name=name: saved_log(home, name) == numbers(100), "the first lines")
        runner.kill()
        ids[name] = jobcube.json("status", "last")["id"]
    pods = [pod_of(namespace, name)["metadata"]["name"] for name in runs]

    (gates / "first").touch()
    for pod in pods:
        wait_for(
            lambda pod=pod: "preparing" not in namespace.kubectl("logs", pod, "--limit-bytes=100"), "rotation"
        )
    (gates / "second").touch()
    namespace.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod", *pods, "--timeout=90s")
    for run in ids.values():
        jobcube("resume", run, "--json")

    whole = numbers(LINES + 100)
    assert saved_log(home, "volume") == whole
    before, missing, after = re.split(
        rb"\[jobcube\] gap in the log: (\d+) lines.*\n", saved_log(home, "private")
    )
    assert before == numbers(100)
    assert whole.endswith(after)
    assert after.count(b"\n") >= 99
    assert 100 + int(missing) + after.count(b"\n") == LINES + 100
