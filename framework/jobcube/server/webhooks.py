"""Reports of finished runs. They are stored until delivered, so each arrives at least once."""

import asyncio
import logging
import time
from collections.abc import Callable

from jobcube.config.server import ServeSettings
from jobcube.errors import InvalidInput
from jobcube.server.vetting import check_host
from jobcube.store.database import transaction
from jobcube.store.store import Store

GIVE_UP_SECONDS = 24 * 3600
log = logging.getLogger(__name__)


def enqueue(store: Store, url: str, body: bytes) -> int:
    row = store.database.execute("INSERT INTO deliveries VALUES (NULL, ?, ?, ?)", (url, body, time.time()))
    return row.lastrowid or 0


def pending(store: Store) -> list[int]:
    return [number for (number,) in store.database.execute("SELECT id FROM deliveries ORDER BY id")]


async def deliver(store: Callable[[], Store], number: int, settings: ServeSettings) -> None:
    """`store` gives the calling thread's connection."""
    query = "SELECT url, body, since FROM deliveries WHERE id = ?"
    url, body, since = store().database.execute(query, (number,)).fetchone()
    delay = 0.5
    # The settings may have changed since it was queued.
    while _may_contact(url, settings) and (fault := await _post(url, body)):
        if time.time() - since > GIVE_UP_SECONDS:
            log.warning("gave up on a webhook: %s", fault)
            break
        await asyncio.sleep(delay)
        delay = min(delay * 2, 600)

    def forget() -> None:
        with transaction(store().database):
            store().database.execute("DELETE FROM deliveries WHERE id = ?", (number,))

    await asyncio.to_thread(forget)


def _may_contact(url: str, settings: ServeSettings) -> bool:
    try:
        if url != settings.webhook:
            check_host(url, settings, "a webhook")
    except InvalidInput:
        return False
    return True


async def _post(url: str, body: bytes) -> str | None:
    """Why it is worth another try. No redirect is followed and no reply is read."""
    import httpx

    try:
        client = await asyncio.to_thread(httpx.AsyncClient, headers={"Content-Type": "application/json"})
        async with client, client.stream("POST", url, content=body, timeout=10) as reply:
            status = reply.status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__  # Its text may hold the URL, which is often a secret.
    if status >= 500 or status in (408, 429):
        return f"status {status}"
    if status >= 300:
        log.warning("a webhook was refused with status %d", status)
    return None
