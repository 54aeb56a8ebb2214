"""`3.10` is not 3.1 until something asks for a number."""

import json

import pytest
from msgspec.structs import replace

from jobcube import pipelines
from tests.pipelines.helpers import fanned, load, previewed, scope, task_of

VERSIONS = """
params:
  versions: [3.10, 3.1, "3.20", 010]
  labels: {python: 3.10, note: 'say "é"', flag: true}
steps:
  a:
    for_each: "{{ params.versions }}"
    env: {ITEM: "{{ item }}", ALL: "{{ params.versions | join(' ') }}", JSON: "-{{ params.labels }}"}
    run: x
  b: {env: {FIRST: "{{ steps.a.results[0].item }}", TWICE: "{{ params.labels.python * 2 }}"}, run: x}
"""


def test_numbers_in_a_params_list_or_mapping_keep_their_text():
    tasks = previewed(VERSIONS)
    assert [tasks[f"a[{index}]"].env["ITEM"] for index in range(4)] == ["3.10", "3.1", "3.20", "010"]
    assert tasks["a[0]"].env["ALL"] == "3.10 3.1 3.20 010"
    assert json.loads(tasks["a[0]"].env["JSON"][1:]) == {"python": 3.1, "note": 'say "é"', "flag": True}
    assert tasks["b"].env["TWICE"] == "6.2"


@pytest.mark.parametrize(("given", "text"), [("[3.1]", "3.1"), ("[2.50]", "2.50"), (["3.10"], "3.10")])
def test_a_given_list_keeps_its_text_when_it_is_stored_and_given_again(given, text):
    stored = json.dumps(pipelines.bind_params(load(VERSIONS), {"versions": given}))
    assert previewed(VERSIONS, json.loads(stored))["a[0]"].env["ITEM"] == text


def test_results_keep_the_text_of_their_items():
    pipeline, view = load(VERSIONS), fanned({})
    view = replace(view, results=(replace(view.results[0], item=3.1),))
    task = pipelines.evaluate(pipeline, pipeline.steps["b"], scope(pipeline, steps={"a": view}))
    assert task.env["FIRST"] == "3.10"


@pytest.mark.parametrize("written", ["{v: 3.10, n: 5}", '"{{ params.p }}"', """'{"v": 3.10, "n": 5}'"""])
def test_a_notebook_gets_the_text_of_a_number_that_would_lose_it(written):
    task = task_of(f"""
        params: {{p: {{v: 3.10, n: 5}}}}
        steps: {{a: {{template: notebook, args: {{notebook: a.ipynb, parameters: {written}}}}}}}
    """)
    assert task.args["parameters"] == {"v": {"value": 3.1, "x-text": "3.10"}, "n": 5}
