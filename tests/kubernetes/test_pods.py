"""What is sent to the cluster, with no cluster."""

import pytest
from msgspec.structs import replace

from jobcube.backends import open_backend
from jobcube.backends.base import RunInfo
from jobcube.backends.kubernetes.merge import merged
from jobcube.config import Config
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.errors import InvalidInput
from jobcube.resources import GpuRequest, Placement, PodNeeds, Resources
from jobcube.workload import Attempt, Program, Role, Task, Volume, Workload

SETTINGS = KubernetesSettings(workspace="work(pvc)")
PROGRAM = Program("own", "", command=("run",))


@pytest.fixture
def render(tmp_path):
    def render(placement=None, config=None, policy=None, program=PROGRAM, **keys):
        task = Task(program=program, **keys)
        roles = (Role("main", resources=task.resources),)
        attempt = Attempt(
            run="abcde12345", step="训练 A", number=1, roles=roles, placement=placement or Placement()
        )
        run = RunInfo(id=attempt.run, pipeline="p", user="Team A", home=tmp_path, policy=policy)
        backend = open_backend(replace(config or Config(kubernetes=SETTINGS), backend="kubernetes"), run)
        return backend.render(Workload(attempt=attempt, task=task, env=task.env, step_dir="a"))[-1]

    return render


def parts(job):
    spec = job["spec"]["template"]["spec"]
    container = spec["containers"][0]
    return spec, container, {entry["name"]: entry.get("value") for entry in container["env"]}


def test_a_plain_step_is_unprivileged_and_sees_no_gpu_token_or_other_run(render):
    job = render(env={"NVIDIA_VISIBLE_DEVICES": "all"})
    spec, container, env = parts(job)
    assert (job["spec"]["backoffLimit"], job["spec"]["ttlSecondsAfterFinished"]) == (0, 86400)
    assert spec["automountServiceAccountToken"] is False
    assert container["securityContext"] == {"allowPrivilegeEscalation": False}
    assert env["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert container["volumeMounts"][0]["subPath"].endswith("/runs/abcde12345")
    assert parts(render(service_account="trainer"))[0]["automountServiceAccountToken"] is True


@pytest.mark.parametrize(
    "shape",
    [
        lambda spec: spec,
        lambda spec: {"spec": spec},
        lambda spec: {"kind": "Job", "spec": {"template": {"spec": spec}}},
    ],
    ids=["spec", "pod", "job"],
)
def test_the_site_the_gpu_type_and_the_step_patch_in_that_order(render, shape):
    def sets(**values):
        return {"containers": [{"env": [{"name": name, "value": value} for name, value in values.items()]}]}

    taint, own_taint = {"key": "gpu", "operator": "Exists"}, {"key": "spot", "operator": "Exists"}
    needs = PodNeeds({"nvidia.com/gpu": 2}, {"product": "V100"}, (taint,), {"use": "V100"}, "nvidia")
    placement = Placement(
        gpu_type="Tesla V100", pods={"main": needs}, overlay=shape(sets(B="type", C="type"))
    )
    site = Config(
        kubernetes=replace(SETTINGS, pod=sets(A="site", B="site")), images={"side:1": "mirror/side:1"}
    )
    patch = sets(C="step") | {"tolerations": [own_taint], "restartPolicy": "Always"}
    patch["containers"].append({"name": "side", "image": "side:1"})

    job = render(placement, site, resources=Resources(0.5, 2**30, GpuRequest(2)), pod=patch)

    spec, container, env = parts(job)
    assert (env["A"], env["B"], env["C"]) == ("site", "type", "step")
    assert container["resources"]["limits"] == {"cpu": "0.5", "memory": "1Gi", "nvidia.com/gpu": "2"}
    assert (env["NVIDIA_DRIVER_CAPABILITIES"], "NVIDIA_VISIBLE_DEVICES" in env) == ("compute,utility", False)
    assert (spec["tolerations"], spec["nodeSelector"]) == ([taint, own_taint], {"product": "V100"})
    assert (spec["runtimeClassName"], spec["restartPolicy"]) == ("nvidia", "Never")
    assert spec["containers"][1]["image"] == "mirror/side:1"
    assert job["metadata"]["annotations"]["jobcube.io/gpu-type"] == "Tesla V100"
    assert job["spec"]["template"]["metadata"]["annotations"]["use"] == "V100"


def test_the_policy_sees_the_patched_pod(render):
    def policy(manifest):
        if manifest["kind"] == "Job" and parts(manifest)[0].get("hostPID"):
            raise InvalidInput("no host namespaces")

    render(policy=policy)
    with pytest.raises(InvalidInput, match="no host namespaces"):
        render(policy=policy, pod={"hostPID": True})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pod": {"containers": [{"name": "trainer", "tty": True}]}}, "own container is named 'main'"),
        ({"pod": {"containers": [{"name": "main", "$patch": "delete"}]}}, "may not remove"),
        ({"pod": {"containers": {"name": "main"}}}, r"Expected `array`.*containers"),
        ({"pod": {"volumes": [{"emptyDir": {}}]}}, r"missing required field `name`.*volumes"),
        ({"volumes": (Volume("pvc", "data", "/jobcube/workspace"),)}, "where jobcube's own files are"),
    ],
)
def test_a_patch_or_volume_that_would_break_the_pod_is_refused(render, keys, message):
    with pytest.raises(InvalidInput, match=message):
        render(**keys)


def test_a_template_too_large_to_travel_is_refused(render, tmp_path):
    (tmp_path / "launcher.sh").write_text("true")
    (tmp_path / "weights").write_bytes(bytes(2**20))
    with pytest.raises(InvalidInput, match="too large to travel"):
        render(program=Program("heavy", str(tmp_path), "launcher.sh"))


@pytest.mark.parametrize(
    ("base", "patch", "result"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"a": {"b": 1}}, {"a": {"$patch": "replace", "c": 2}}, {"a": {"c": 2}}),
        ({"args": ["a", "b"]}, {"args": ["c"]}, {"args": ["c"]}),
        (
            {"volumes": [{"name": "a", "emptyDir": {}}, {"name": "b"}]},
            {"volumes": [{"name": "a", "nfs": {}}, {"name": "b", "$patch": "delete"}, {"name": "c"}]},
            {"volumes": [{"name": "a", "nfs": {}}, {"name": "c"}]},
        ),
    ],
)
def test_patches_merge_by_name(base, patch, result):
    before = repr(base)
    assert merged(base, patch) == result
    assert repr(base) == before
