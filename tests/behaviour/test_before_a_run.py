"""Mistakes are reported whole, and start nothing."""

import re

import pytest
import yaml

from tests.support import REPO, write

MISTAKES = """
    params:
      epochs: {type: integer, default: 3, minimum: 1}
    files: [trian.py]
    steps:
      fine: {run: $LAB/note; echo n=1 >>"$JOBCUBE_OUTPUTS"}
      key: {run: "true", retires: 1}
      template: {template: shel}
      argument: {template: shell, args: {comand: "true"}}
      param: {run: "echo {{ params.epoch }}"}
      step: {run: "true", needs: [fien]}
      type: {run: "true", retries: many}
      range: {run: "true", parallelism: 0}
      twice: {run: "true", run: "false"}
      hen: {run: "true", needs: [egg]}
      egg: {run: "true", needs: [hen]}
      order: {run: "true", when: "{{ steps.fine.outputs.n > 0 }}"}
      sum: {run: "echo $(( {{ params.epochs }} + 1 ))"}
"""
REPORTED = [
    r":4:.*trian\.py.*train\.py",
    r":7:.*key.*retires.*retries",
    r":8:.*template.*shel\b.*shell",
    r":9:.*argument.*comand.*command",
    r":10:.*param.*epoch\b.*epochs",
    r":11:.*step.*fien.*fine",
    r":12:.*type.*retries.*many",
    r":13:.*range.*parallelism",
    r":14:.*run",
    r":1[56]:.*(hen.*egg.*hen|egg.*hen.*egg)",
    r":17:.*order.*declare",
    r":18:.*sum.*\$\(\(",
]


@pytest.mark.parametrize("command", ["validate", "render", "run"])
def test_one_pass_reports_every_mistake(jobcube, command):
    write("train.py", "")
    write("pipeline.yaml", "name: mistaken" + MISTAKES.replace("\n    ", "\n"))

    report = jobcube(command, "pipeline.yaml", code=2).stderr

    assert [pattern for pattern in REPORTED if not re.search(rf"pipeline\.yaml{pattern}", report)] == []
    assert jobcube.json("runs") == []


def test_a_value_that_params_decide_is_checked_before_the_first_step(lab, jobcube):
    lab.pipeline("""
        params:
          epochs: {type: integer, default: 3, minimum: 1}
          limit: 1h
        steps:
          first: {run: $LAB/note}
          second: {needs: [first], run: $LAB/note, timeout: "{{ params.limit }}"}
    """)
    for given, named in [("epochs=0", "epochs"), ("epoch=1", "epochs"), ("limit=soon", "second")]:
        assert named in jobcube("run", "pipeline.yaml", "-p", given, code=2).stderr
    assert (lab.notes(), jobcube.json("runs")) == ([], [])


def test_a_cluster_accepts_what_is_rendered_without_one(jobcube, namespace):
    rendered = jobcube("render", REPO / "pipelines" / "quickstart.yaml", env={"KUBECONFIG": "absent"}).stdout

    assert [manifest["kind"] for manifest in yaml.safe_load_all(rendered)].count("Job") == 6
    assert "steps.train.results" in rendered
    namespace.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", input=rendered)
