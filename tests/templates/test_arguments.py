import argparse

import pytest

from jobcube.documents import parse
from jobcube.errors import InvalidInput
from jobcube.templates.arguments import bind, build_argv, expression_defaults, image_from
from tests.support import write

SCHEMA = {
    "type": "object",
    "required": ["path"],
    "properties": {
        "path": {"type": "string", "x-aliases": ["file"]},
        "--seed": {"type": "integer", "default": 7, "minimum": 0},
        "fast": {"type": "boolean", "default": True},
        "sizes": {"type": "array"},
        "image": {"type": "string", "default": "default:1"},
    },
}


def args(text):
    return parse(text.encode())


def problems(template, text):
    with pytest.raises(InvalidInput) as caught:
        bind(template, args(text))
    return [(problem.line, problem.message) for problem in caught.value.problems]


def test_zero_and_false_reach_the_launcher(template):
    found = template(SCHEMA)
    bound = bind(found, args("{sizes: [1, é], --fast: false, seed: 0, file: 3.10}"))
    assert bound == {"path": "3.10", "seed": 0, "fast": False, "sizes": [1, "é"], "image": "default:1"}
    assert build_argv(found, bound) == (
        "--path",
        "3.10",
        "--seed",
        "0",
        "--sizes",
        '[1, "é"]',
        "--image",
        "default:1",
    )
    assert build_argv(found, bind(found, args("{path: a, seed: null}")))[2:5] == ("--seed", "7", "--fast")


def test_every_wrong_argument_is_reported(template):
    assert problems(template(SCHEMA), "sed: 1\nseed: -1\n--seed: 1\n") == [
        (1, "template t has no argument 'sed'; did you mean 'seed'?"),
        (2, "argument 'seed': must be at least 0, not -1"),
        (3, "argument 'seed' is given twice"),
        (1, "template t requires the argument 'path'"),
    ]
    assert problems(template(SCHEMA), "path: ' '") == [
        (1, "argument 'path': is required, and may not be empty")
    ]


def test_rules_across_arguments_and_recursive_references_hold(template):
    tree = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#/$defs/tree"}]}}
    found = template(
        {
            "properties": {"tree": {"$ref": "#/$defs/tree"}, "depth": {"type": "integer"}},
            "dependentRequired": {"depth": ["tree"]},
            "$defs": {"tree": tree},
        }
    )
    assert bind(found, args("tree: ['1', ['2']]")) == {"tree": [1, [2]]}
    assert problems(found, "depth: 1") == [(1, "arguments: 'tree' is a dependency of 'depth'")]


def test_only_an_image_that_the_user_wrote_beats_the_step(template):
    found = template(SCHEMA)
    chosen = [
        image_from(found, given, bind(found, given))
        for given in ({"path": "a"}, {"path": "a", "--image": "x"})
    ]
    assert chosen == [None, "x"]


@pytest.mark.parametrize(
    ("spec", "good", "value", "bad"),
    [
        ({"type": "str", "default": 3}, "3.10", "3.10", "''"),
        ({"type": "int", "default": "3", "range": "1,10"}, "'9'", 9, "10"),
        ({"type": "float", "default": 1, "range": "0,1"}, "1", 1, "1.5"),
        ({"type": "str", "default": "3", "range": "1,10"}, "09", "09", "11"),
        ({"type": "str", "range": "$min,$max", "regex": "^[0-9]*$"}, "99", "99", "x"),
        ({"type": "str", "default": "/a", "range": "3", "regex": "(?<bad"}, "/b", "/b", "[]"),
        ({"type": "str", "default": "a", "choice": ["b"]}, "c", "c", "{}"),
        ({"type": "enum", "item_type": "int", "choice": {"1": "one"}, "default": "2"}, "2", 2, "3"),
        ({"type": "multiple", "choice": ["a", "b"], "default": ""}, "a; b", ["a", "b"], "a,c"),
        ({"type": "list", "item_type": "float", "require": 1.0}, "1, 2.5", [1, 2.5], "[]"),
        ({"type": "dict", "sub_args": {"n": {"type": "int"}}}, "{n: '1'}", {"n": 1}, "{n: x}"),
        ({"type": "json", "default": ""}, "{a: [1]}", {"a": [1]}, "''"),
        ({"type": "bool", "default": "true"}, "false", False, "maybe"),
    ],
)
def test_cube_studio_rules_hold_where_they_are_real(template, spec, good, value, bad):
    found = template({"分组": {"--x": spec}})
    assert bind(found, args(f"x: {good}")) == {"x": value}
    assert "argument 'x'" in problems(found, f"--x: {bad}")[0][1]


def test_cube_studio_texts_and_defaults_are_converted(template):
    spec = {
        "label": "Dir",
        "describe": "See <a href='x'>this</a><br>&amp; that",
        "default": "/mnt/{{creator}}",
    }
    found = template({"properties": {"-d": spec, "--opt": {"require": 0, "default": ""}}})
    assert found.schema["properties"]["d"]["description"] == "See this & that"
    assert expression_defaults(found) == {"d": "/mnt/{{ run.user }}"}
    assert build_argv(found, bind(found, {"d": "/x"})) == ("-d", "/x")


def test_an_imported_template_gets_argv_by_upstream_rules(template):
    specs = {
        "images": {"default": "base:1"},
        "--images": {"default": "other:1"},
        "--n": {"type": "int"},
        "--rate": {"type": "float"},
        "--unset": {"default": 0},
        "--cols": {"type": "list"},
    }
    found = template({"group": specs}, "argv: cube-studio")
    given = args(
        "{--flag: true, --no: false, --zero: 0, --blank: '', --none: [], workdir: /w, bare: 3.10,"
        " --json: {a: é}, --text: 'false', n: '0', rate: 5e-5, cols: 'a, b'}"
    )
    bound = bind(found, given)
    assert build_argv(found, bound) == (
        *("--images", "other:1", "--n", "0", "--rate", "5e-5", "--cols", "a, b"),
        *("--flag", "bare", "3.10", "--json", '{"a": "é"}', "--text", "false"),
    )
    assert image_from(found, given, bound) == "base:1"


@pytest.mark.parametrize("text", ["-x", "--path", "-1e-05", "-1", "-", "-a b=c"])
def test_argparse_reads_a_value_that_starts_with_a_dash(template, text):
    write("job-template/t/launcher.py", "")
    parser = argparse.ArgumentParser()
    parser.add_argument("--path")
    assert parser.parse_args(build_argv(template(SCHEMA), {"path": text})).path == text
