"""The example pipelines, with the real PyTorch and TensorFlow."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support import REPO, installed, needs_pinned_python, write
from tests.support.cluster import PYTHON

EPOCHS = "{{ params.epochs }}"
SPREAD_OUT = {
    "labelSelector": {"matchExpressions": [{"key": "jobcube.io/role", "operator": "Exists"}]},
    "topologyKey": "kubernetes.io/hostname",
}


def example(name, library, way):
    """The example, and its step, with the library mounted from this machine."""
    source = yaml.safe_load((REPO / "pipelines" / f"{name}.yaml").read_text())
    shutil.copytree(REPO / "pipelines" / "training", "training")
    train, folder = source["steps"]["train"], installed(library)
    if library == "tensorflow" and not way.namespace:
        needs_pinned_python()
    search_path = "/usr/local/bin:/usr/bin:/bin" if way.namespace else os.environ["PATH"]
    train["env"] = (
        {"PATH": f"{folder}/bin:{search_path}"} if library == "pytorch" else {"PYTHONPATH": str(folder)}
    )
    if way.namespace:
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [SPREAD_OUT]}}
        train |= {"image": PYTHON, "volumes": [f"{folder}(hostpath):{folder}"], "pod": {"affinity": apart}}
        # Take little room from other tests, and let no limit slow the imports down.
        train["pod"]["containers"] = [{"resources": {"requests": {"cpu": "0.1"}, "limits": {"cpu": "2"}}}]
    return source, train


def final_weights(way):
    return dict(re.findall(r"rank (\d+) weights (\w+)", way.jobcube("logs", "last", "train").stdout))


@pytest.mark.parametrize(
    ("name", "library", "way"),
    [
        ("pytorch-ddp", "pytorch", "local"),
        pytest.param("tensorflow-mirrored", "tensorflow", "indexed", marks=pytest.mark.cluster),
    ],
    indirect=["way"],
)
def test_training_learns_and_resumes_after_a_worker_is_killed(name, library, way, jobcube):
    source, train = example(name, library, way)
    if way.namespace:  # So that an ordinary user may kill the worker too.
        train["pod"]["securityContext"] = {"runAsUser": os.getuid(), "runAsGroup": os.getgid()}
    # The first attempt cannot finish before the kill. The second learns where to stop from a file.
    write("training/epochs", "1000000")
    source["files"].append("training/epochs")
    train["args"]["command"] = train["args"]["command"].replace(EPOCHS, "$(cat training/epochs)")
    runner = jobcube.start("run", write("pipeline.yaml", source), "-p", "workers=2")
    seen = []
    for line in runner.stdout:
        seen.append(line)
        if "epoch 2 loss" in line:
            break
    else:
        pytest.fail("".join(seen))

    [victim] = [
        process
        for process in way.processes()
        if process.info["environ"].get("JOBCUBE_RANK") == "1" and process.info["cmdline"][0] == "python"
    ]
    victim.suspend()  # Its peers now wait for it, so the checkpoint stands still.
    if way.namespace:
        assert len({pod["spec"]["nodeName"] for pod in way.namespace.get("pods")}) == 2
    reached = max(map(int, re.findall(r"epoch (\d+) loss", jobcube("logs", "last", "train").stdout)))
    Path(f"/proc/{victim.pid}/cwd/training/epochs").write_text(str(reached + 30))
    victim.kill()
    rest = runner.stdout.read()

    assert runner.wait() == 0, rest
    assert re.search(r"worker-[01]: exited with code 137", rest)
    result = jobcube.json("status", "last")["steps"]["train"]
    outputs, weights = result["outputs"], final_weights(way)
    assert result["attempts"] == 2
    assert outputs["resumed_from"] >= reached
    assert outputs["loss"] < outputs["first_loss"] / 2
    assert weights == {"0": weights["0"], "1": weights["0"]}
    way.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("name", "library", "starter", "processes", "way"),
    [
        ("tensorflow-mirrored", "tensorflow", "python", 1, "local"),
        pytest.param("pytorch-ddp", "pytorch", "python", 2, "operator", marks=pytest.mark.cluster),
        pytest.param("pytorch-ddp", "pytorch", "torchrun", 2, "indexed", marks=pytest.mark.cluster),
    ],
    indirect=["way"],
)
def test_all_processes_end_with_the_same_weights(name, library, starter, processes, way, jobcube):
    source, train = example(name, library, way)
    train["args"]["command"] = train["args"]["command"].replace("python", starter)
    if processes > 1:
        train["args"]["nproc_per_node"] = processes
    result = jobcube.json("run", write("pipeline.yaml", source), "-p", "workers=2")["steps"]["train"]

    weights = final_weights(way)
    assert result["attempts"] == 1
    assert result["outputs"]["loss"] < result["outputs"]["first_loss"] / 2
    assert weights == {str(rank): weights["0"] for rank in range(2 * processes)}
