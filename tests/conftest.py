"""Fixtures for all tests. docs/development.md describes them."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import CACHE, SHARED_DATA, isolation, servers  # noqa: E402
from tests.support.cli import Cli  # noqa: E402
from tests.support.cluster import Namespace  # noqa: E402

IN_CI = os.environ.get("CI") == "true"

settings.register_profile(
    "jobcube", deadline=None, database=None, derandomize=IN_CI, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("jobcube")


def pytest_configure(config):
    """Isolate before any test module is imported: some clients read the kubeconfig at import."""
    patch, home = pytest.MonkeyPatch(), tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("JOBCUBE_TEST_CACHE", str(CACHE))  # For xdist's workers, whose HOME is already moved.
    isolation.isolate(patch, Path(home.name))
    isolation.activate_environment(patch)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "namespace" in item.fixturenames:
            item.add_marker("cluster")


def _fail_skips_in_ci(report):
    if IN_CI and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path, tmp_path_factory):
    """$JOBCUBE_HOME. Every test gets its own, and runs in its empty `tmp_path`."""
    isolation.isolate(monkeypatch, tmp_path_factory.mktemp("home"))
    monkeypatch.chdir(tmp_path)
    return Path(os.environ["JOBCUBE_HOME"])


@pytest.fixture
def jobcube(home):
    with contextlib.closing(Cli()) as cli:
        yield cli


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("no ../shared/data beside the checkout")
    return SHARED_DATA


@pytest.fixture
def namespace(home, monkeypatch, tmp_path_factory):
    """A namespace of the test's own, which jobcube is configured to run in."""
    with contextlib.closing(Namespace(tmp_path_factory.mktemp("cluster"))) as made:
        for name, value in made.env.items():
            monkeypatch.setenv(name, value)
        yield made


@pytest.fixture
def advertised(namespace):
    """The GPUs that `with-cluster` advertises."""
    nodes = {node["metadata"]["name"]: node["status"]["allocatable"] for node in namespace.get("nodes")}
    if [nodes.get(name, {}).get("nvidia.com/gpu") for name in ("node-2", "node-3")] != ["2", "4"]:
        pytest.skip("needs two V100s on node-2 and four A100s on node-3")


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=pytest.mark.cluster)])
def backend(request):
    """Runs a test once on each backend. Gives the `Namespace`, or None for the local one."""
    return request.getfixturevalue("namespace") if request.param == "kubernetes" else None


def _running(server):
    try:
        server.start()
        yield server
    finally:  # Also one that started but never answered.
        server.stop()


@pytest.fixture
def redis_server(tmp_path_factory):
    yield from _running(servers.Redis(tmp_path_factory.mktemp("redis")))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    yield from _running(servers.Minio(tmp_path_factory.mktemp("minio")))


@pytest.fixture
def receiver():
    yield from _running(servers.Receiver())
