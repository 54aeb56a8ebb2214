import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jobcube.runtime import FOLDER, LAUNCHER_LIBRARY, jobcube_launcher
from tests.support import REPO, write

SCHEMA = {
    "properties": {
        "path": {"type": "string"},
        "top-n": {"type": "integer", "default": 3},
        "fast": {"type": "boolean", "default": False},
        "sizes": {"type": "array"},
    },
    "required": ["path"],
}


def launch(*argv):
    launcher = write("t/launcher.py", "import jobcube_launcher as j\nj.task().output(args=j.task().args)\n")
    env = {**os.environ, "PYTHONPATH": str(FOLDER)}
    return subprocess.run([sys.executable, "-S", launcher, *argv], env=env, capture_output=True, text=True)


def test_is_written_in_the_syntax_of_python_36():
    tree = ast.parse(LAUNCHER_LIBRARY.read_text(), feature_version=(3, 6))
    subscripted = {ast.unparse(node.value) for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    assert subscripted.isdisjoint({"dict", "list", "tuple", "set"})
    assert not any(isinstance(node, ast.BitOr) for node in ast.walk(tree))


def test_joins_the_pieces_of_long_arguments(monkeypatch):
    monkeypatch.setenv("JOBCUBE_ARGS", '{"zero": 0, "text": "密')
    monkeypatch.setenv("JOBCUBE_ARGS_1", '碼"}')
    assert jobcube_launcher.task().args == {"zero": 0, "text": "密碼"}


def test_without_a_runner_the_schema_types_argv_and_outputs_are_printed():
    write("t/schema.json", json.dumps(SCHEMA))
    printed = launch("--path", "3.10", "--fast", "--sizes", "[1, 2]").stdout
    assert json.loads(printed.removeprefix("args=")) == {
        "path": "3.10",
        "top-n": 3,
        "fast": True,
        "sizes": [1, 2],
    }
    refused = launch("--path", "a", "--top-n", "many")
    assert (refused.returncode, "--top-n" in refused.stderr) == (2, True)


def test_without_a_schema_arguments_are_text():
    assert json.loads(launch("--n", "1", "--flag").stdout.removeprefix("args=")) == {"n": "1", "flag": True}


@pytest.mark.parametrize(
    ("variables", "resources"),
    [
        (("500m", "4G", "1(V100)"), (0.5, 4e9, 1)),
        (("2", "512Mi", "10G,0.5"), (2, 2**29, 1)),
        (("1.5", "77", "0"), (1.5, 77, 0)),
    ],
)
def test_resources(monkeypatch, variables, resources):
    for name, value in zip(("CPU", "MEMORY", "GPU"), variables, strict=True):
        monkeypatch.setenv(f"TASK_RESOURCE_{name}", value)
    assert jobcube_launcher.Task({}).resources == resources


def test_outputs(monkeypatch):
    import numpy

    monkeypatch.setenv("JOBCUBE_OUTPUTS", "out")
    task = jobcube_launcher.Task({})
    task.output(a="x=y", b=False, c=numpy.float32(0.5), d=Path("p"), e={"k": numpy.arange(2), "t": "1\n2"})
    with pytest.raises(ValueError, match="output f has more than one line"):
        task.output(ok=1, f="1\ninjected=2")
    assert Path("out").read_text() == 'a=x=y\nb=false\nc=0.5\nd=p\ne={"k": [0, 1], "t": "1\\n2"}\n'


@pytest.mark.parametrize(
    ("replies", "posts", "error"),
    [
        ([500, 429], 3, None),
        ([503] * 9, 4, "answered 503"),
        ([401], 1, "answered 401"),
        ([302], 1, "answered 302"),
    ],
)
def test_callbacks_are_retried_while_there_is_hope(receiver, monkeypatch, replies, posts, error):
    monkeypatch.setattr(jobcube_launcher.Submission, "RETRY_DELAYS", (0, 0, 0))
    receiver.replies = list(replies)
    submission = jobcube_launcher.Submission(
        {"CALLBACK_BASE_URL": receiver.url + "/", "SUBMISSION_ID": "a/b c"}
    )
    if error:
        with pytest.raises(OSError, match=error):
            submission.post("COMPLETED")
    else:
        assert submission.post("COMPLETED")
    assert [request.path for request in receiver.requests] == ["/a%2Fb%20c"] * posts


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox sh"])
def test_the_shell_template_stops_at_the_first_failing_line(shell):
    command = 'echo "$# $OMP_NUM_THREADS"\nsh -c "exit 7"\necho unreachable'
    env = {"PATH": os.environ["PATH"], "TASK_RESOURCE_CPU": "2.5"}
    argv = [*shell.split(), REPO / "job-template/shell/launcher.sh", "--command", command]
    result = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (7, "0 2\n")
