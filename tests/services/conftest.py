import urllib.request

import pytest

from tests.kubernetes.conftest import tenant  # noqa: F401
from tests.support import write

# Busybox has no Python, and this machine no httpd.
LOCAL = 'exec python -m http.server "$PORT" --bind 127.0.0.1'
CLUSTER = 'exec httpd -f -p "$PORT"'


class Site:
    """Deploys a service that answers with the name of its version, from a file in its workspace."""

    def __init__(self, jobcube, namespace):
        self.jobcube, self.namespace = jobcube, namespace
        self.serve = CLUSTER if namespace else LOCAL

    def pipeline(self, version, before="true", args=(), **keys):
        write(f"{version}/index.html", version)
        args = {"name": "web", "command": f"{before}; {self.serve}", "health_path": "/", **dict(args)}
        step = {"template": "deploy-service", "args": args, **keys}
        return write(f"{version}/p.yaml", {"name": "p", "files": ["index.html"], "steps": {"serve": step}})

    def deploy(self, version, *more, code=0, **keys):
        return self.jobcube("run", self.pipeline(version, *more, **keys), "--json", code=code).json

    def services(self):
        return self.jobcube.json("service", "list")

    def answer(self, url):
        if self.namespace:  # Only pods use the cluster's DNS.
            assert url == f"http://web.{self.namespace.name}.svc"
            url = f"http://{self.namespace.get('services')[0]['spec']['clusterIP']}"
        try:
            with urllib.request.urlopen(url, timeout=30) as reply:
                return reply.read().decode()
        except OSError:
            return None

    def held(self):
        holders = self.jobcube.json("queue")["holders"]
        return [(each["ticket"]["run"], each["grant"]["gpus"], each["runner"]) for each in holders]


@pytest.fixture
def local(jobcube, home):
    yield Site(jobcube, None)
    for record in home.glob("services/*/record.json"):
        jobcube("service", "delete", record.parent.name, "--admin")


@pytest.fixture
def cluster(jobcube, tenant):  # noqa: F811
    """With the documented Role, and no other right."""
    tenant.namespace.configure(kubernetes={"start_grace": 1})
    return Site(jobcube, tenant.namespace)


@pytest.fixture(params=["local", pytest.param("cluster", marks=pytest.mark.cluster)])
def site(request):
    return request.getfixturevalue(request.param)
