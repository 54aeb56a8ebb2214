import pytest

from jobcube.config.gpus import GpuType
from jobcube.placement.discovery import discover, stocks_of
from jobcube.placement.inventory import read_snapshot
from jobcube.placement.names import matches
from jobcube.placement.picking import pick, pools_of
from jobcube.units import parse_gpu
from tests.placement.builders import gfd_node, hami_node, node, pod, snapshot, verdict

GIB = 2**30
NODES = [
    gfd_node("a100", "NVIDIA-A100-SXM4-40GB", 4, 40960),
    gfd_node("a10", "NVIDIA-A10", 1, 23028),
    gfd_node("v100", "Tesla-V100-SXM2-16GB", 2),
    gfd_node("slices", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 7, 4864),
    node("ascend", allocatable={"huawei.com/npu": "8"}),
]


def choose(gpu, nodes=NODES, catalogue=None):
    stocks = stocks_of(read_snapshot(snapshot(*nodes)).nodes)
    return pick(parse_gpu(gpu), pools_of(catalogue or discover(stocks), stocks))


def nodes_reached(pool, gpu, nodes):
    """Where the scheduler would put a pod that carries what the pool asks of it."""
    needs = pool.needs(parse_gpu(gpu))
    main = {"name": "main", "resources": {"limits": needs.limits}}
    manifest = pod(main, metadata={"annotations": needs.annotations}, nodeSelector=needs.node_selector)
    return verdict(manifest, *nodes).nodes


@pytest.mark.parametrize(
    ("wanted", "name", "expected"),
    [
        ("v100", "Tesla-V100-SXM2-16GB", True),
        ("NVIDIA-V100-16GB", "Tesla V100-SXM2-16GB", True),
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("2080Ti", "NVIDIA GeForce RTX 2080 Ti", True),
        ("A10", "NVIDIA-A100-SXM4-40GB", False),
        ("A10", "NVIDIA A10G", False),
        ("L4", "NVIDIA L40S", False),
        ("A40", "NVIDIA RTX A4000", False),
        ("A100-80GB", "NVIDIA-A100-SXM4-40GB", False),
        ("-", "NVIDIA A10", False),
    ],
)
def test_names_match_by_whole_word(wanted, name, expected):
    assert matches(wanted, name) is expected


@pytest.mark.parametrize(
    ("gpu", "order"),
    [
        (1, ["v100", "a10", "a100"]),
        ("1(a10)", ["a10"]),
        ("1(A100)", ["a100"]),
        ("1(1g.5gb)", ["slices"]),
        ("1(npu)", ["ascend"]),
        ({"types": ["A100", "V100"]}, ["a100", "v100"]),
        ({"min_memory": "20Gi"}, ["a10", "a100"]),
    ],
)
def test_order_of_choice(gpu, order):
    assert [nodes_reached(pool, gpu, NODES) for pool in choose(gpu)[0]] == [[name] for name in order]


def test_each_loser_has_its_reason():
    catalogue = {
        "NVIDIA-V100-16GB": GpuType(aliases=("small",)),
        "A10": GpuType(enabled=False),
        "H100": GpuType(),
        "big": GpuType(aliases=("A100",)),
    }
    pools, reasons = choose(
        {"types": ["SMALL", "A10", "H100", "T4", "big"], "min_memory": "20Gi"}, NODES, catalogue
    )
    assert [nodes_reached(pool, 1, NODES) for pool in pools] == [["a100"]]
    phrases = [
        "no GPU type 'T4'",
        "has 16Gi per card, and the step needs 20Gi",
        "A10: is disabled",
        "H100: no node",
    ]
    assert all(phrase in reason for phrase, reason in zip(phrases, reasons, strict=True))


def test_an_alias_does_not_bring_in_a_smaller_card():
    catalogue = {"A100-80GB": GpuType(aliases=("A100",), memory=80 * GIB)}
    assert choose("1(A100)", NODES, catalogue)[0] == []


@pytest.mark.parametrize("wanted", ["A10", "A100", "L4", "L40S", "A40", "A4000", "T4"])
def test_hami_is_never_left_to_match_a_substring(wanted):
    models = {
        "A10": "NVIDIA A10",
        "A10G": "NVIDIA A10G",
        "A100": "NVIDIA A100-SXM4-80GB",
        "L4": "NVIDIA-NVIDIA L4",
        "L40S": "NVIDIA L40S",
        "A40": "NVIDIA A40",
        "A4000": "NVIDIA RTX A4000",
        "T4": "NVIDIA-Tesla T4",
    }
    nodes = [hami_node(name, model) for name, model in models.items()]
    (pool,), _ = choose(f"0.5({wanted})", nodes)
    assert nodes_reached(pool, 0.5, [*nodes, hami_node("later", "NVIDIA L40")]) == [wanted]


@pytest.mark.parametrize(
    ("gpu", "limits", "cards"),
    [
        (2, {"gpu": 2}, 2),
        (0.25, {"gpu": 1, "gpumem-percentage": 25, "gpucores": 25}, 0.25),
        ("6000Mi,0.5", {"gpu": 1, "gpumem": 6000, "gpucores": 50}, 0.5),
        ({"count": 2, "memory": "8000Mi"}, {"gpu": 2, "gpumem": 8000}, 0.666),
        ({"memory": "100Mi"}, {"gpu": 1, "gpumem": 100}, 0.1),  # One of ten slots.
    ],
)
def test_shares_become_hami_resources(gpu, limits, cards):
    (pool,), _ = choose(gpu, [hami_node("a", "NVIDIA A40", "NVIDIA A40")])
    assert pool.needs(parse_gpu(gpu)).limits == {
        f"nvidia.com/{name}": value for name, value in limits.items()
    }
    assert pool.cards_taken(parse_gpu(gpu)) == cards


def test_discovery_reads_mixed_mig_and_cube_studio_labels():
    labels = {"nvidia.com/mig-1g.5gb.memory": "4864", "gpu-type": "A100"}
    mixed = node("a", labels, allocatable={"nvidia.com/gpu": "1", "nvidia.com/mig-1g.5gb": "7"})
    assert discover(stocks_of(read_snapshot(snapshot(mixed)).nodes)) == {
        "A100": GpuType(node_selector={"gpu-type": "A100"}),
        "nvidia-com-mig-1g-5gb": GpuType(memory=4864 * 2**20, resource_name="nvidia.com/mig-1g.5gb"),
    }
