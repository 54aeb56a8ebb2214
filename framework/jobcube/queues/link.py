"""Carries exchanges between a runner's event loop and its store, whose calls block."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from jobcube.queues.exchange import Reply, Request, exchange
from jobcube.queues.ledger import transact
from jobcube.queues.store import Store


class Link:
    def __init__(self, store: Store, woken: Callable[[], None]) -> None:
        """`woken` is called on the loop whenever the store may have news."""
        self._store, self._woken = store, woken
        self._thread = ThreadPoolExecutor(1, "jobcube-queues")

    async def exchange(self, request: Request) -> Reply:
        loop = asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._woken)

        def talk() -> Reply:
            self._store.listen(request.me, wake)
            reply = transact(self._store, lambda ledger: exchange(ledger, request))
            if reply.deaf:
                self._store.close()  # The next exchange connects anew.
            return reply

        return await loop.run_in_executor(self._thread, talk)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._store.close))
        self._thread.shutdown(wait=False)
