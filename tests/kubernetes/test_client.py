"""The client against the real API server, with faults between the two."""

import asyncio
import json
import sys

import pytest

from jobcube.backends.kubernetes import client as client_module
from jobcube.backends.kubernetes.api import CONFIG_MAPS, NODES, ApiError, Unreachable
from jobcube.backends.kubernetes.client import Client
from jobcube.config.kubernetes import KubernetesSettings
from tests.kubernetes.steps import pipeline
from tests.support import free_port, write


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"mine": "yes"}}}


@pytest.fixture
async def client(proxy):
    client = Client(KubernetesSettings())
    yield client
    await client.close()


async def test_requests_survive_throttling_errors_and_lost_replies(client, proxy, monkeypatch):
    assert await client.get(CONFIG_MAPS, "a") is None
    for effect in (429, 503, "lose"):
        proxy.fail("POST", effect)
    assert (await client.create(config_map("a")))["metadata"]["name"] == "a"
    assert proxy.count("POST") == 4
    with pytest.raises(ApiError, match="already exists"):
        await client.create(config_map("a"))

    for name in "bcde":
        await client.create(config_map(name))
    await client.create(config_map("never"), dry_run=True)
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    proxy.fail("continue=", 410)
    assert [item["metadata"]["name"] for item in await client.list(CONFIG_MAPS, labels="mine")] == list(
        "abcde"
    )

    with pytest.raises(ApiError) as refusal:
        await client.list(NODES)
    assert refusal.value.status == 403
    proxy.fail("", 500, times=100)
    client.patience = 0.3
    with pytest.raises(Unreachable, match="answers 500"):
        await client.delete(CONFIG_MAPS, "a")


async def test_a_watch_misses_nothing_when_it_is_cut_stalls_or_expires(client, proxy, tenant, monkeypatch):
    tenant.user = tenant.administrator  # The Role does not watch ConfigMaps.
    tenant.save()
    monkeypatch.setattr(client_module, "WATCH_SECONDS", 1)
    changes = asyncio.Queue()

    async def watch():
        async for change, item in client.watch(CONFIG_MAPS, labels="mine"):
            changes.put_nowait((change, item and item["metadata"]["name"]))

    async def upset(effect):
        while not proxy.upset(effect):
            await asyncio.sleep(0.02)

    watching = asyncio.create_task(watch())
    assert await changes.get() == ("SYNCED", {})
    for effect in ("cut", "stall", "garble"):
        await upset(effect)
        await client.create(config_map(effect))
        assert await changes.get() == ("ADDED", effect)

    outage = proxy.fail("GET", 403, times=1000)
    await upset("expire")
    while not client.connection.outage:
        await asyncio.sleep(0.02)
    await client.delete(CONFIG_MAPS, "cut")
    await client.create(config_map("later"))
    outage.times = 0
    seen = {await changes.get() for _ in range(4)}
    assert seen == {("DELETED", "cut"), ("ADDED", "later"), ("MODIFIED", "stall"), ("MODIFIED", "garble")}
    watching.cancel()


@pytest.mark.parametrize("first", ["expired", "crash"])
async def test_an_exec_plugin_is_asked_again_when_it_fails_or_its_token_does(tenant, first):
    namespace, token = tenant.namespace, write("token", first)
    plugin = f"""
        import json, pathlib
        path = pathlib.Path({str(token)!r})
        status = {{"token": path.read_text()}}
        path.write_text({tenant.token!r})
        assert status["token"] != "crash"
        version = "client.authentication.k8s.io/v1"
        print(json.dumps({{"apiVersion": version, "kind": "ExecCredential", "status": status}}))
    """
    command = {"command": sys.executable, "args": [str(write("plugin.py", plugin))]}
    tenant.user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1"} | command}
    tenant.save()
    client = Client(KubernetesSettings())
    await client.create(config_map("a"))
    await client.close()
    assert namespace.objects("configmaps") == ["configmap/a"]


def test_a_cluster_that_cannot_be_used_is_reported_before_anything_starts(jobcube):
    steps = pipeline({"a": {"run": "true"}}, workspace="none")

    def refusal(kubeconfig):
        env = {"KUBECONFIG": str(write("kubeconfig", kubeconfig)) if kubeconfig else "absent"}
        return jobcube("run", steps, "--backend", "kubernetes", env=env, code=2).stderr

    server = f"http://127.0.0.1:{free_port()}"
    kubeconfig = {
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "current-context": "lab",
    }
    assert "there is no kubeconfig at absent" in refusal(None)
    assert "cannot use the kubeconfig" in refusal("{ not yaml")
    assert "no context 'labs'; did you mean 'lab'?" in refusal(
        json.dumps(kubeconfig | {"current-context": "labs"})
    )
    assert f"the API server at {server} does not answer" in refusal(kubeconfig)
    assert jobcube.json("runs") == []
