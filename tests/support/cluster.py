"""A namespace of a real cluster."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest

from tests.support import REPO, installed, program, wait_for, write

KUBECONFIG = os.environ.get("JOBCUBE_TEST_KUBECONFIG")
BUSYBOX = "localhost/busybox:1"
PYTHON = "localhost/python:3"
SCIENCE = "localhost/science:1"  # PYTHON, with what the quickstart, notebook and transfer steps require.
KINDS = "jobs,pods,configmaps,secrets,services,deployments"


def control(*args):
    """Run a command of `tests/cluster/test-cluster`, such as `load IMAGE` or `freeze NODE`."""
    if "TEST_CLUSTER_DIR" not in os.environ:
        pytest.skip("needs root, and the cluster that tests/cluster/test-cluster starts")
    subprocess.run([REPO / "tests" / "cluster" / "test-cluster", *map(str, args)], check=True)


def builder():
    """buildah, with the `localhost/` images that `tests/install` made in root's storage."""
    if os.geteuid():
        pytest.skip("needs root, to build on the test images")
    return program("buildah")


def offline_build_options():
    """Options for buildah, with which a Dockerfile's `pip install` works without a network."""
    builder()
    # Compiling all of the Kubernetes client would take longer than the tests that use the image.
    options = "[global]\nno-index = true\nfind-links = /run/wheels\ncompile = false\n"
    settings = write(Path.home() / "pip.conf", options)
    mounts = ["-v", f"{installed('wheels')}:/run/wheels:ro", "-v", f"{settings}:/etc/pip.conf:ro"]
    return ["--isolation", "chroot", *mounts]


class Namespace:
    """A new namespace with the claim `work`, whose files are in `folder / "volume"` on this machine."""

    def __init__(self, folder):
        if not KUBECONFIG:
            pytest.skip("no cluster: docs/development.md says how to get one")
        self.name = f"test-{secrets.token_hex(4)}"
        self.kubeconfig = KUBECONFIG
        self.volume = folder / "volume"
        self.volume.mkdir()
        self.config_file = folder / "jobcube.yaml"
        self.settings = {
            "backend": "kubernetes",
            "default_image": BUSYBOX,
            "images": {"python:3.12-slim": PYTHON},
            "kubernetes": {"namespace": self.name, "workspace": "work(pvc)"},
        }
        self.env = {"KUBECONFIG": KUBECONFIG, "JOBCUBE_CONFIG": str(self.config_file)}
        self.configure()
        self._volumes = []
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.claim("work", self.volume)
        wait_for(lambda: self.get("serviceaccounts"), "the default service account")

    def configure(self, **settings):
        """Change the config file. A mapping is merged over the one already there."""
        for key, value in settings.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value
        write(self.config_file, self.settings)

    def kubectl(self, *args, input=None, check=True):
        __tracebackhide__ = True
        command = [program("kubectl"), "--kubeconfig", KUBECONFIG, "--namespace", self.name]
        command += ["--cache-dir", self.config_file.parent.parent / "kubectl", *map(str, args)]
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def create(self, *manifests):
        items = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(items))

    def get(self, kinds, *args):
        return json.loads(self.kubectl("get", kinds, "-o", "json", *args))["items"]

    def objects(self, kinds=KINDS):
        """Names such as `job.batch/train`, less what the cluster puts in every namespace."""
        return sorted(set(self.kubectl("get", kinds, "-o", "name").split()) - {"configmap/kube-root-ca.crt"})

    def secret(self, name, **values):
        self.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})

    def claim(self, name, folder):
        """Make a bound claim whose files are in `folder` on this machine."""
        volume = f"{self.name}-{name}"
        self._volumes.append(f"persistentvolume/{volume}")
        size = {"storage": "10Gi"}
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        owner = {"namespace": self.name, "name": name}
        offer = common | {"capacity": size, "hostPath": {"path": str(folder)}, "claimRef": owner}
        request = common | {"resources": {"requests": size}, "volumeName": volume}
        self.create(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": offer},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": owner, "spec": request},
        )

        def bound():
            # The controller tries again only every 15 s, unless the claim changes.
            nudge = ["annotate", "--overwrite", "pvc", name, f"nudge={secrets.token_hex(4)}"]
            return self.kubectl(*nudge, "-o", "jsonpath={.status.phase}") == "Bound"

        wait_for(bound, f"the claim {name} to bind")

    def close(self):
        self.kubectl("delete", f"namespace/{self.name}", *self._volumes, "--wait=false")
