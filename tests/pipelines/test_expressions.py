import subprocess
import sys

import pytest

from jobcube import pipelines
from jobcube.errors import InvalidInput
from tests.pipelines.helpers import fanned, finished, load, mistakes, previewed, scope, task_of
from tests.support import write

PARAMS = {"n": 3, "names": ["b", "a"], "opts": {"items": 1, "on": True}, "text": "{{ 7*7 }}", "a-b": 5}
STEPS = {
    "my-step": {"run": "x", "outputs": {"n": "integer"}},
    "loose": {"run": "x"},
    "训练": {"run": "x", "for_each": [1, 2, 3], "outputs": {"score": "number"}},
    "sweep": {"run": "x", "for_each": [1]},
}
VIEWS = {
    "my-step": finished(n=9),
    "loose": finished(n="9", items="[1, 2]"),
    "训练": fanned({"score": 9}, None, {"score": 10}),
    "sweep": fanned({"n": "9"}, {"n": "10"}),
}


def with_step(**keys):
    return {"params": PARAMS, "steps": STEPS | {"a": {"run": "x", **keys}}}


def text_of(expression, views=VIEWS, **keys):
    return task_of(with_step(env={"V": f"<{{{{ {expression} }}}}>"}, **keys), steps=views).env["V"][1:-1]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("params.n * 2 + 0.5", "6.5"),
        ("params.n-1", "2"),
        ("params['a-b']", "5"),
        ("params.names", '["b", "a"]'),
        ("params.names[-1] ~ params.names.0", "ab"),
        ("params.opts", '{"items": 1, "on": true}'),
        ("params.opts.items", "1"),
        ("(params.opts).items", "1"),
        ("params.opts.keys() | join('+')", "items+on"),
        ("params.n > 1", "true"),
        ("params.text", "{{ 7*7 }}"),
        ("'params.nope }} 5'", "params.nope }} 5"),
        (r"'it\'s'", "it's"),
        ("{'a': {'b': none}}", '{"a": {"b": null}}'),
        ("'-debug' if params.n > 5", ""),
        ("params.names[7] | default('z')", "z"),
        ("params.names[7] if params.n > 5 else 1e-3", "0.001"),
        ("'%03d' % params.n ~ '{:.1f}'.format(0.26)", "0030.3"),
        ("range(params.n) | map('string') | list", '["0", "1", "2"]'),
        ("run.user.upper() ~ run.scheduled_at | strftime('%Y%m%d')", "OWNER20240102"),
        ("steps.my-step.outputs.n + 1", "10"),
        ("steps['my-step'].state ~ steps.loose.dir", "succeeded/w/d"),
        ("steps.loose.outputs.items", "[1, 2]"),
        ("steps.loose.outputs.n == '9' and steps.loose.outputs.n | int < 10", "true"),
        ("steps.loose.outputs.other | default('none')", "none"),
        ("steps.训练.outputs.score", "[9, 10]"),
        ("steps.训练.outputs", '{"score": [9, 10]}'),
        ("steps.训练.results[1]", '{"index": 2, "item": "i2", "outputs": {"score": 10}, "dir": "/w/d/2"}'),
        ("(steps.训练.results | max(attribute='outputs.score')).item", "i2"),
    ],
)
def test_values(expression, text):
    assert text_of(expression) == text


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("steps.loose.outputs.m", "has no 'm'"),
        ("[steps.loose.outputs.m]", "has no 'm'"),
        ("params.opts.itemz", "did you mean 'items'?"),
        ("params.names[2]", "params.names has 2 items"),
        ("params.n / 0", "division by zero"),
        ("params.text | int", "is not a number"),
        ("params.n * 1e308", "not a finite number"),
        ("steps.sweep.results | sort(attribute='outputs.n')", "declare it on that step"),
        ("steps.sweep.results[:1] | map(attribute='outputs.n') | max", "declare it on that step"),
        ("steps.sweep.outputs.n | first > 5", "declare it on that step"),
        ("steps.loose.outputs.n == 9", "declare it on that step"),
        ("steps.loose.outputs.n * 2", "declare it on that step"),
    ],
)
def test_mistakes_that_show_in_the_run(expression, cause):
    with pytest.raises(InvalidInput, match=r"^step a: \{\{ ") as raised:
        text_of(expression)
    assert cause in str(raised.value)


@pytest.mark.parametrize("state", ["failed", "skipped"])
def test_absent_outputs_are_null_only_for_a_step_that_always_runs(state):
    views = {"my-step": finished(state), "训练": finished("skipped")}
    assert (
        text_of("[steps.my-step.outputs.n, steps.训练.outputs.score]", views, always=True) == "[null, null]"
    )
    assert text_of("steps.my-step.outputs.n | default(0)", views) == "0"
    with pytest.raises(InvalidInput, match="did not succeed"):
        text_of("steps.my-step.outputs.n", views)


