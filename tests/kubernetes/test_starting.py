"""How steps start, wait and fail to start, for a user with only the documented Role."""

import asyncio
import re
from pathlib import Path

import yaml

from jobcube.backends.kubernetes import has_ended
from jobcube.config import load_config
from jobcube.workload import Attempt
from tests.kubernetes.steps import GATE, open_gate, pipeline, reason_of, saved_log
from tests.support import REPO, installed, wait_for, write
from tests.support.cluster import BUSYBOX, PYTHON


def test_each_cause_of_failure_is_named(tenant, namespace, jobcube):
    namespace.configure(kubernetes={"start_grace": "2s"})
    write("job-template/needy/template.yaml", {"requires": ["no-such-package"], "image": PYTHON})
    write("job-template/needy/launcher.py", "")
    write("job-template/needy/schema.json", "{}")
    eat = "head -c 300m /dev/zero | tail -c 300m >/dev/null"
    failing_init = {
        "initContainers": [{"name": "first", "image": BUSYBOX, "command": ["sh", "-c", "exit 4"]}]
    }
    cases = {
        "image": ({"image": "localhost/absent:1"}, "the image localhost/absent:1 cannot be pulled"),
        "secret": ({"secrets": {"TOKEN": "chat/token"}}, 'secret "chat" not found'),
        "claim": ({"volumes": ["data(pvc):/data"]}, 'persistentvolumeclaim "data" not found'),
        "mount": ({"volumes": [{"configmap": "table", "path": "/t"}]}, 'configmap "table" not found'),
        "account": ({"service_account": "nobody"}, 'serviceaccount "nobody" not found'),
        "init": ({"pod": failing_init}, "its init container first exited with code 4"),
        "memory": (
            {"run": eat, "resources": {"memory": "64Mi"}},
            "out of memory (OOMKilled) at its limit of 64Mi",
        ),
        "survivor": ({"run": f"({eat}) || true", "resources": {"memory": "64Mi"}}, "out of memory"),
        "shell": ({"env": {"PATH": "/nowhere"}}, "has no sh"),
        "killed": ({"run": "kill -9 $$"}, "exited with code 137"),
    }
    steps = {name: {"run": "true"} | keys for name, (keys, _) in cases.items()}

    status = jobcube.json("run", pipeline(steps | {"needy": {"template": "needy"}}), code=1)["steps"]

    for name, (_, words) in cases.items():
        assert (status[name]["state"], words in status[name]["reason"]) == ("failed", True), status[name]
    assert "memory" not in status["killed"]["reason"]
    assert "lacks no-such-package; add 'install: true'" in status["needy"]["reason"]
    assert namespace.objects() == []


def test_mistakes_that_the_cluster_can_see_are_refused_at_submit(tenant, namespace, jobcube):
    typo = pipeline({"a": {"run": "true", "pod": {"hostNetwerk": True}}})
    assert "hostNetwerk" in jobcube("run", typo, code=2).stderr
    plain = pipeline({"a": {"run": "true"}})
    for workspace, words in (("other(pvc)", "claim 'other' does not exist"), (None, "'workspace: none'")):
        namespace.configure(kubernetes={"workspace": workspace})
        assert words in jobcube("run", plain, code=2).stderr
    namespace.configure(kubernetes={"workspace": "none", "namespace": "kube-public"})
    assert "forbidden" in jobcube("run", plain, code=2).stderr


def test_a_step_waits_with_the_clusters_reason_and_is_not_failed(tenant, namespace, jobcube, home):
    namespace.configure(kubernetes={"start_grace": 0.5})
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    namespace.create(quota | {"spec": {"hard": {"pods": "1"}}})
    runner = jobcube.start("run", pipeline({"a": {"run": GATE}, "b": {"run": GATE}}))
    first = wait_for(lambda: namespace.get("pods"), "a pod")[0]["metadata"]["annotations"]["jobcube.io/step"]
    second = "b" if first == "a" else "a"

    assert reason_of(jobcube, second, "exceeded quota: few")["state"] == "pending"
    attempt = Attempt(run=jobcube.json("status", "last")["id"], step=second, number=1)
    assert not asyncio.run(has_ended(load_config(), home, attempt))

    namespace.kubectl("delete", "resourcequota", "few")
    open_gate(namespace)
    assert runner.wait() == 0
    assert asyncio.run(has_ended(load_config(), home, attempt))


