"""Installs jobcube as users do, into fresh environments outside the checkout, with no index."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPO, free_port, program, write
from tests.support.installing import committed_copy, wheels

PIPELINE = """
    files: [report.ipynb]
    steps:
      shell:
        run: python -c 'import jobcube, jobcube_launcher; jobcube_launcher.task().output(at=jobcube.__file__)'
      notebook:
        template: notebook
        args: {notebook: report.ipynb, parameters: {limit: 5}}
      transfer:
        template: transfer
        args: {source: "{{ steps.notebook.outputs.html }}", destination: site/index.html}
      pytorch_distributed_train_k8s:
        template: pytorch_distributed_train_k8s
        args: {command: 'echo "world=$WORLD_SIZE" >> "$JOBCUBE_OUTPUTS"', num_worker: 2}
      tf_distributed_train_k8s:
        template: tf_distributed_train_k8s
        args: {command: 'echo "config=$TF_CONFIG" >> "$JOBCUBE_OUTPUTS"', num_worker: 2}
      deploy-service:
        template: deploy-service
        needs: [transfer]
        args: {name: site, command: python -m http.server -b 127.0.0.1 $PORT, health_path: /site/index.html}
"""


def call(*command, code=0):
    __tracebackhide__ = True
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stderr


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A folder with uv, set to find only the wheels of jobcube's dependencies."""
    folder = tmp_path_factory.mktemp("shop")
    write(folder / "uv.toml", f"no-index = true\nfind-links = {json.dumps([str(wheels())])}\n")
    (folder / "uv").symlink_to(program("uv"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("UV_", "PYTHONPATH", "VIRTUAL_ENV"))]:
            patch.delenv(name)
        patch.setenv("UV_CONFIG_FILE", str(folder / "uv.toml"))
        patch.setenv("UV_CACHE_DIR", str(folder / "cache"))
        patch.setenv("UV_PYTHON", os.path.realpath(sys.executable))
        # Each environment is made at one path, so Jupyter is compiled once and not for each.
        patch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        yield folder


@pytest.fixture
def install(shop, monkeypatch):
    venv = shop / "venv"
    others = [path for path in os.get_exec_path() if not Path(path, "jobcube").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join([str(venv / "bin"), str(shop), *others]))

    def install(requirement):
        call("uv", "venv", venv)
        call("uv", "pip", "install", "--python", venv, requirement)
        return venv

    yield install
    shutil.rmtree(venv, ignore_errors=True)


def built(kind):
    call("uv", "build", f"--{kind}", "--out-dir", "dist", REPO)
    [file] = Path("dist").glob("jobcube-*")
    return file.absolute().as_uri()


def git_url():
    return f"git+{committed_copy(Path('jobcube.git').absolute()).as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_runs_a_pipeline_of_every_built_in_template(install, source):
    venv = install(f"jobcube[notebook,transfer] @ {git_url() if source == 'git' else built(source)}")
    shutil.copy(REPO / "job-template" / "notebook" / "example.ipynb", "report.ipynb")

    try:
        run = json.loads(call("jobcube", "run", write("all.yaml", PIPELINE), "--json"))
    finally:
        subprocess.run(["jobcube", "service", "delete", "site"], capture_output=True)

    outputs = {name: step["outputs"] for name, step in run["steps"].items()}
    assert outputs.keys() == {folder.name for folder in (REPO / "job-template").iterdir()}
    assert Path(outputs["shell"]["at"]).is_relative_to(venv)
    assert outputs["pytorch_distributed_train_k8s"] == {"world": "2"}
    assert len(json.loads(outputs["tf_distributed_train_k8s"]["config"])["cluster"]["worker"]) == 2
    assert outputs["transfer"]["files"] == 1
    assert outputs["deploy-service"]["url"].startswith("http://127.0.0.1:")
    # The pages, the pods' scripts and the Role are data, which a build can leave out unnoticed.
    package, source_folder = Path(outputs["shell"]["at"]).parent, REPO / "framework" / "jobcube"
    files = [file for file in source_folder.rglob("*.*") if file.suffix != ".pyc"]
    assert not [file for file in files if not (package / file.relative_to(source_folder)).exists()]


def test_the_base_install_is_small_and_names_the_command_for_each_missing_part(install):
    venv = install(f"jobcube @ {built('wheel')}")

    assert len(list(venv.rglob("*.dist-info"))) <= 30
    assert sum(file.lstat().st_size for file in venv.rglob("*")) < 30e6
    assert "hello" in call("jobcube", "template", "run", "shell", "--command", "echo hello")

    def fix(*words, code=2, **settings):
        write("jobcube.yaml", settings)
        done = subprocess.run(["jobcube", *words], capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return re.search("install with: (.*)", done.stdout + done.stderr)[1]

    assert fix("serve").endswith("'jobcube[server]'")
    assert fix("gpu", "discover").endswith("'jobcube[kubernetes]'")
    assert fix("doctor", code=1, storage={"bucket": "results"}).endswith("'jobcube[s3]'")
    assert fix("template", "run", "transfer", "--source", "a", "--destination", "b").endswith("s3fs aiohttp")
    call("sh", "-c", fix("queue", redis=f"redis://127.0.0.1:{free_port()}"))
    assert "cannot use Redis" in call("jobcube", "queue", code=1)
