"""Steps go through the real pod builder, so the policy sees the manifests that a run would create."""

import msgspec
import pytest

from jobcube import pipelines
from jobcube.config import load_config
from jobcube.engine.plan import Plan
from jobcube.errors import InvalidInput
from jobcube.folders import ServerFolder
from jobcube.server.terms import Terms
from jobcube.store.store import Store
from tests.support import wait_for, write

POLICY = {
    "registries": ["docker.io/library", "registry.example/team"],
    "secrets": ["{user}-keys"],
    "claims": ["data", "work"],
    "service_accounts": ["trainer"],
    "max_cpu": 4,
    "max_gpus": 2,
    "max_replicas": 4,
}
SIDECAR = {
    "name": "side",
    "image": "busybox",
    "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
    "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
}
KINDS = {
    "job": ({"run": "true"}, "auto"),
    "operator": ({"template": "pytorch_distributed_train_k8s", "args": {"command": "true"}}, "operator"),
    "indexed": ({"template": "pytorch_distributed_train_k8s", "args": {"command": "true"}}, "indexed"),
    "deployment": ({"template": "deploy-service", "args": {"name": "web", "command": "true"}}, "auto"),
    "knative": (
        {"template": "deploy-service", "args": {"name": "web", "command": "true", "knative": True}},
        "auto",
    ),
}


@pytest.fixture
def manifests(home):
    ServerFolder(home).root.mkdir(parents=True)

    def render(step, training="auto", volume="work(pvc)", **keys):
        cluster = {"workspace": volume, "training": training}
        settings = {"backend": "kubernetes", "kubernetes": cluster, "serve": {"policy": POLICY}}
        config = load_config(write("settings.yaml", settings))
        pipeline = pipelines.load({"steps": {"a": {"image": "python:3"} | step}} | keys, config)
        hooks = Terms(config, lambda: store, "").hooks(config, "abcdefghjk", "vision")
        plan = Plan(
            pipeline, {}, config, run="abcdefghjk", user="vision", home=home, submitted_at=0, hooks=hooks
        )
        return list(plan.manifests())

    with Store(home) as store:
        yield render


def main(**keys):
    return {"pod": {"containers": [{"name": "main", **keys}]}}


def volume(**source):
    return {"pod": {"volumes": [{"name": "extra", **source}]}}


