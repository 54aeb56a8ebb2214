"""Nodes, pods and snapshots, in the shapes that kubectl prints."""

import json

from jobcube.placement.fit import explain
from jobcube.placement.inventory import read_snapshot
from jobcube.placement.manifests import pods_of

REGISTER = "hami.io/node-nvidia-register"


def limits(**amounts):
    """`gpu=1, gpumem_percentage=50, cpu=2`."""
    return {
        name if name in ("cpu", "memory") else f"nvidia.com/{name.replace('_', '-')}": str(amount)
        for name, amount in amounts.items()
    }


def container(name="main", **amounts):
    return {"name": name, "image": "x", "resources": {"limits": limits(**amounts)}}


def pod(*containers, metadata=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "probe", "namespace": "default", **(metadata or {})},
        "spec": {"containers": list(containers), **spec},
    }


def running(on, *containers, allocated=None, labels=None, **spec):
    notes = {"hami.io/vgpu-node": on, "hami.io/vgpu-devices-allocated": allocated} if allocated else {}
    metadata = {"annotations": notes, "labels": labels or {}}
    return pod(*containers, metadata=metadata, nodeName=on, **spec) | {"status": {"phase": "Running"}}


def node(name, labels=None, annotations=None, allocatable=None, **spec):
    return {
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **(labels or {})},
            "annotations": annotations or {},
        },
        "spec": spec,
        "status": {"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110", **(allocatable or {})}},
    }


def gfd_node(name, product, count, memory=16384, labels=None, **spec):
    found = {"product": product, "count": str(count), "memory": str(memory)}
    found = {f"nvidia.com/gpu.{key}": value for key, value in found.items()}
    return node(name, found | (labels or {}), allocatable=limits(gpu=count), **spec)


def hami_node(name, *models, memory=24000, labels=None, annotations=None, **changes):
    """Its cards are `NAME-0`, `NAME-1` and so on. Each of `changes` has a value for each card."""
    cards = [
        {
            "id": f"{name}-{index}",
            "count": 10,
            "devmem": memory,
            "devcore": 100,
            "type": model,
            "health": True,
        }
        | {key: values[index] for key, values in changes.items()}
        for index, model in enumerate(models)
    ]
    return node(
        name, labels, {REGISTER: json.dumps(cards), **(annotations or {})}, limits(gpu=10 * len(cards))
    )


def snapshot(*items):
    return json.dumps({"kind": "List", "items": items}).encode()


def verdict(manifest, *items):
    return explain(pods_of([manifest]), read_snapshot(snapshot(*items)))
