import pickle
from pathlib import Path

from sklearn.datasets import load_digits

from tests.behaviour.reading import outputs
from tests.support import REPO
from tests.support.cluster import SCIENCE

QUICKSTART = REPO / "pipelines" / "quickstart.yaml"


def results(run):
    return {name: (step["state"], step["outputs"]) for name, step in run["steps"].items()}


def test_it_keeps_the_best_of_its_models(jobcube):
    run = jobcube.json("run", QUICKSTART)

    accuracies = [outputs(run, f"train[{index}]")["accuracy"] for index in range(4)]
    assert len(set(accuracies)) > 1
    assert outputs(run, "best")["accuracy"] == max(accuracies)
    jobcube("download", "last", "best.pickle")
    assert pickle.loads(Path("best.pickle").read_bytes()).score(*load_digits(return_X_y=True)) > 0.95


def test_both_backends_give_equal_results(jobcube, namespace):
    namespace.configure(images={"python:3.12-slim": SCIENCE})

    on_cluster = jobcube.json("run", QUICKSTART, "--backend", "kubernetes")

    assert on_cluster["steps"]["best"]["state"] == "succeeded"
    assert results(on_cluster) == results(jobcube.json("run", QUICKSTART, "--backend", "local"))
    assert namespace.objects() == []