@pytest.mark.parametrize(
    ("when", "answer"),
    [
        ("{{ steps.训练.outputs.score | max > params.n }}\n", True),
        ("{{ params.opts.on and params.n == 4 }}", False),
        (False, False),
        ("{{ params.n }}", "must be true or false, not 3"),
        ("{{ steps.loose.outputs.n }}", "outputs: {n: boolean}"),
    ],
)
def test_when(when, answer):
    pipeline = load(with_step(when=when))
    arguments = pipeline, pipeline.steps["a"], scope(pipeline, steps=VIEWS)
    if isinstance(answer, bool):
        assert pipelines.should_run(*arguments) is answer
    else:
        with pytest.raises(InvalidInput) as raised:
            pipelines.should_run(*arguments)
        assert answer in str(raised.value)


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__",
        "steps.loose.outputs.n.__class__",
        "''['__class__']",
        "[1] | map(attribute='real') | list",
        "params | attr('keys')",
        "range['__globals__']",
        "'a'.upper.func",
        "'{0.real}'.format(1)",
        "params.names.append(1)",
        "lipsum()",
        "self",
        "_0",
    ],
)
def test_python_is_out_of_reach(expression):
    (message,) = mistakes(with_step(env={"V": f"{{{{ {expression} }}}}"}))
    assert message.startswith("step a: ")


@pytest.mark.parametrize(
    "expression",
    [
        "9 ** (9 ** 9)",
        "(2 ** 4000) * (2 ** 4000)",
        "'a' * 10 ** 10",
        "params.names * 10 ** 10",
        "[[[1] * 1000] * 1000] * 1000",
        "range(10 ** 30)",
        "range(100000) | join('a' * 100000)",
        "('a' * 100000).join('a' * 100000)",
        "('a' * 100000) | replace('a', 'a' * 100000)",
        "('a' * 100000).replace('', 'a' * 100000)",
        "'%10000000000d' % 1",
        "'%.10000000000f' | format(1.0)",
        "'{:{}}'.format(1, 10 ** 10)",
        "'a' | center(10 ** 10)",
        "'a'.zfill(10 ** 10)",
        "'a' | indent(10 ** 10, true)",
        "1 | round(10 ** 10, 'ceil')",
        "[1] | batch(10 ** 10, 0)",
        "[1] | slice(10 ** 10)",
        "range(100000) | select('in', range(100000))",
        "range(100000) | map('center', 100000)",
        "range(100000) | map(attribute='x', default='a' * 1000000)",
        "([[1] * 10] * 20000) | sum(start=[])",
        "('a' * 5000000) | sort",
    ],
)
def test_costly_work_is_refused(expression):
    (message,) = mistakes(with_step(env={"V": f"{{{{ ({expression}) is none }}}}"}))
    assert "too costly" in message


def test_a_large_fan_out_can_be_searched():
    views = {"训练": fanned(*({"score": index % 977} for index in range(10_000)))}
    best = "(steps.训练.results | selectattr('outputs.score') | sort(attribute='outputs.score') | last).index"
    assert text_of(best, views) == "9769"


@pytest.mark.parametrize(
    "expression", ["(" * 300 + "1" + ")" * 300, "1" + "+1" * 900, "1 +" * 700 + "1"], ids=len
)
def test_deep_or_long_expressions_are_refused(expression):
    (message,) = mistakes(with_step(env={"V": f"{{{{ {expression} }}}}"}))
    assert "nests too deeply" in message or "limit of 2,000 characters" in message


def test_bare_references_need_neither_jinja_nor_jsonschema():
    write(
        "p.yaml",
        {"params": {"n": 1}, "steps": {"a": {"run": "echo {{ params.n }}", "outputs": {"x": "number"}}}},
    )
    script = (
        "import sys; from jobcube.pipelines import *; from jobcube.config import Config;"
        "p = load('p.yaml', Config()); assert list(preview(p, Scope(params=bind_params(p, {}), run={})));"
        "print({'jinja2', 'jsonschema'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_many_expressions_share_one_limit():
    step = {"run": "x {{ ('a' * 4000000) | length + params.n }}"}
    assert previewed({"params": {"n": 1}, "steps": {"a": step}})
    (message,) = mistakes({"params": {"n": 1}, "steps": {f"s{number}": step for number in range(50)}})
    assert "too costly" in message


def test_a_large_product_is_within_the_limit():
    tasks = previewed(
        "steps: {a: {run: 'x {{ item.lr }}', for_each: {lr: [1e-3], seed: '{{ range(3000) }}'}}}"
    )
    assert tasks["a[2999]"].env == {"JOBCUBE_VALUE_1": "1e-3"}
