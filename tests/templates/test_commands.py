import json
from pathlib import Path

import pytest

from tests.support import write

SCHEMA = {
    "type": "object",
    "required": ["path"],
    "properties": {
        "path": {"type": "string", "description": "The file to count"},
        "min_length": {"type": "integer", "default": 1, "minimum": -5},
        "note": {"type": "string"},
        "loud": {"type": "boolean", "default": False},
        "tags": {"type": "array"},
    },
}


@pytest.fixture
def count_words():
    write("job-template/count-words/schema.json", json.dumps(SCHEMA))
    write("job-template/count-words/Dockerfile", "FROM scratch")
    write("job-template/count-words/README.md", "three short words\n")
    write(
        "job-template/count-words/template.yaml",
        """
        description: Count the words in a file
        outputs: {words: integer, args: object, argv: array}
        examples: [{path: README.md}]
        """,
    )
    return write(
        "job-template/count-words/launcher.py",
        """
        import sys, jobcube_launcher
        task = jobcube_launcher.task()
        task.output(words=len(open(task.args["path"]).read().split()), args=task.args, argv=sys.argv[1:])
        """,
    ).parent


def test_run_passes_typed_arguments_and_the_files_that_they_name(jobcube, count_words):
    write("my notes.txt", "a b")
    note = "{{ run.id }} $(true) --x"
    words = [
        "--path",
        "my notes.txt",
        "--loud",
        "--min-length",
        "-1",
        f"--note={note}",
        "--tags",
        '[1, "{{"]',
    ]
    outputs = jobcube("template", "run", "--cpu", "1", "count-words", *words, "--json").json["steps"][
        "count-words"
    ]["outputs"]
    assert outputs == {
        "words": 2,
        "args": {"path": "my notes.txt", "min_length": -1, "note": note, "loud": True, "tags": [1, "{{"]},
        "argv": [
            "--path",
            "my notes.txt",
            "--min_length",
            "-1",
            "--note",
            note,
            "--loud",
            "--tags",
            '[1, "{{"]',
        ],
    }


def test_run_refuses_wrong_arguments(jobcube, count_words, home):
    refused = jobcube("template", "run", "count-words", "--min_length", "x", code=2).stderr
    assert "'min_length': expected a whole number" in refused
    assert "requires the argument 'path'" in refused
    assert "--path" in jobcube("template", "run", "count-words", "--pth", "a", code=2).stderr
    assert not (home / "runs").exists()


def test_help_show_and_list_come_from_the_files(jobcube, count_words):
    write("job-template/broken/template.yaml", "kind: [")
    shown = " ".join(jobcube("template", "run", "count-words", "--help").stdout.split())
    assert (
        "--path STRING The file to count. [required] --min_length INTEGER At least -5. [default: 1]" in shown
    )
    assert jobcube.json("template", "show", "count-words")["schema"] == SCHEMA
    listed = {entry["name"]: entry for entry in jobcube.json("template", "list")}
    assert listed["count-words"]["description"] == "Count the words in a file"
    assert "not valid YAML" in listed["broken"]["error"]


@pytest.mark.parametrize("kind", ["job", "tfjob", "pytorchjob"])
def test_a_new_template_passes_its_check(jobcube, kind):
    jobcube("template", "new", "mine", "--kind", kind)
    checked = jobcube("template", "check", "mine")
    assert checked.stdout == "mine: ok\n"
    assert ("hello" if kind == "job" else "hello from rank 1 of 2") in checked.stderr
    assert "warning" not in checked.stderr


def test_new_never_overwrites(jobcube, count_words):
    assert "already exists" in jobcube("template", "new", "count-words", code=2).stderr
    assert "Count the words" in (count_words / "template.yaml").read_text()


def test_check_runs_the_examples_in_a_copy_of_the_folder(jobcube, count_words):
    folder = count_words.rename("elsewhere")
    jobcube("template", "check", str(folder))
    (folder / "README.md").unlink()
    failed = jobcube("template", "check", "--json", str(folder), code=1)
    assert failed.json == [{"name": "elsewhere", "result": "failed", "problems": []}]
    assert "FileNotFoundError" in failed.stderr


def test_check_names_each_fault(jobcube):
    write("job-template/empty/schema.json", '{"properties": {"n": {"type": "integer", "minimun": 1}}}')
    write("job-template/default/schema.json", '{"properties": {"n": {"maximum": 1, "default": 2}}}')
    write("job-template/python/launcher.py", "print(")
    write("job-template/sh/launcher.sh", "if true")
    write("job-template/sh/template.yaml", "examples: [{n: 1}]")
    report = jobcube("template", "check", code=2).stderr
    for fault in (
        "empty: there is no launcher.py",
        "did you mean 'minimum'?",
        "default/schema.json:1: the default of 'n' breaks its schema: must be at most 1",
        "python: there is no Dockerfile",
        "python/launcher.py:1: '(' was never closed",
        "sh/launcher.sh: is not POSIX sh",
        "sh/template.yaml:1: example 1: template sh has no argument 'n'",
    ):
        assert fault in report


def test_check_keeps_the_readme_in_step_with_the_schema(jobcube, count_words):
    readme = write(count_words / "README.md", "Before\n<!-- arguments -->\nold\n<!-- /arguments -->\nAfter\n")
    assert "out of date" in jobcube("template", "check", "--no-examples").stderr
    assert jobcube("template", "check", "--no-examples", "--fix").stderr == ""
    lines = Path(readme).read_text().splitlines()
    assert (lines[0], lines[4], lines[-1]) == (
        "Before",
        "| `--path` | string | required | The file to count. |",
        "After",
    )
