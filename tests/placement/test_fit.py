import pytest

from jobcube.errors import InvalidInput
from jobcube.placement.fit import judge
from jobcube.placement.inventory import read_snapshot
from jobcube.placement.manifests import pods_of
from tests.placement.builders import (
    REGISTER,
    container,
    gfd_node,
    hami_node,
    limits,
    node,
    pod,
    running,
    snapshot,
    verdict,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SHARED = hami_node("a", "NVIDIA A40")
WHOLE = gfd_node("a", "Tesla-T4", 2)
ONE = container(gpu=1)


def assert_verdict(found, expected, *phrases):
    assert found.verdict == expected, found
    for phrase in phrases:
        assert phrase in "\n".join(found.reasons)


def named(name, amount):
    return {"name": "main", "resources": {"limits": {name: amount}}}


def env(name, value):
    return {"env": [{"name": name, "value": value}]}


def quota(used=None, **hard):
    return {
        "kind": "ResourceQuota",
        "metadata": {"name": "team", "namespace": "default"},
        "spec": {"hard": hard},
        "status": {"used": used or {}},
    }


def workload(kind, template, **spec):
    return {"apiVersion": "v1", "kind": kind, "spec": {"template": template, **spec}}


def training(kind, key, **roles):
    specs = {role: {"replicas": count, "template": pod(each)} for role, (count, each) in roles.items()}
    return {"kind": kind, "spec": {key: specs}}


PRIVILEGED = {"securityContext": {"privileged": True}}
TAINT = {"key": "team", "value": "vision", "effect": "NoSchedule"}
TIME_SLICED = node("a", {"nvidia.com/gpu.count": "1"}, allocatable=limits(gpu=4))


@pytest.mark.parametrize(
    ("manifest", "items", "phrases"),
    [
        (pod(container(gpu=8)), [SHARED], ["1 physical card", "asks for 8", "10 allocatable", "at most 1"]),
        (pod(container(gpu=2)), [TIME_SLICED], ["1 physical card", "4 allocatable"]),
        (pod(named("nvidia.com.gpu", 1)), [SHARED], ["'nvidia.com.gpu'", "did you mean 'nvidia.com/gpu'"]),
        (
            pod(named("nvidia.com/gpus", 1)),
            [WHOLE],
            ["has no nvidia.com/gpus", "did you mean 'nvidia.com/gpu'"],
        ),
        (pod(container(gpu=1, gpumem="4Gi")), [SHARED], ["counts MiB", "write 4096"]),
        (pod(container(gpu=1, gpumem="4G")), [SHARED], ["counts MiB", "write 3815"]),
        (pod(container(gpumem=300, gpumem_percentage=5)), [SHARED], ["both", "keep one"]),
        (pod(container(gpumem_percentage=101)), [SHARED], ["at most 100"]),
        (pod(container(gpu=0.5)), [SHARED], ["whole number"]),
        (pod({"name": "main", "resources": {"requests": limits(gpu=1)}}), [WHOLE], ["under limits"]),
        (pod(container(gpu=1, gpumem=300)), [WHOLE], ["cannot share cards", "HAMi"]),
        (
            pod(ONE | PRIVILEGED | env("NVIDIA_VISIBLE_DEVICES", "all")),
            [WHOLE],
            ["privileged and sets NVIDIA_VISIBLE_DEVICES=all", "escapes GPU accounting"],
        ),
        (pod(ONE, initContainers=[container("setup") | PRIVILEGED]), [SHARED], ["setup is privileged"]),
        (pod(ONE | env("CUDA_DISABLE_CONTROL", "true")), [SHARED], ["CUDA_DISABLE_CONTROL"]),
        (pod(container(gpumem=300), schedulerName="volcano"), [SHARED], ["schedulerName volcano"]),
        (pod(ONE, metadata={"labels": {"hami.io/webhook": "ignore"}}), [SHARED], ["hami.io/webhook=ignore"]),
        (
            pod(container(gpumem=300)) | {"status": {"phase": "Pending"}},
            [SHARED],
            ["webhook is not mutating"],
        ),
        (pod(container(memory="33Gi")), [WHOLE], ["has 32Gi memory", "asks for 33Gi"]),
        (pod(ONE), [gfd_node("a", "T4", 1, taints=[TAINT]), node("b")], ["a: has the taint team=vision"]),
        (pod(ONE), [gfd_node("a", "T4", 1, unschedulable=True)], ["a: is cordoned"]),
        (pod(ONE, nodeSelector={"zone": "b"}), [WHOLE], ["lacks the label zone=b"]),
        (pod(ONE), [node("a", annotations={REGISTER: "[{"})], ["inventory cannot be read"]),
        (pod(ONE), [hami_node("a", "A40", annotations={"hami.io/device-cordon": "a-0"})], ["cordoned"]),
        (
            pod(container(gpu=2), metadata={"annotations": {"nvidia.com/numa-bind": "true"}}),
            [hami_node("a", "A40", "A40", numa=[0, 1])],
            ["one NUMA node"],
        ),
        (pod(container(gpu=2)), [WHOLE, quota(**{"requests.nvidia.com/gpu": "1"})], ["allows 1", "needs 2"]),
        (
            pod(container(gpu=2, gpumem=3000)),
            [hami_node("a", "A40", "A40"), quota(**{"limits.nvidia.com/gpumem": "5k"})],
            ["default/team allows 5000", "needs 6000"],
        ),
    ],
)
def test_the_impossible_gets_its_true_cause(manifest, items, phrases):
    found = verdict(manifest, *items)
    assert_verdict(found, "never")
    assert all(phrase in found.reasons[0] for phrase in phrases), found


def test_a_webhook_outage_spares_only_pods_that_name_the_scheduler():
    cluster = read_snapshot(snapshot(SHARED))
    cluster.webhook_works = False
    assert_verdict(judge(pods_of([pod(ONE)]), cluster), "never", "webhook is not mutating")
    assert_verdict(judge(pods_of([pod(ONE, schedulerName="hami-scheduler")]), cluster), "fits")
    assert_verdict(judge(pods_of([pod(container(cpu=1))]), cluster), "fits")


def test_busy_is_told_from_impossible():
    assert_verdict(
        verdict(pod(container(gpu=2)), WHOLE, running("a", ONE)), "wait", "1 of 2 nvidia.com/gpu free"
    )
    assert_verdict(verdict(pod(container(cpu=2)), WHOLE, quota({"cpu": "3"}, cpu="4")), "wait", "3 in use")
    tenths = [running("a", container(cpu="100m"))] * 70
    assert_verdict(verdict(pod(container(cpu=1)), WHOLE, *tenths), "fits")
    assert_verdict(verdict(pod(container(cpu="1001m")), WHOLE, *tenths), "wait")


def test_a_pod_read_back_from_its_node_is_not_taken_for_a_new_one():
    placed = running("a", ONE, allocated="a-0,NVIDIA,24000,100:;")
    assert verdict(placed, SHARED, placed).nodes == ["a"]


@pytest.mark.parametrize(
    "annotations",
    [
        {REGISTER: "c0,10,8000,100,NVIDIA-NVIDIA A40,0,true:c1,10,8000,100,NVIDIA-NVIDIA A40,0,false:"},
        {REGISTER: "c0,10,8000,100,NVIDIA-NVIDIA A40,0,true,0,hami-core:"},
        {"4pd.io/node-nvidia-register": "c0,10,8000,100,NVIDIA-NVIDIA A40,0,true:"},
        {REGISTER: '[{"id":"c0","count":10,"devmem":8000,"devcore":100,"health":true},{"id":"c1"}]'},
    ],
)
def test_each_inventory_format(annotations):
    items = node("a", annotations=annotations), running("a", ONE, allocated=";c0,NVIDIA,3000,10:;")
    sizes = ({"gpumem": 5000}, {"gpumem": 5001}, {"gpumem": 8001}, {"gpu": 2, "gpumem": 1})
    assert [verdict(pod(container(**size)), *items).verdict for size in sizes] == [
        "fits",
        "wait",
        "never",
        "never",
    ]


def test_init_containers_count_by_their_peak_and_sidecars_by_their_sum():
    setup, sidecar = container("setup", cpu=6), container("side", cpu=3) | {"restartPolicy": "Always"}
    assert_verdict(verdict(pod(container(cpu=6), initContainers=[setup, setup]), WHOLE), "fits")
    assert_verdict(verdict(pod(container(cpu=6), initContainers=[sidecar]), WHOLE), "never", "asks for 9")
    assert_verdict(
        verdict(pod(container(cpu=1), initContainers=[sidecar, setup]), WHOLE), "never", "asks for 9"
    )
    assert_verdict(verdict(pod(container(cpu=1), initContainers=[setup, sidecar]), WHOLE), "fits")

    large = container(gpumem=20000)
    assert_verdict(verdict(pod(large, initContainers=[large]), SHARED), "fits")
    assert_verdict(
        verdict(pod(container(), initContainers=[container(gpu=2)]), SHARED), "never", "init container"
    )
    holder = running("a", ONE, initContainers=[ONE], allocated="a-0,NVIDIA,9000,0:;a-0,NVIDIA,4000,0:;")
    assert_verdict(verdict(pod(container(gpumem=15000)), SHARED, holder), "fits")
    assert_verdict(verdict(pod(container(gpumem=15001)), SHARED, holder), "wait")


@pytest.mark.parametrize(
    ("terms", "nodes"),
    [
        ([[("zone", "In", ["x"])]], ["a"]),
        ([[("zone", "NotIn", ["x"])]], ["b", "c"]),
        ([[("zone", "Exists", []), ("rack", "Gt", ["2"])]], ["b"]),
        ([[("zone", "DoesNotExist", [])], [("rack", "Lt", ["2"])]], ["a", "c"]),
        ([[]], []),
    ],
)
def test_node_affinity(terms, nodes):
    rules = [[dict(zip(("key", "operator", "values"), rule, strict=True)) for rule in term] for term in terms]
    affinity = {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": each} for each in rules]}}
    }
    items = node("a", {"zone": "x", "rack": "1"}), node("b", {"zone": "y", "rack": "10"}), node("c")
    assert verdict(pod(container(), affinity=affinity), *items).nodes == nodes


def test_pod_affinities():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}
    items = node("a"), node("b"), running("a", container(), labels={"app": "db"})
    near = pod(container(), affinity={"podAffinity": {REQUIRED: [term]}})
    apart = pod(
        container(), metadata={"labels": {"app": "db"}}, affinity={"podAntiAffinity": {REQUIRED: [term]}}
    )
    assert verdict(near, *items).nodes == ["a"]
    assert_verdict(verdict(near, node("a")), "wait", "affinity")
    found = [verdict(workload("Deployment", apart, replicas=count), *items) for count in (1, 2, 3)]
    assert [(each.verdict, each.nodes) for each in found] == [("fits", ["b"]), ("wait", []), ("never", [])]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (workload("Deployment", pod(ONE), replicas=2), "fits"),
        (workload("Deployment", pod(ONE), replicas=3), "never"),
        (workload("Job", pod(ONE), parallelism=3), "wait"),  # Its pods may run in turn.
        (workload("Job", pod(ONE), parallelism=3, completions=2), "fits"),
        (workload("Job", pod(ONE, subdomain="peers"), parallelism=3, completionMode="Indexed"), "never"),
        (workload("Service", pod(container(gpu=3))) | {"apiVersion": "serving.knative.dev/v1"}, "never"),
        (training("TFJob", "tfReplicaSpecs", PS=(3, container(cpu=1)), Worker=(2, ONE)), "fits"),
        (training("PyTorchJob", "pytorchReplicaSpecs", Master=(1, ONE), Worker=(2, ONE)), "never"),
    ],
)
def test_all_replicas_are_judged_together(manifest, expected):
    assert_verdict(verdict(manifest, WHOLE), expected)


def test_unequal_roles_are_not_refused_for_the_order_of_packing():
    job = training("TFJob", "tfReplicaSpecs", PS=(1, container(cpu=8)), Worker=(1, container(gpu=1, cpu=1)))
    small = node("b", allocatable=limits(gpu=1, cpu=2))
    assert_verdict(verdict(job, WHOLE, small), "fits")


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("text", "not a Kubernetes manifest"),
        ({"kind": "Job", "spec": {}}, "the Job has no 'template'"),
        ({"kind": "Pod", "spec": {"containers": "x"}}, "Expected `array`"),
        (pod(container(memory="4GB")), "'4GB' is not a Kubernetes quantity"),
    ],
)
def test_a_broken_manifest_is_named(manifest, message):
    with pytest.raises(InvalidInput, match=message):
        pods_of([manifest])
