"""One template from the command line, Python, a terminal and the shell's completion."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

import jobcube as package
from tests.behaviour.reading import outputs, states
from tests.support import REPO, installed, write


def test_one_template_runs_by_itself(lab, jobcube):
    run = jobcube.json("template", "run", "shell", "--command", 'echo said=hello >>"$JOBCUBE_OUTPUTS"')

    assert (states(run), outputs(run, "shell")) == ({"shell": "succeeded"}, {"said": "hello"})
    assert "command" in jobcube("template", "run", "shell", "--command", "", code=2).stderr


def test_python_shares_its_runs_with_the_command_line(lab, jobcube):
    step = {"run": 'echo twice={{ params.n * 2 }} >>"$JOBCUBE_OUTPUTS"', "outputs": {"twice": "integer"}}
    pipeline = package.load({"name": "from-python", "params": {"n": 1}, "steps": {"double": step}})

    run = package.run(pipeline, params={"n": 21})

    assert (run.state, run.steps["double"].outputs) == ("succeeded", {"twice": 42})
    assert run.backend == ("kubernetes" if lab.namespace else "local")
    assert outputs(jobcube.json("status", run.id), "double") == {"twice": 42}
    with pytest.raises(package.InvalidInput, match="many"):
        package.run(pipeline, params={"n": "many"})
    with pytest.raises(package.InvalidInput, match="parallelism"):
        package.run(pipeline, parallelism=-1)


def test_a_terminal_gets_a_live_table_with_logs(jobcube, tmp_path):
    wait = f"echo halfway; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    write("pipeline.yaml", {"steps": {"slow": {"run": wait}, "after": {"needs": ["slow"], "run": "true"}}})
    screen, terminal = pty.openpty()
    runner = jobcube.start("run", "pipeline.yaml", stdout=terminal, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)

    shown = b""
    while not (b"halfway" in shown and re.search(rb"slow.*running", shown)):
        shown += os.read(screen, 65536)
    (tmp_path / "go").touch()
    with contextlib.suppress(OSError):  # How a terminal says that it has closed.
        while more := os.read(screen, 65536):
            shown += more
    os.close(screen)

    assert runner.wait() == 0
    assert b"\x1b[2K" in shown  # Lines were drawn again in place.
    assert re.search(rb"after.*succeeded", shown)


def test_bash_completes_commands_runs_and_steps(jobcube):
    write("pipeline.yaml", {"steps": {"train": {"run": "true"}}})
    run = jobcube.json("run", "pipeline.yaml")["id"]

    def complete(*words):
        script = """
            eval "$(_JOBCUBE_COMPLETE=bash_source jobcube)"
            COMP_WORDS=(jobcube "$@") COMP_CWORD=$#
            _jobcube_completion jobcube
            echo "${COMPREPLY[@]}"
        """
        return subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split()

    assert complete("res") == ["resume"]
    assert complete("status", run[:5]) == [run]
    assert complete("logs", "last", "tr") == ["train"]


def test_the_oldest_supported_kubernetes_client_runs_a_step(namespace):
    python = installed("kubeflow") / "bin" / "python"
    script = """
        import jobcube, kubernetes
        run = jobcube.run({"steps": {"greet": {"run": "echo hello"}}})
        print(kubernetes.__version__.split(".")[0], run.backend, run.state, jobcube.logs(run.id, "greet"))
    """
    env = os.environ | {"PYTHONPATH": str(REPO / "framework")}

    printed = subprocess.check_output([python, write("script.py", script)], env=env, text=True)

    assert printed.split() == ["35", "kubernetes", "succeeded", "hello"]
