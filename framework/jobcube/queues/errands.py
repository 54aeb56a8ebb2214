"""What the store needs a runner to look up: all the work that runs at its site, and whether some has ended.

Both can be slow, so they run beside the exchanges, and a later request carries the answers.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from jobcube.queues.exchange import Orphan, Reply, Request
from jobcube.queues.model import Grant, Ticket

ListHolders = Callable[[], Awaitable[Sequence[tuple[Ticket, Grant]]]]
_LOOKS_AT_ONCE = 8


class Errands:
    def __init__(
        self,
        has_ended: Callable[[Ticket], Awaitable[bool]],
        list_holders: ListHolders | None,
        on_answer: Callable[[], None],
        on_error: Callable[[str], None],
    ) -> None:
        self.listed: tuple[float, list[tuple[Ticket, Grant]]] | None = None  # See `Request`.
        self.listing_error: str | None = None
        self._has_ended, self._list_holders = has_ended, list_holders
        self._on_answer, self._on_error = on_answer, on_error
        self._ended: list[Orphan] = []
        self._listing: asyncio.Task[None] | None = None
        self._looking: asyncio.Task[None] | None = None

    def take_ended(self) -> list[Orphan]:
        ended, self._ended = self._ended, []
        return ended

    def follow_up(self, request: Request, reply: Reply, *, anyone_waits: bool) -> None:
        if request.listed:
            self.listed = None
        if reply.unlisted is None or not anyone_waits:
            self.listing_error = None
        elif self.listed is None and not _is_running(self._listing):
            self._listing = asyncio.create_task(self._list(reply.unlisted))
        if reply.orphans and not _is_running(self._looking):
            self._looking = asyncio.create_task(self._look_at(reply.orphans))

    async def close(self) -> None:
        tasks = list(filter(None, (self._listing, self._looking)))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _list(self, rebuilt_at: float) -> None:
        try:
            self.listed = rebuilt_at, list(await self._list_holders() if self._list_holders else ())
        except Exception as error:
            self.listing_error = f"cannot count the steps that already run: {error}; trying again"
            self._on_error(self.listing_error)
        else:
            self.listing_error = None
            self._on_answer()

    async def _look_at(self, orphans: list[Orphan]) -> None:
        at_once = asyncio.Semaphore(_LOOKS_AT_ONCE)

        async def look(orphan: Orphan) -> None:
            async with at_once:
                if await self._has_ended(orphan.entry.ticket):
                    self._ended.append(orphan)
                    self._on_answer()

        # Work that cannot be seen keeps its slot, and is looked at again on a later patrol.
        await asyncio.gather(*map(look, orphans), return_exceptions=True)


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
