"""What is refused before anything starts."""

import os
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobcube.errors import InvalidInput
from jobcube.pipelines.editors import pipeline_schema
from jobcube.pipelines.graph import cycles, in_order
from tests.pipelines.helpers import load, mistakes, previewed
from tests.support import write


def test_one_pass_reports_every_mistake_with_its_line_step_and_nearest_name():
    write("train.py", "")
    found = mistakes("""
        paralelism: 2
        params:
          epochs: {type: integer, default: 30, maximum: 10}
        files: [trian.py]
        defaults: {timeout: soon}
        steps:
          prepare:
            template: shel
            retires: 1
          train:
            template: shell
            args: {command: x, comand: y}
            needs: [prepar, report]
            retries: -1
            retries: -2
            outputs: {accuracy: number}
          report:
            run: |
              echo {{ params.epoch }}
              echo {{ steps.train.outputs.acuracy }}
            resources: {memory: 512m, cpu: "{{ params.epochs }}"}
        """)
    expected = [
        ("p.yaml:1: ", "did you mean 'parallelism'?"),
        ("p.yaml:3: params.epochs: ", "10"),
        ("p.yaml:4: files: ", "did you mean 'train.py'?"),
        ("p.yaml:5: ", "'soon' is not a duration"),
        ("p.yaml:8: step prepare: ", "did you mean 'shell'?"),
        ("p.yaml:9: step prepare: ", "did you mean 'retries'?"),
        ("p.yaml:10: step train: ", "train -> report -> train"),
        ("p.yaml:12: step train: ", "did you mean 'command'?"),
        ("p.yaml:13: step train: ", "did you mean 'prepare'?"),
        ("p.yaml:15: ", "duplicate key 'retries'"),
        ("p.yaml:15: step train: ", "at least 0"),
        ("p.yaml:19: step report: ", "did you mean 'epochs'?"),
        ("p.yaml:20: step report: ", "did you mean 'accuracy'?"),
        ("p.yaml:21: step report: ", "512m"),
    ]
    assert len(found) == len(expected), found
    for message, (start, detail) in zip(found, expected, strict=True):
        assert message.startswith(start), message
        assert detail in message


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("", "needs `run`"),
        ("echo hi", "expected keys such as `run`"),
        ("{command: x}", "did you mean 'run'?"),
        ("{run: x, template: other}", "not both"),
        ("{run: ''}", "may not be empty"),
        ("{run: [x]}", "argument 'command'"),
        ("{template: shell, args: [x]}", "args: expected names and values"),
        ("{run: x, needs: a}", "a -> a"),
        ("{run: x, needs: 'loose, b'}", "a list goes in brackets"),
        ("{run: x, needs: last}", "stands under `finally`"),
        ("{run: 'x {{ steps.last.state }}'}", "stands under `finally`"),
        ("{run: 'x {{ run.state }}'}", "only steps under `finally`"),
        ("{run: 'x {{ run.usr }}'}", "did you mean 'user'?"),
        ("{run: 'x {{ param.n }}'}", "did you mean 'params'?"),
        ("{run: 'x {{ params.n | mx }}'}", "did you mean 'max'?"),
        ("{run: 'x {{ params.n params.n }}'}", "unexpected 'params.n'"),
        ("{run: 'x {{ params.n }'}", "has no closing }}"),
        ("{run: 'x -f {{.Id}}'}", "for two literal braces"),
        ("{run: 'x {{ item }}'}", "only a step with `for_each`"),
        ("{run: 'x {{ item.rl }}', for_each: {lr: [1]}}", "unknown key 'rl'"),
        ("{run: 'x {{ item.lr }}', for_each: [{lr: 1}, {}]}", "item has no 'lr'"),
        ("{run: x, for_each: '{{ item }}'}", "cannot use one"),
        ("{run: x, for_each: {lr: 1}}", "for_each.lr: expected a list"),
        ("{run: x, for_each: '{{ params.n }}'}", "expected a list"),
        ("{run: 'x {{ steps[params.n] }}'}", "name the step"),
        ("{run: 'x {{ steps.loose.output.n }}'}", "did you mean 'outputs'?"),
        ("{run: 'x {{ steps.loose.outputs.n > 1 }}'}", "outputs: {n: number}"),
        ("{run: 'x {{ steps.loose.outputs.n | sort }}'}", "outputs: {n: number}"),
        ("{run: x, when: params.n > 1}", "one whole expression"),
        ("{run: x, when: '{{ params.n }} > 1'}", "one whole expression"),
        ("{run: x, when: '{{ 1 }}'}", "must be true or false"),
        ("{run: x, retries: '{{ params.n - 9 }}'}", "at least 0"),
        ("{run: x, retries: '{{ params.n / 2 }}'}", "whole number"),
        ("{run: x, timeout: 0}", "more than 0"),
        ("{run: x, parallelism: 0}", "at least 1"),
        ("{run: x, resources: {memory: 4}}", "resources.memory"),
        ("{run: x, resources: {gpus: 1}}", "did you mean 'gpu'?"),
        ("{run: x, env: {a-b: 1}}", "not a variable's name"),
        ("{run: x, env: {JOBCUBE_VALUE_1: 1}}", "reserved"),
        ("{run: x, secrets: {T: hunter2}}", "as in chat/token"),
        ("{run: x, outputs: {n: numbr}}", "did you mean 'number'?"),
        ("{run: x, cache: {paths: [../x]}}", "inside the workspace"),
        ("{run: x, cache: {paths: [_steps/a]}}", "reserved"),
        ("{run: x, volumes: [data]}", "not a volume"),
    ],
)
def test_a_mistake_in_a_step(step, cause):
    (message,) = mistakes(
        f"params: {{n: 3}}\nsteps:\n  loose: {{run: x}}\n  a: {step}\nfinally: {{last: {{run: x}}}}"
    )
    assert message.startswith("p.yaml:4: step a: ")
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "has no steps"),
        ("- run: x", "expected a pipeline"),
        ("steps: [{run: x}]", "each step under its name"),
        ("steps: {a/b: {run: x}}", "folder's name"),
        ("steps: {'a[0]': {run: x}}", "folder's name"),
        ("steps: {'..': {run: x}}", "folder's name"),
        (f"steps: {{{'训' * 67}: {{run: x}}}}", "at most 200 bytes"),
        ("steps: {a: {run: x}}\nfinally: {a: {run: x}}", "already has this name"),
        ("steps: {a: {run: x}}\nworkspace: work(pvc)", "can only say `none`"),
        ("steps: {a: {run: x}}\nparams: {n: {type: integer, defualt: 1}}", "did you mean 'default'?"),
        ("steps: {a: {run: 'x {{ params.a-b }}'}}\nparams: {a-b: 1, a: 1}", "unknown name 'b'"),
        ("steps: {a: {for_each: {lr: [1]}, run: 'x {{ lr }}'}}", "a key of for_each is item.lr"),
        ("steps: {a: {run: x}}\nfiles: [../x]", "put a link to it"),
        ("steps: {a: {run: x}}\nfiles: [/etc]", "not a relative path"),
        ("steps: {a: {run: x}}\nfiles: ['*.py']", "matches no file"),
        ("steps: {a: {run: x}}\nfiles: [_steps]", "reserved"),
        ("steps: {a: {run: x}}\nfiles: [pipe]", "neither a file nor a folder"),
    ],
)
def test_a_mistake_in_the_pipeline(source, cause):
    write("_steps/x", "")
    os.mkfifo("pipe")
    (message,) = mistakes(source)
    assert message.startswith("p.yaml:")
    assert cause in message


