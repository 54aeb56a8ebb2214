import contextlib

import pytest
import yaml

from jobcube.backends.kubernetes import credentials
from tests.kubernetes.proxy import Proxy
from tests.support import REPO, write

ROLE = REPO / "framework" / "jobcube" / "backends" / "kubernetes" / "role.yaml"


class Tenant:
    """A user who has the documented Role in one namespace, and no other right."""

    def __init__(self, namespace, path):
        self.namespace, self.kubeconfig = namespace, path
        account = {"kind": "ServiceAccount", "name": "default", "namespace": namespace.name}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "jobcube"}
        binding = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "jobcube"},
        }
        namespace.create(yaml.safe_load(ROLE.read_text()), binding | {"subjects": [account], "roleRef": role})
        self.token = namespace.kubectl("create", "token", "default").strip()
        view = yaml.safe_load(namespace.kubectl("config", "view", "--minify", "--flatten"))
        self.cluster, self.user = view["clusters"][0]["cluster"], {"token": self.token}
        self.administrator = view["users"][0]["user"]
        self.save()

    def save(self):
        context = {"cluster": "test", "user": "tenant", "namespace": self.namespace.name}
        settings = {
            "clusters": [{"name": "test", "cluster": self.cluster}],
            "users": [{"name": "tenant", "user": self.user}],
            "contexts": [{"name": "tenant", "context": context}],
            "current-context": "tenant",
        }
        write(self.kubeconfig, settings)


@pytest.fixture
def tenant(namespace, tmp_path, monkeypatch):
    tenant = Tenant(namespace, tmp_path / "kubeconfig")
    monkeypatch.setenv("KUBECONFIG", str(tenant.kubeconfig))
    namespace.configure(stop_grace=2)
    return tenant


@pytest.fixture
def proxy(tenant):
    """The tenant's requests go through it."""
    found = credentials.load(None)
    with contextlib.closing(Proxy(found.server, found.tls)) as proxy:
        tenant.cluster = {"server": proxy.url}
        tenant.save()
        yield proxy
