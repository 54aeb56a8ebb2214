import importlib.util
import json
import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tests.support import REPO, wait_for, write
from tests.support.cluster import SCIENCE

PARAMETERS = """%env A=b
epochs = 1
rate: float = 0.1
url = 'a?b=c'
fast = False
sizes = [1]
x, y = 1, 2
free = None"""
OUTPUT = "import jobcube_launcher\njobcube_launcher.task().output"

_spec = importlib.util.spec_from_file_location("preparation", REPO / "job-template/notebook/preparation.py")
preparation = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(preparation)


def notebook(*sources):
    cells = [new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}), *map(new_code_cell, sources)]
    cells[-1].outputs = [new_output("stream", text="stale output")]
    kernel = {"name": "conda-env-laptop-py", "display_name": "laptop", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def save(name, *sources):
    """As an editor on Windows would."""
    Path(name).write_bytes(nbformat.writes(notebook(*sources)).replace("\n", "\r\n").encode("utf-8-sig"))


def pipeline(steps):
    files = [path.name for path in Path().glob("*.ipynb")]
    return write(
        "p.yaml", {"name": "p", "files": files, "defaults": {"template": "notebook"}, "steps": steps}
    )


def printed(data):
    cells = nbformat.reads(data.decode(), 4).cells
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", ()))


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        ({"epochs": "3", "rate": 1, "fast": "True"}, {"epochs": 3, "rate": 1.0, "fast": True}),
        ({"epochs": 0.5, "url": "3.10", "sizes": "[2]"}, {"epochs": 0.5, "url": "3.10", "sizes": [2]}),
        ({"url": 5, "fast": "no"}, {"url": "5", "fast": False}),
        (
            {name: {"value": 3.1, "x-text": "3.10"} for name in ("url", "rate", "free")},
            {"url": "3.10", "rate": 3.1, "free": 3.1},
        ),
        ({"y": "a", "free": {"k": 0}, "url": None}, {"y": "a", "free": {"k": 0}, "url": None}),
    ],
)
def test_parameters_take_the_notebooks_types(given, bound):
    assert json.dumps(preparation.bind(notebook(), given)) == json.dumps(bound)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 1}, "no parameter 'epoch'; did you mean 'epochs'?"),
        ({"epochs": "many"}, "parameter 'epochs' must be int or float, not \"many\""),
        ({"fast": 1}, "must be bool"),
    ],
)
def test_a_wrong_parameter_is_named(given, message):
    with pytest.raises(preparation.Failure, match=re.escape(message)):
        preparation.bind(notebook(), given)


@pytest.mark.parametrize("text", ["", "print(1)", "[]", "{}", '{"nbformat": 4}', '{"nbformat": 99}'])
def test_what_is_no_notebook_is_refused(text):
    with pytest.raises(preparation.Failure, match="is not a Jupyter notebook"):
        preparation.read(write("a.ipynb", text))


def test_runs_uploads_and_reports_under_the_services_names(jobcube, minio, receiver, monkeypatch):
    bucket, receiver.replies = minio.bucket(), [503]
    service = {
        "MINIO_ENDPOINT": minio.endpoint,
        "MINIO_BUCKET": bucket,
        "USER_ID": "7",
        "SUBMISSION_ID": "42",
    }
    service |= {
        "CALLBACK_BASE_URL": f"{receiver.url}/done",
        "TIMESTAMP": "20250504",
        "CALLBACK_TOKEN": "t0ken",
    }
    for name, value in (service | minio.credentials).items():
        monkeypatch.setenv(name, value)
    save(
        "報告 {1}.ipynb", "import os; print(url, os.environ['CALLBACK_TOKEN'])", f"{OUTPUT}(twice=epochs * 2)"
    )
    args = {"notebook": "報告 {1}.ipynb", "parameters": {"epochs": 4, "url": '"密\n'}}
    result = jobcube("run", pipeline({"report": {"args": args, "outputs": {"twice": "integer"}}}), "--json")
    outputs = result.json["steps"]["report"]["outputs"]
    assert outputs["twice"] == 8

    folder = f"s3://{bucket}/submissions/7/20250504"
    result_path = f"{folder}_results/result_notebook.ipynb"
    assert minio.fs.cat_file(f"{folder}_original/notebook.ipynb") == Path("報告 {1}.ipynb").read_bytes()
    assert '"密\n' in printed(minio.fs.cat_file(result_path))
    assert [(request.path, request.status) for request in receiver.requests] == [
        ("/done/42", 503),
        ("/done/42", 200),
    ]
    assert receiver.requests[1].json == {
        "submissionId": "42",
        "status": "COMPLETED",
        "resultPath": result_path,
    }
    assert receiver.requests[1].headers["Authorization"] == "Bearer t0ken"

    log = jobcube("logs", "last", "report").stdout
    assert "cell 2 of 3: import os" in log
    assert " ***\n" in log
    assert "t0ken" not in log
    jobcube("download", "last", "-o", "got")
    assert Path("got", outputs["notebook"]).read_bytes() == minio.fs.cat_file(result_path)
    assert "twice" in Path("got", outputs["html"]).read_text()


