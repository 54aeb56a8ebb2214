import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import wait_for, write

COLLEAGUE = {"LOGNAME": "colleague"}
HELD = "until [ -e go ]; do sleep 0.1; done"


@contextmanager
def asking(site, url):
    """Collects the answers that a client gets meanwhile. None stands for an error."""
    answers, done = set(), threading.Event()

    def ask():
        while not done.wait(0.1):
            answers.add(site.answer(url))

    (client := threading.Thread(target=ask)).start()
    try:
        yield answers
    finally:
        done.set()
        client.join()


def url_of(site, run, answer):
    url = run["steps"]["serve"]["outputs"]["url"]
    wait_for(lambda: site.answer(url) == answer, f"the answer {answer}")
    return url


def let_go(site, home, run):
    root = site.namespace.volume if site.namespace else home
    wait_for(lambda: list(root.glob(f"**/runs/{run}/workspace")), "the workspace")[0].joinpath("go").touch()


def test_a_service_outlives_its_run_and_answers_through_updates(site, jobcube, home, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    if site.namespace:
        site.namespace.secret("chat", token="hunter2")
    first = site.deploy("one", 'echo "token $TOKEN"', secrets={"TOKEN": "chat/token"}, cache=True)
    url = url_of(site, first, "one")
    wait_for(lambda: "token ***" in jobcube("service", "logs", "web").stdout, "its log")

    with asking(site, url) as answers:
        failed = site.deploy("bad", "echo no such model; exit 3", code=1)
        assert failed["steps"]["serve"]["reason"] == (
            f"exited with code 3 before it answered: no such model; the version of run {first['id']} stays"
        )
        assert jobcube("logs", "last", "serve").stdout == "no such model\n"
        cleaned = jobcube.json("clean")
        assert cleaned["deleted"] == [failed["id"]]
        assert "the service 'web' uses its workspace" in cleaned["kept"][first["id"]]
        assert "belongs to" in jobcube("run", site.pipeline("colleagues"), env=COLLEAGUE, code=2).stderr
        assert "belongs to" in jobcube("service", "delete", "web", env=COLLEAGUE, code=2).stderr
        second = site.deploy("two", args={"port": 8099})
    assert answers - {"two"} == {"one"}
    assert url_of(site, second, "two") == url
    [listed] = site.services()
    assert (listed["state"], listed["ready"], listed["url"], listed["run"]) == (
        "serving",
        1,
        url,
        second["id"],
    )

    assert "did you mean 'web'" in jobcube("service", "delete", "webb", code=2).stderr
    if site.namespace:
        assert "RoleBindings" in jobcube("service", "delete", "web", "--admin", env=COLLEAGUE, code=2).stderr
        assert len(site.namespace.objects("configmaps")) == 2  # One version's scripts and files.
    administrator = COLLEAGUE | (site.namespace.env if site.namespace else {})
    jobcube("service", "delete", "web", "--admin", env=administrator)
    assert site.services() == []
    if site.namespace:
        assert site.namespace.objects() == ["secret/chat"]
    else:
        assert site.answer(url) is None
        url_of(site, jobcube.json("run", "one/p.yaml"), "one")  # The cache does not claim that it serves.


def test_a_killed_rollout_is_adopted_while_another_waits_and_is_then_cancelled(site, jobcube, home):
    runner = jobcube.start("run", site.pipeline("one", HELD))
    first = jobcube.wait_for("running", step="serve")["id"]
    runner.send_signal(signal.SIGKILL)
    runner.wait()
    second = jobcube.json("run", site.pipeline("two", HELD), "--detach")["id"]
    waiting = jobcube.wait_for("queued", step="serve", run=second)["steps"]["serve"]
    assert f"run {first} is rolling out the service 'web'" in waiting["reason"]

    let_go(site, home, first)
    adopted = jobcube.json("resume", first)
    assert adopted["steps"]["serve"]["attempts"] == 1
    jobcube.wait_for("running", step="serve", run=second)
    assert jobcube.json("cancel", second)["state"] == "cancelled"
    url_of(site, adopted, "one")
    assert [(each["state"], each["run"]) for each in site.services()] == [("serving", first)]
    if site.namespace:
        assert len(site.namespace.get("pods")) == 1


def test_a_first_version_that_never_answers_leaves_nothing(site):
    step = site.deploy("one", args={"health_path": "/absent"}, timeout=2, code=1)["steps"]["serve"]
    assert "did not answer GET /absent on port" in step["reason"]
    assert site.services() == []
    assert not site.namespace or site.namespace.objects() == []


def test_runs_that_deploy_one_name_at_once_take_turns(local, jobcube):
    runners = [jobcube.start("run", local.pipeline(version)) for version in ("one", "two", "three")]
    assert [runner.wait() for runner in runners] == [0, 0, 0]
    [listed] = local.services()
    assert (
        local.answer(listed["url"])
        == Path(jobcube("download", listed["run"], "index.html").stdout.strip()).read_text()
    )
    assert len(jobcube.json("clean")["deleted"]) == 2


def test_a_failed_replacement_in_place_starts_the_previous_version_again(site):
    run = site.deploy("one", pod={"securityContext": {"runAsUser": 1000}})
    site.deploy("bad", "exit 1", {"replace_in_place": True}, code=1)
    url_of(site, run, "one")


def test_a_new_template_serves_at_once_and_checking_it_touches_no_service(local, jobcube):
    jobcube("template", "new", "My_api", "--kind", "service")
    [step] = jobcube.json("template", "run", "My_api", "--message", "mine")["steps"].values()
    jobcube("template", "check", "My_api")
    assert [each["name"] for each in local.services()] == ["my-api"]
    assert local.answer(step["outputs"]["url"]) == "mine"


@pytest.mark.cluster
def test_a_cluster_names_the_cause_and_takes_no_name_from_others(cluster, jobcube):
    cluster.namespace.kubectl("create", "service", "clusterip", "theirs", "--tcp=80")
    assert (
        "that jobcube did not make"
        in jobcube("run", cluster.pipeline("a", args={"name": "theirs"}), code=2).stderr
    )
    step = {"template": "deploy-service", "args": {"name": "web", "image": "localhost/absent:1"}}
    failed = jobcube("run", write("p.yaml", {"steps": {"serve": step}}), "--json", code=1).json
    assert "the image localhost/absent:1 cannot be pulled" in failed["steps"]["serve"]["reason"]
    assert cluster.namespace.objects() == ["service/theirs"]
