import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import jobcube as api
from jobcube.remote import events
from jobcube.store.feed import LogText
from tests.server.harness import held
from tests.support import REPO, wait_for, write


def test_the_ordinary_commands_work_against_a_server(server, jobcube, home):
    env = server.admin.env
    write("job-template/greet/launcher.sh", 'echo "hello $2"')
    write("job-template/greet/schema.json", json.dumps({"properties": {"who": {"type": "string"}}}))
    write("code/work.sh", "#!/bin/sh\nprintf 'broken \\377'; exit 3").chmod(0o755)
    steps = {
        "greet": {"template": "greet", "args": {"who": "{{ params.who }}"}},
        "work": {"run": "code/work.sh", "needs": ["greet"]},
    }
    write("名前.yaml", {"params": {"who": "world"}, "files": ["code"], "steps": steps})

    failed = jobcube("run", "名前.yaml", "-p", "who=3.10", env=env, code=1)
    assert "greet | hello 3.10" in failed.stdout
    assert "  | broken" in failed.stdout
    [listed] = jobcube.json("runs", "--pipeline", "名前", env=env)
    assert jobcube("logs", listed["id"][:5], "work", env=env).stdout == "broken \ufffd"

    write("code/work.sh", "#!/bin/sh\nmkdir out; echo mended > out/result")
    report = jobcube.json("resume", "last", "--refresh", "--keep", "greet", env=env)
    assert [step["attempts"] for step in report["steps"].values()] == [1, 2]
    assert jobcube("download", "last", "out", env=env).stdout == "out\n"
    assert Path("out/result").read_text() == "mended\n"
    assert jobcube.json("clean", "last", env=env)["deleted"] == [listed["id"]]
    assert not (home / "jobcube.db").exists()


def test_the_server_is_named_by_option_or_settings(server, jobcube):
    token = {"JOBCUBE_TOKEN": server.admin.token}
    report = jobcube.json("template", "run", "--server", server.url, "shell", "--command", "true", env=token)
    assert jobcube("--server", server.url, "status", "last", "--json", env=token).json["id"] == report["id"]
    assert "needs a token" in jobcube("runs", "--server", server.url, code=2).stderr
    write("jobcube.yaml", {"server": server.url, "token": server.admin.token})
    assert "notebook" in jobcube("template", "list").stdout
    assert "--command" in jobcube("template", "show", "shell").stdout
    assert jobcube.json("runs", "--server", "none") == []
    assert "bad.yaml:3" in jobcube("run", write("bad.yaml", "steps:\n  a:\n    rum: x"), code=2).stderr

    run = api.run({"params": {"n": 1}, "steps": {"a": {"run": "echo {{ params.n + 1 }}"}}}, {"n": 2})
    assert (run.user, api.logs(run.id)) == ("admin", "3\n")
    with pytest.raises(api.InvalidInput, match=r"^step a: "):  # A dict has no file or line to name.
        api.run({"steps": {"a": {"rum": "true"}}})

    named = Path("jobcube.yaml").rename("team.yaml")
    assert (api.status(run.id, config=named).state, api.logs(run.id, config=named)) == ("succeeded", "3\n")


def test_ctrl_c_cancels_and_finally_runs(server, jobcube):
    write("p.yaml", {"steps": {"a": {"run": "sleep 600"}}, "finally": {"z": {"run": "echo last words"}}})
    process = jobcube.start("run", "p.yaml", env=server.admin.env)
    while (line := process.stdout.readline()) != "a: running\n":
        assert line
    process.send_signal(signal.SIGINT)
    assert "last words" in process.stdout.read()
    assert process.wait() == 130
    assert server.admin.run("last")["state"] == "cancelled"


def test_a_notebook_is_one_form(server):
    notebook = (REPO / "job-template" / "notebook" / "example.ipynb").read_bytes()
    form = {"parameters": '{"limit": 10}', "gpuRequired": "false", "gpuType": "ignored", "memory": ""}
    run = server.admin.ok("POST", "/runs", files={"notebook": ("my {{ x }}.ipynb", notebook)}, data=form)[
        "id"
    ]
    page = server.admin.wait_for(run, "succeeded")["steps"]["notebook"]["outputs"]["html"]
    assert "<html" in server.admin.get(f"/runs/{run}/file", params={"path": page, "inline": True}).text
    assert server.admin.ok("GET", f"/runs/{run}/attempts")[0]["callback"]["status"] == "COMPLETED"


@pytest.mark.parametrize(
    ("form", "field"),
    [
        ({"template": "shell"}, "args.command"),
        ({"template": "shell", "args": '{"command": "true", "comand": 1}'}, "args.comand"),
        ({"template": "shell", "args": '{"command": "true"}', "memory": "512m"}, "memory"),
        ({"template": "shell", "gpuCount": "many"}, "gpuCount"),
        ({"pipeline": "{params: {n: 1}, steps: {a: {run: 'true'}}}", "params": '{"n": "x"}'}, "params.n"),
    ],
)
def test_a_mistake_names_its_field(server, form, field):
    response = server.admin.post("/runs", data=form)
    assert response.status_code == 422
    assert [problem["field"] for problem in response.json()["problems"]] == [field]


