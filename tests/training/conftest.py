import contextlib

import pytest

from tests.support import wait_for
from tests.training import stand_in
from tests.training.steps import OPERATOR_PODS, Way


@pytest.fixture
def crds(namespace, shared_data):
    """Upstream's definitions. They are cluster-wide and other tests may be using them, so they stay."""
    for group, plural in (
        ("kubeflow.org", "tfjobs"),
        ("kubeflow.org", "pytorchjobs"),
        ("scheduling.volcano.sh", "podgroups"),
    ):
        crd = f"crd/{plural}.{group}"
        if not namespace.kubectl("get", crd, "--ignore-not-found"):
            namespace.kubectl(
                "apply", "--server-side", "-f", shared_data / f"kubernetes/crds/{group}_{plural}.yaml"
            )
            wait_for(lambda crd=crd, plural=plural: plural in namespace.kubectl("api-resources"), crd)


@pytest.fixture
def real_operator(namespace):
    """Whether the cluster has a Training Operator of its own."""
    return bool(namespace.get(*OPERATOR_PODS))


@pytest.fixture
def operator(namespace, crds, real_operator):
    """An operator that serves the test's namespace: the cluster's own, or else the stand-in."""
    with contextlib.nullcontext() if real_operator else stand_in.serving(namespace.name):
        yield


@pytest.fixture(
    params=["local", *(pytest.param(way, marks=pytest.mark.cluster) for way in ("indexed", "operator"))]
)
def way(request, jobcube):
    """Runs a test in each of the three ways."""
    if request.param == "local":
        return Way("local", jobcube, None)
    namespace = request.getfixturevalue("namespace")
    if request.param == "operator":
        request.getfixturevalue("operator")  # `auto` must then choose it.
    else:
        namespace.configure(kubernetes={"training": "indexed"})
    return Way(request.param, jobcube, namespace)
