"""What is particular to Redis: its lists, restarts, passwords and TLS."""

import asyncio
import json
import subprocess

import pytest
from msgspec.structs import replace

from jobcube import queues
from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.config.queues import QueueSettings
from jobcube.errors import InvalidInput
from jobcube.queues import Unreachable
from tests.queues.site import A100, FULL, V100, WATCHFUL, Ask, ticket, until
from tests.support import free_port, program


async def test_lrange_shows_the_waiting_steps(redis_site, redis_server):
    def listed(key):
        return [json.loads(item)["step"] for item in redis_server.client().lrange(key, 0, -1)]

    redis_site.config = replace(redis_site.config, queues={A100.queue: QueueSettings(redis_key="big")})
    runner, busy = redis_site.runner(), replace(A100, blocked="busy")
    await Ask(runner, ticket("holder"), [V100]).granted()
    first = await Ask(runner, ticket("first"), [V100, busy]).waits(FULL)
    await Ask(runner, ticket("second", group="g"), [V100]).waits(FULL)
    assert (listed("task_queue_v100"), listed("big")) == (["first", "second"], ["first"])
    await runner.release("holder")
    await first.granted()
    assert (listed("task_queue_v100"), listed("big")) == (["second"], [])
    runner.update("g", [busy])
    await until(lambda: (listed("task_queue_v100"), listed("big")) == ([], ["second"]))
    await runner.release("first")
    await runner.close()
    assert sorted(redis_server.client().keys()) == ["jobcube:board", "jobcube:version"]


@pytest.mark.parametrize("data", ["kept", "stale", "lost", "flushed"])
async def test_limits_order_and_settings_survive_a_restart(redis_site, redis_server, monkeypatch, data):
    site = redis_site
    one, two = site.runner(WATCHFUL), site.runner(WATCHFUL)
    await Ask(one, ticket("finished"), [V100]).granted()
    if data == "stale":
        redis_server.client().save()
    await one.release("finished")
    site.ended.add("finished")
    queues.store_setting(site.config, site.home, "gpu_types", "V100", GpuType(max_concurrent=2))
    dead = site.runner()
    site.workloads.append((ticket("orphan"), await Ask(dead, ticket("orphan"), [V100]).granted()))
    dead.started("orphan")
    await dead.close()
    await Ask(one, ticket("live"), [V100]).granted()
    asks = [
        await Ask(runner, ticket(f"w{n}"), [V100]).waits("2 of 2") for n, runner in enumerate([two, one, two])
    ]

    monkeypatch.setattr("jobcube.queues.redis_store.RETURN_SECONDS", 1)
    told = len(asks[0].reasons)
    if data == "flushed":
        redis_server.client().flushall()
    else:
        if data == "kept":
            redis_server.client().save()
        redis_server.stop()
        await asks[0].waits(f"cannot use Redis at redis://{redis_server.host}:{redis_server.port}/0")
        await asyncio.to_thread(redis_server.start)
    await until(lambda: any("are being counted" in reason for reason in asks[0].reasons[told:]))
    await asks[0].waits("2 of 2")
    await until(lambda: (sorted(site.holders()), site.waiting()) == (["live", "orphan"], ["w0", "w1", "w2"]))
    assert redis_server.client().llen("task_queue_v100") == 3
    await one.release("live")
    await asks[0].granted()
    site.ended.add("orphan")
    await asks[1].granted()
    assert not any(redis_server.password in reason for ask in asks for reason in ask.reasons)


async def test_a_release_does_not_wait_for_redis_and_is_not_forgotten(redis_site, redis_server):
    runner = redis_site.runner()
    await Ask(runner, ticket("holder"), [V100]).granted()
    ask = await Ask(redis_site.runner(), ticket("next"), [V100]).waits(FULL)
    redis_server.client().save()
    redis_server.stop()
    await runner.release("holder")
    await asyncio.to_thread(redis_server.start)
    await ask.granted()


async def test_dropped_connections_cost_no_wake_and_no_slot(redis_site, redis_server):
    one, two = redis_site.runner(), redis_site.runner()
    await Ask(one, ticket("holder"), [V100]).granted()
    ask = await Ask(two, ticket("next"), [V100]).waits(FULL)
    for kind in ("normal", "pubsub"):
        assert redis_server.client().client_kill_filter(_type=kind) >= 2
    await one.release("holder")
    await ask.granted()


@pytest.mark.parametrize(
    ("url", "error", "text"),
    [
        ("redis://:hunter2@{address}/0", Unreachable, "invalid username-password"),
        ("redis://{address}/0?password=hunter2", Unreachable, "invalid username-password"),
        ("redis://{address}/0", Unreachable, "(?i)authentication required"),
        ("redis://:hunter2/x@{address}/0", InvalidInput, "percent-encode"),
        ("redis://:hunter2#x@{address}/0", InvalidInput, "percent-encode"),
        ("redis://:hunter2?x=y@{address}/0", InvalidInput, "percent-encode"),
        ("redis://:hunter2@{address}/zero", InvalidInput, "not a URL like"),
        ("redis://:hunter2@{address}/0?colour=red", InvalidInput, "not a URL like"),
        ("hunter2@{address}", InvalidInput, "not a URL like"),
    ],
)
def test_a_bad_url_or_password_is_named_without_the_password(redis_server, home, url, error, text):
    config = Config(redis=url.format(address=f"{redis_server.host}:{redis_server.port}"))
    with pytest.raises(error, match=text) as caught:
        queues.effective_config(config, home)
    assert "hunter2" not in str(caught.value)


def test_settings_that_lose_data_are_pointed_out(redis_server, home):
    redis_server.client().config_set("maxmemory-policy", "allkeys-lru")
    address, (evicts, forgets) = queues.check_store(Config(redis=redis_server.url), home)
    assert address == f"redis://{redis_server.host}:{redis_server.port}/0"
    assert "noeviction" in evicts
    assert "appendonly yes" in forgets


async def test_tls_works_and_checks_the_certificate(redis_site, redis_server, tmp_path):
    host, port, certificate, key = redis_server.host, free_port(), tmp_path / "cert.pem", tmp_path / "key.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-subj",
        "/CN=redis",
        "-addext",
    ]
    names = [f"subjectAltName=IP:{host}", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *request, *names], check=True, capture_output=True)
    tls = {"cert-file": certificate, "key-file": key, "auth-clients": "no", "port": port}
    pairs = [str(word) for name, value in tls.items() for word in (f"tls-{name}", value)]
    redis_server.client().config_set(*pairs)
    url = f"rediss://:{redis_server.password}@{host}:{port}/0"
    with pytest.raises(Unreachable, match="certificate verify failed"):
        queues.check_store(Config(redis=url), tmp_path)

    redis_site.config = replace(redis_site.config, redis=f"{url}?ssl_ca_certs={certificate}")
    one, two = redis_site.runner(), redis_site.runner()
    await Ask(one, ticket("holder"), [V100]).granted()
    ask = await Ask(two, ticket("next"), [V100]).waits(FULL)
    await one.release("holder")
    await ask.granted()
