import pytest

from jobcube.config import Config
from tests.queues.site import Site


@pytest.fixture
async def sqlite_site(home):
    site = Site(Config(), home)
    yield site
    await site.close()


@pytest.fixture
async def redis_site(home, redis_server, monkeypatch):
    monkeypatch.setattr("jobcube.queues.redis_store.RETURN_SECONDS", 0)
    monkeypatch.setattr("jobcube.queues.client.RETRY_SECONDS", 0.02)
    site = Site(Config(redis=redis_server.url), home)
    yield site
    await site.close()


@pytest.fixture(params=["sqlite_site", "redis_site"])
def site(request):
    """Runs a test once on each store."""
    return request.getfixturevalue(request.param)
