"""cube-studio's own templates and pipelines."""

import json
import re

import pytest
import yaml

from jobcube.cubestudio import import_files
from jobcube.documents import read, to_data


@pytest.fixture(scope="module")
def upstream(shared_data):
    return shared_data / "cube-studio"


@pytest.fixture(scope="module")
def out(upstream, tmp_path_factory):
    """One file at a time, as an import may not depend on what came with it."""
    folder = tmp_path_factory.mktemp("imported")
    for file in sorted(upstream.glob("*/*.json")):
        assert import_files([file], folder)
    return folder


def test_every_template_passes_its_check(jobcube, out):
    reports = jobcube.json("template", "check", str(out / "job-template"))
    assert [report["result"] for report in reports] == ["ok"] * (96 - 4 + 6)
    warnings = {report["name"]: " ".join(one["message"] for one in report["problems"]) for report in reports}
    assert sum("placeholder" in warning for warning in warnings.values()) == 80
    assert "own API" in warnings["model-register"]
    assert {name for name, warning in warnings.items() if not warning} == {
        *("datax", "media-download", "model-offline-predict", "ray", "ray-sklearn"),
        *("video-audio", "video-img", "volcanojob", "yolov8"),
    }


@pytest.mark.parametrize("name", ["deepseek", "electric-bicycle", "ml", "yolov8"])
def test_a_pipeline_validates_and_renders(jobcube, upstream, out, name):
    file = out / "pipelines" / f"{name}.yaml"
    original = json.loads((upstream / "pipelines" / f"{name}.json").read_bytes())
    graph = {step: keys.get("needs", []) for step, keys in to_data(read(file))["steps"].items()}
    assert graph == {
        task: edges.get("upstream", []) for task, edges in original["pipeline"]["dag_json"].items()
    }
    jobcube("validate", str(file))
    rendered = jobcube("render", str(file)).stdout
    workloads = [
        one for one in yaml.load_all(rendered, yaml.CSafeLoader) if one["kind"] in ("Job", "Deployment")
    ]
    assert len(workloads) == len(original["tasks"])
    assert not re.search(r"\{\{ ?(creator|run\.|datetime)", rendered)


def test_the_broken_example_is_reported_by_name(jobcube, upstream, out):
    imported = jobcube("import", str(upstream / "pipelines" / "ml-example.json"), "--out", "alone").stdout
    validated = jobcube("validate", str(out / "pipelines" / "ml-example.yaml"), code=2).stderr
    for name in ("hyperparameter-search-ray", "model_name", "images"):
        assert name in imported
        assert name in validated


def test_a_placeholder_is_not_run(jobcube, out):
    assert "placeholder" in jobcube("run", str(out / "pipelines" / "deepseek.yaml"), code=2).stderr


def test_a_keyed_collection_gives_the_same_templates(upstream, out, tmp_path):
    collection = {file.stem: json.loads(file.read_bytes()) for file in upstream.glob("templates/*.json")}
    (tmp_path / "all.json").write_text(json.dumps(collection))
    imported = import_files([tmp_path / "all.json"], tmp_path)
    assert len(imported) == 96
    for template in imported:
        assert {path: (out / path).read_text("utf-8") for path in template.files} == template.files