REFUSED = [
    (main(securityContext={"privileged": True}), "privileged"),
    (main(securityContext={"allowPrivilegeEscalation": True}), "allowPrivilegeEscalation"),
    (main(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}), "SYS_ADMIN"),
    (main(securityContext={"seccompProfile": {"type": "Unconfined"}}), "seccompProfile"),
    ({"pod": {"initContainers": [SIDECAR | {"securityContext": {"privileged": True}}]}}, "privileged"),
    ({"pod": {"ephemeralContainers": [SIDECAR]}}, "ephemeralContainers"),
    ({"pod": {"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}}}, "sysctls"),
    ({"pod": {"securityContext": {"fsGroup": 1}}}, "fsGroup"),
    *(({"pod": {key: True}}, key) for key in ("hostNetwork", "hostPID", "hostIPC")),
    (main(ports=[{"containerPort": 1, "hostPort": 1}]), "hostPort"),
    (main(livenessProbe={"httpGet": {"host": "inside.example", "port": 1}}), "may not name a host"),
    ({"volumes": ["/etc(hostpath):/host"]}, "hostPath"),
    (volume(nfs={"server": "nfs.example", "path": "/"}), "nfs"),
    (volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]}), "serviceAccountToken"),
    # Names.
    ({"image": "registry.example/teamx/a:1"}, "registry"),
    ({"image": "someone/python:3"}, "registry"),
    ({"pod": {"containers": [SIDECAR | {"image": "other.example/a"}]}}, "registry"),
    ({"image": "other.example/a"} | main(image="python:3"), "registry"),
    ({"secrets": {"A": "other-keys/a"}}, "Secret 'other-keys'"),
    ({"image_pull_secrets": ["pull"]}, "Secret 'pull'"),
    (main(envFrom=[{"secretRef": {"name": "jobcube"}}]), "Secret 'jobcube'"),
    (volume(secret={"secretName": "jobcube"}), "Secret 'jobcube'"),
    (volume(projected={"sources": [{"secret": {"name": "jobcube"}}]}), "Secret 'jobcube'"),
    (volume(configMap={"name": "jc-another000-files"}), "ConfigMap"),
    ({"volumes": ["jobcube-state(pvc):/state"]}, "claim 'jobcube-state'"),
    ({"service_account": "jobcube"}, "service account 'jobcube'"),
    ({"pod": {"serviceAccount": "jobcube"}}, "service account 'jobcube'"),
    ({"pod": {"automountServiceAccountToken": True}}, "service account 'default'"),
    # The workspace volume, even though it is among the claims.
    ({"volumes": ["work(pvc):/all"]}, "workspace volume"),
    (main(volumeMounts=[{"name": "jobcube-workspace", "mountPath": "/jobcube"}]), "workspace volume"),
    (
        main(volumeMounts=[{"name": "jobcube-workspace", "mountPath": "/x", "subPathExpr": "."}]),
        "subPathExpr",
    ),
    # Ceilings, and ways round the queues.
    ({"resources": {"cpu": 5}}, "max_cpu"),
    ({"resources": {"cpu": 4}, "pod": {"containers": [SIDECAR]}}, "max_cpu"),
    ({"resources": {"gpu": 3}}, "max_gpus"),
    ({"pod": {"containers": [SIDECAR | {"resources": {}}]}}, "needs limits"),
    (main(resources={"limits": None}), "no null"),
    (main(resources={"limits": {"nvidia.com/gpu": 1}}), "may not ask for nvidia.com/gpu"),
    (main(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]), "NVIDIA_VISIBLE_DEVICES"),
    ({"resources": {"gpu": 1}, "env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "NVIDIA_VISIBLE_DEVICES"),
    ({"pod": {"nodeSelector": {"nvidia.com/gpu.product": "A100"}}}, "nodeSelector"),
    ({"pod": {"nodeName": "node-3"}}, "nodeName"),
    ({"pod": {"priorityClassName": "system-node-critical"}}, "priorityClassName"),
    ({"priority": 1}, "max_priority"),
    ({"queue": "roomy"}, "queue 'roomy'"),
    ({"pod": {"imagePullSecrets": "all"}}, "malformed"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_policy_refuses(manifests, kind):
    base, training = KINDS[kind]
    for step, words in REFUSED:
        with pytest.raises(InvalidInput, match=f"policy refuses it: .*{words}"):
            manifests(base | step, training)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("workspace", ["work(pvc)", "/srv/work(hostpath)", "none"])
def test_what_it_allows(manifests, kind, workspace):
    base, training = KINDS[kind]
    step = {
        "image": "registry.example/team/a:1",
        "secrets": {"A": "vision-keys/a"},
        "volumes": ["data(pvc):/data"],
        "service_account": "trainer",
        "resources": {"cpu": 2, "gpu": 2},
        "pod": {"hostNetwork": False, "containers": [SIDECAR]},
    }
    assert b'"vision-keys"' in msgspec.json.encode(manifests(base | step, training, workspace))


def test_the_workspace_volume_is_closed_to_runs_that_have_none(manifests):
    for workspace, mount in (
        ("work(pvc)", "work(pvc):/all"),
        ("/srv/work(hostpath)", "/srv/work(hostpath):/all"),
    ):
        with pytest.raises(InvalidInput, match="policy refuses"):
            manifests({"run": "true", "volumes": [mount]}, "auto", workspace, workspace="none")


def test_replicas_are_counted_across_roles(manifests):
    step = {"template": "pytorch_distributed_train_k8s", "args": {"command": "true", "num_worker": 5}}
    for training in ("operator", "indexed"):
        with pytest.raises(InvalidInput, match="5 replicas are over"):
            manifests(step, training)


def test_a_user_on_the_cluster(namespace, new_server):
    server = new_server(
        **namespace.settings, serve={"policy": {"default_cpu": "100m", "default_memory": "64Mi"}}
    )
    user = server.user("vision")
    refused = user.offer({"steps": {"a": {"run": "true", "pod": {"hostPID": True}}}})
    assert (refused.status_code, refused.json()["problems"][0]["step"]) == (422, "a"), refused.text

    script = (
        'mkdir d; echo 12345 > "d/a b"; ln -s /etc d/out; echo image=other.example/a:1 >> "$JOBCUBE_OUTPUTS"'
    )
    late = {"a": {"run": script}, "b": {"run": "true", "image": "{{ steps.a.outputs.image }}"}}
    run = user.submit({"steps": late})
    assert "allowed registry" in user.wait_for(run, "failed")["steps"]["b"]["reason"]
    assert user.ok("GET", f"/runs/{run}/files?path=d") == [
        {"name": "a b", "kind": "file", "size": 6},
        {"name": "out", "kind": "link", "size": None},
    ]
    assert user.get(f"/runs/{run}/file?path=d/a b").text == "12345\n"
    for path in ("files?path=d/out", "files?path=none", "file?path=d/out/passwd", "file?path=d/out"):
        assert user.get(f"/runs/{run}/{path}").status_code == 404, path
    user.ok("DELETE", f"/runs/{run}")
    assert not list(namespace.volume.rglob("a b"))
    wait_for(lambda: not namespace.objects(), "the helpers to go")


def test_a_service_is_its_owners(namespace, new_server, jobcube):
    server = new_server(
        **namespace.settings, serve={"policy": {"default_cpu": "100m", "default_memory": "64Mi"}}
    )
    owner, other = server.user("vision"), server.user("other")
    args = {"name": "shop", "command": "echo opening; exec httpd -f -p $PORT"}
    step = {"template": "deploy-service", "args": args}
    assert "hostPID" in owner.offer({"steps": {"a": step | {"pod": {"hostPID": True}}}}).json()["error"]
    owner.wait_for(run := owner.submit({"steps": {"a": step}}), "succeeded")
    assert [each["name"] for each in jobcube.json("service", "list", env=owner.env)] == ["shop"]
    assert "opening" in jobcube("service", "logs", "shop", env=owner.env).stdout
    assert other.ok("GET", "/services") == []
    assert other.delete("/services/shop").status_code == other.get("/services/shop/log").status_code == 404
    assert "belongs to vision" in other.offer({"steps": {"a": step}}).json()["error"]
    assert owner.delete(f"/runs/{run}").status_code == 423
    jobcube("service", "delete", "shop", env=server.admin.env)
    assert not namespace.objects("deployments,services")