def test_an_undeclared_output_that_the_command_plainly_writes_is_no_mistake():
    steps = {
        "a": {"run": "echo note=x", "outputs": {"n": "integer"}},
        "b": {"run": "x {{ steps.a.outputs.note }}"},
    }
    assert load({"steps": steps}).steps["b"].needs == ("a",)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({f"s{number}": {} for number in range(50_001)}, "limit of 50,000"),
        ({"a": {"run": "x", "for_each": {axis: list(range(100)) for axis in "abcde"}}}, "limit of 100,000"),
        ({name: {"run": "x", "for_each": "{{ range(params.n) }}"} for name in "abc"}, "limit of 200,000"),
        ({"a": {"run": "x" + " {{ 'x' * params.n }}" * 20}}, "1 MiB together"),
        ({"a": {"run": "x" * 123_000}}, "120 KiB"),
        ({"a": {"run": "{{ 1 }}" * 200_001}}, "200,000 expressions"),
    ],
    ids=["steps", "fan-out", "instances", "values", "command", "expressions"],
)
def test_limits(steps, cause):
    (message,) = mistakes({"params": {"n": 70_000}, "steps": steps})
    assert cause in message


@given(st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6))
def test_cycles_are_real_paths_and_none_is_missed(edges):
    needs = {str(name): [str(other) for other in others] for name, others in enumerate(edges)}
    found = list(cycles(needs))
    for cycle in found:
        assert cycle[0] == cycle[-1]
        assert all(later in needs[earlier] for earlier, later in pairwise(cycle))
    broken = {name for cycle in found for name in cycle}
    assert len(in_order({name: [] if name in broken else others for name, others in needs.items()})) == 6