def test_a_pod_that_no_node_takes_shows_the_schedulers_reason(tenant, namespace, jobcube):
    namespace.configure(kubernetes={"start_grace": 0})
    runner = jobcube.start("run", pipeline({"a": {"run": "true", "node_selector": {"disk": "none"}}}))

    step = reason_of(jobcube, "a", "no node can take it yet")

    assert (step["state"], "node affinity/selector" in step["reason"]) == ("pending", True)
    jobcube("cancel", "last")
    assert runner.wait() == 1
    assert namespace.objects() == []


def test_sidecars_entry_points_and_installs(tenant, namespace, jobcube, home):
    templates = {
        "entry": {"image": BUSYBOX},
        "command": {"image": BUSYBOX, "command": ["sh", "-c", "pwd; echo $K8S_NODE_NAME $KFJ_NAMESPACE"]},
        "needy": {"image": PYTHON, "requires": ["platformdirs"]},
    }
    for name, template in templates.items():
        write(f"job-template/{name}/template.yaml", template)
        write(f"job-template/{name}/schema.json", "{}")
    write("job-template/needy/launcher.py", "import platformdirs; print('imported')")
    write("note.txt", "seeded\n")
    side = {"name": "side", "image": BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"]}

    def entry(script, **keys):
        return {"template": "entry", "pod": {"containers": [{"args": ["sh", "-c", script]}]}} | keys

    steps = {
        "sidecar": {
            "run": 'echo "$TEXT"',
            "env": {"TEXT": "$(HOME) $$ $$$(x) $É"},
            "pod": {"containers": [side]},
        },
        "entry": entry("cat /jobcube/workspace/note.txt; printf end"),
        "slow": entry("trap exit TERM; sleep 600 & wait", timeout=1, allow_failure=True),
        "command": {"template": "command"},
        "install": {
            "template": "needy",
            "install": True,
            "env": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"},
            "volumes": [{"hostpath": str(installed("wheels")), "path": "/wheels"}],
            "pod": {"securityContext": {"runAsUser": 1000}},
        },
    }

    status = jobcube.json("run", pipeline(steps, files=["note.txt"]))["steps"]

    assert saved_log(home, "sidecar") == "$(HOME) $$ $$$(x) $É\n".encode()
    assert saved_log(home, "entry").rstrip() == b"seeded\nend"
    assert status["slow"]["reason"].startswith("timed out after 1s")
    folder, _node, seen_namespace = saved_log(home, "command").decode().split()
    assert (folder, seen_namespace) == ("/", namespace.name)
    assert saved_log(home, "install") == b"imported\n"
    assert namespace.objects() == []


def test_a_restricted_namespace_denies_by_name_and_accepts_the_documented_patch(tenant, namespace, jobcube):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    namespace.volume.chmod(0o777)
    namespace.configure(kubernetes={"start_grace": 0.5})
    path = pipeline({"a": {"run": "echo made >result"}})
    assert "violates PodSecurity" in jobcube.json("run", path, code=1)["steps"]["a"]["reason"]

    manual = (REPO / "docs" / "kubernetes.md").read_text()
    namespace.configure(**yaml.safe_load(re.search(r"```yaml\n(kubernetes:\n  pod:.*?)```", manual, re.S)[1]))
    jobcube("run", path)
    jobcube("download", "last", "result", "-o", "copy")
    assert Path("copy/result").read_text() == "made\n"


def test_a_plain_step_costs_a_few_requests_and_no_helper(proxy, jobcube):
    jobcube("run", pipeline({"a": {"run": "true", "for_each": list(range(6))}}))

    assert proxy.count(r"^POST \S*/jobs\?(?!.*dryRun)") == 6
    assert proxy.count(r"/jobs/") == 6  # One DELETE each.
    # A pod that is caught running also has its log opened, and one that is still stopping is deleted twice.
    assert 6 <= proxy.count(r"^DELETE \S*/pods/") <= 12
    assert proxy.count(r"^(?!DELETE)\S+ \S*/pods/") == proxy.count(r"/log\?") <= 12
    assert proxy.count("^POST .*/configmaps") == 1
    assert proxy.count(r"^GET \S*/pods\?(?!.*watch)") == 2  # To begin its watch, and to sweep.
