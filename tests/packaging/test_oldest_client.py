"""The suite runs with the newest `kubernetes`. This repeats, with the oldest, the tests that depend on it."""

import os
import subprocess
import sys

import pytest

from tests.support import REPO, installed
from tests.support.cluster import KUBECONFIG

# jobcube uses the package to read kubeconfigs: certificates, tokens, exec plugins and their mistakes.
TESTS = [
    "tests/kubernetes/test_client.py::test_an_exec_plugin_is_asked_again_when_it_fails_or_its_token_does",
    "tests/kubernetes/test_client.py::test_a_cluster_that_cannot_be_used_is_reported_before_anything_starts",
    "tests/kubernetes/test_workspace.py::test_an_images_own_entry_point_gets_a_private_copy_of_the_files",
]


@pytest.mark.cluster
def test_the_backend_passes_with_kubernetes_35(tmp_path):
    if not KUBECONFIG:
        pytest.skip("no cluster")
    [package] = installed("kubeflow").glob("lib/*/site-packages/kubernetes")
    for name in ("kubernetes", "six.py"):  # The newest no longer brings six.
        (tmp_path / name).symlink_to(package.with_name(name))
    env = os.environ | {"PYTHONPATH": str(tmp_path), "CI": "true"}

    def python(*words):
        done = subprocess.run([sys.executable, *words], env=env, cwd=REPO, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert python("-c", "import kubernetes; print(kubernetes.__version__)").startswith("35.")
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", str(tmp_path / "inner"), *TESTS)