def test_every_failure_keeps_the_partial_notebook_and_reports_once(
    jobcube, minio, bucket, receiver, tmp_path
):
    write("callback.yaml", {"callback": {"url": receiver.url}})
    endings = {
        "raises": ("1 / 0", "cell 3 of 4 (`1 / 0`) failed with ZeroDivisionError"),
        "dies": ("os._exit(1)", "the kernel died in cell 3 of 4"),
        # The wrapper treats TERM and its own timeout alike, and this needs no guess at a duration.
        "stopped": (
            "os.kill(psutil.Process().parent().ppid(), 15); time.sleep(600)",
            "eviction in cell 3 of 4",
        ),
    }
    for name, (source, _) in endings.items():
        save(f"{name}.ipynb", f"import os, psutil, time; print('before {name}')", source, "print('after')")
    steps = {name: {"args": {"notebook": f"{name}.ipynb"}} for name in endings}
    steps["typo"] = {"args": {"notebook": "dies.ipynb", "parameters": {"epoch": 1}}}
    for name, step in steps.items():
        step["env"] = {"SUBMISSION_ID": name}
    status = jobcube("run", pipeline(steps), "--config", "callback.yaml", "--json", code=1).json

    assert sorted(request.path for request in receiver.requests) == sorted(f"/{name}" for name in steps)
    posts = {request.json["submissionId"]: request.json for request in receiver.requests}
    assert {post["status"] for post in posts.values()} == {"FAILED"}
    assert "did you mean 'epochs'?" in status["steps"]["typo"]["reason"]
    for name, (_, reason) in endings.items():
        assert reason in posts[name]["error"]
        assert reason in status["steps"][name]["reason"]
        assert printed(minio.fs.cat_file(posts[name]["resultPath"])).endswith(f"before {name}\n")


def test_on_the_cluster_credentials_stay_in_secrets_and_the_runner_reports_a_dead_pod(
    jobcube, namespace, minio, receiver, home
):
    bucket = minio.bucket()
    namespace.secret("s3", **minio.credentials)
    storage = {"bucket": bucket, "endpoint": minio.endpoint, "secret": "s3"}
    namespace.configure(storage=storage, callback={"url": receiver.url})
    minio.fs.pipe_file(f"{bucket}/numbers.txt", b"1 2 3")
    leak = "import os; print(os.environ['AWS_SECRET_ACCESS_KEY'])"
    save("sum.ipynb", leak, f"{OUTPUT}(total=sum(map(int, open(url).read().split())))")
    save("killed.ipynb", "import os; os.kill(os.getppid(), 9)")
    steps = {
        "fetch": {
            "template": "transfer",
            "args": {"source": "storage://numbers.txt", "destination": "data/"},
        },
        "sum": {"args": {"notebook": "sum.ipynb", "parameters": {"url": "{{ steps.fetch.outputs.path }}"}}},
        "killed": {"args": {"notebook": "killed.ipynb"}, "allow_failure": True},
    }
    for name, step in steps.items():
        step |= {"image": SCIENCE, "env": {"SUBMISSION_ID": name}}
    status = jobcube("run", pipeline(steps), "--json").json
    assert status["steps"]["sum"]["outputs"]["total"] == "6"
    posts = {request.path: request.json for request in wait_for(lambda: receiver.requests, "callbacks")}
    assert len(receiver.requests) == 2
    assert minio.fs.exists(posts["/sum"]["resultPath"])
    assert (posts["/killed"]["status"], "137" in posts["/killed"]["error"]) == ("FAILED", True)
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"***" in stored
    assert minio.secret_key.encode() not in stored + jobcube("render", "p.yaml").stdout.encode()