SCHEMA = pipeline_schema()
scalars = st.sampled_from(
    [
        None,
        True,
        0,
        -1.5,
        "",
        "a",
        "shell",
        "number",
        "\0",
        "{{",
        "{{ params.a }}",
        "{{ [1] }}",
        "x {{ item.a }}",
        "{{ none }}",
    ]
)
names = st.sampled_from(
    ["a", "type", "default", "enum", "paths", "gpu", "count", "command", "pvc", "path", ""]
)
junk = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
step_keys = st.dictionaries(st.sampled_from(list(SCHEMA["$defs"]["step"]["properties"])), junk, max_size=2)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(step_keys, step_keys, st.dictionaries(st.sampled_from(list(SCHEMA["properties"])), junk, max_size=1))
def test_any_value_under_any_key_is_used_or_refused(step, defaults, top):
    try:
        tasks = previewed(
            {"params": {"a": [1]}, "defaults": defaults, "steps": {"a": {"run": "x", **step}}, **top}
        )
    except InvalidInput as error:
        assert any(not problem.warning for problem in error.problems)  # noqa: PT017
    else:
        assert all(task.argv[0] == "--command" for task in tasks.values())


MIXED = """
params: {size: 512m, count: 2}
steps:
  a: {run: x, retrys: 1, resources: {memory: "{{ params.size }}"}}
  b: {run: "x {{ item.x }}"}
  c: {run: x, needs: b, when: "{{ params.count }}"}
"""


def test_mistakes_that_depend_on_params_come_with_the_others():
    retrys, memory, item, when = mistakes(MIXED)
    assert "retrys" in retrys
    assert "step a: resources.memory: a memory of '512m'" in memory
    assert "only a step with `for_each`" in item
    assert "must be true or false, not 2" in when


def test_a_default_that_is_replaced_is_no_mistake():
    found = "\n".join(mistakes(MIXED, {"size": "1G", "count": "many"}))
    assert "param 'count': expected a whole number" in found
    assert "512m" not in found
    assert "true or false" not in found


def test_an_undeclared_output_is_refused_only_as_a_slip_of_a_declared_one():
    source = """
        steps:
          a: {run: ./train, outputs: {train_loss: number}}
          b: {run: "x {{ steps.a.outputs.NAME }}"}
    """
    (warning,) = load(source.replace("NAME", "val_loss")).warnings
    assert "declares no output 'val_loss'" in warning.message
    (mistake,) = mistakes(source.replace("NAME", "train_los"))
    assert "did you mean 'train_loss'?" in mistake