def test_runs_are_filtered_and_paged(server):
    client = server.user("pager", admin=True)
    ids = [client.submit({"name": "paged", "steps": {"a": {"run": f"exit {n % 2}"}}}) for n in range(5)]
    for number, run in enumerate(ids):
        client.wait_for(run, "failed" if number % 2 else "succeeded")
    first = client.ok("GET", "/runs?user=pager&limit=3")
    second = client.ok("GET", f"/runs?user=pager&limit=3&before={first['next']}")
    assert [run["id"] for run in first["runs"] + second["runs"]] == ids[::-1]
    assert second["next"] is None
    assert [run["id"] for run in client.ok("GET", "/runs?pipeline=paged&state=failed")["runs"]] == ids[3::-2]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_adopts_runs_and_viewers_miss_nothing(new_server, jobcube, receiver, tmp_path, how):
    server = new_server(serve={"webhook": f"{receiver.url}/secret-path"})
    first = f"echo ran >> {tmp_path}/count; echo before; {held(tmp_path / 'go', 'echo after')}"
    run = server.admin.submit({"steps": {"a": {"run": first}, "b": {"run": "echo last", "needs": ["a"]}}})
    viewer = jobcube.start("logs", run, "-f", env=server.admin.env)
    assert viewer.stdout.readline() == "a | before\n"
    server.stop(how)
    (tmp_path / "go").touch()
    receiver.replies = [500]
    assert "jc_" not in server.start().greeting
    assert viewer.stdout.read() == "a | after\nb | last\n"
    assert server.admin.wait_for(run, "succeeded")["steps"]["a"]["attempts"] == 1
    assert (tmp_path / "count").read_text() == "ran\n"
    wait_for(lambda: len(receiver.requests) == 2)
    assert [(each.json["id"], each.json["state"]) for each in receiver.requests] == [(run, "succeeded")] * 2
    with closing(sqlite3.connect(server.home / "jobcube.db")) as database:
        assert b"secret-path" not in database.execute("SELECT spec FROM runs").fetchone()[0]


def test_a_stream_from_an_event_has_the_logs_of_all_attempts_that_had_not_ended(server, tmp_path):
    steps = {
        "before": {"run": "echo before"},
        "during": {"run": f"echo during; {held(tmp_path / 'go')}", "needs": ["before"]},
        "later": {"run": "echo later", "needs": ["during"]},
    }
    run = server.admin.submit({"steps": steps})
    wait_for(lambda: server.admin.get(f"/runs/{run}/log?step=during").text == "during\n")
    server.admin.wait_for(run, "running", "during")
    after = server.admin.run(run)["last_event"]

    def logs():
        stream = server.admin.get(f"/runs/{run}/events?logs=true&after={after}").content
        return [item.text for item in events.decode([stream]) if isinstance(item, LogText)]

    assert logs() == [b"during\n"]
    (tmp_path / "go").touch()
    server.admin.wait_for(run, "succeeded")
    assert logs() == [b"during\n", b"later\n"]


def test_a_run_that_cannot_be_adopted_says_why_and_is_tried_again(new_server, jobcube, tmp_path):
    server = new_server()
    run = server.admin.submit({"steps": {"a": {"run": held(tmp_path / "go")}}})
    server.admin.wait_for(run, "running", "a")
    assert "another server" in jobcube("serve", "--port", "0", env=server.env, code=2).stderr
    server.stop()
    frozen = server.home / "runs" / run / "inputs-1"
    frozen.rename(tmp_path / "aside")
    server.start()
    wait_for(lambda: "keeps trying" in (server.admin.run(run)["reason"] or ""))
    (tmp_path / "aside").rename(frozen)
    (tmp_path / "go").touch()
    server.admin.wait_for(run, "succeeded")


def test_old_runs_expire(new_server, tmp_path):
    server = new_server(serve={"retention": "1s"})
    going = server.admin.submit({"steps": {"a": {"run": held(tmp_path / "go")}}})
    done = server.admin.submit({"steps": {"a": {"run": "true"}}})
    wait_for(lambda: server.admin.get(f"/runs/{done}").status_code == 404)
    assert [path.name for path in (server.home / "runs").iterdir()] == [going]


def metrics(server):
    families = text_string_to_metric_families(server.admin.get(f"{server.url}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_gpu_types_queues_and_their_metrics(new_server, jobcube, tmp_path):
    server = new_server(queues={"cpu-queue": {"max_concurrent": 1}})
    admin, user = server.admin, server.user("user")
    added = admin.ok("POST", "/admin/gpus", json={"type": "A40", "enabled": True, "memory": "48Gi"})
    assert (added["type"], added["memory"]) == ("A40", 48 * 2**30)
    assert "did you mean" in admin.post("/admin/gpus", json={"type": "A40", "memroy": 1}).json()["error"]
    jobcube("gpu", "add", "A40", "--max-concurrent", "2", "--selector", "card=a40", env=admin.env)
    jobcube("gpu", "disable", "a40", env=admin.env)
    [listed] = jobcube.json("gpu", "list", env=user.env)
    assert (listed["enabled"], listed["max_concurrent"], listed["memory"]) == (False, 2, 48 * 2**30)
    assert "administrator" in jobcube("gpu", "remove", "A40", env=user.env, code=2).stderr
    admin.ok("DELETE", "/admin/gpus/A40")
    assert admin.ok("GET", "/admin/gpus") == []

    runs = [admin.submit({"steps": {"private-name": {"run": held(tmp_path / "go")}}}) for _ in range(2)]
    wait_for(lambda: metrics(server).get(("jobcube_queue_depth", "cpu-queue")) == 1)
    assert jobcube("queue", env=admin.env).stdout.count("private-name") == 2
    seen = user.get("/queues")
    assert seen.json()["holders"][0]["ticket"]["user"] == "admin"
    assert not [secret for secret in ("private-name", *runs, str(server.home)) if secret in seen.text]
    (tmp_path / "go").touch()
    for run in runs:
        admin.wait_for(run, "succeeded")
    admin.get(f"/runs/{runs[0]}/events?follow=true")
    admin.ok("DELETE", f"/runs/{runs[0]}")
    assert metrics(server)["jobcube_queue_wait_seconds_count", "cpu-queue"] == 2
