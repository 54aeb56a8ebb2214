"""A runner's side of the queues. One task carries all its wishes to the store, in batches."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from jobcube.config.model import Config
from jobcube.queues.board import Runner, Setting
from jobcube.queues.exchange import Holding, Orphan, Reply, Request, Timing, Waiting, exchange
from jobcube.queues.ledger import BATCH, transact
from jobcube.queues.limits import rules_of
from jobcube.queues.model import Grant, Option, Ticket, Unreachable
from jobcube.queues.settings import with_settings
from jobcube.queues.store import Store, open_store
from jobcube.queues.waiters import Waiters

RETRY_SECONDS = 0.25


class Queues:
    def __init__(
        self,
        config: Config,
        home: Path,
        *,
        site: str = "",
        has_ended: Callable[[Ticket], Awaitable[bool]],
        list_holders: Callable[[], Awaitable[Sequence[tuple[Ticket, Grant]]]] | None = None,
        on_settings: Callable[[Config], None] | None = None,
        timing: Timing = Timing(),  # noqa: B008
    ) -> None:
        """`has_ended` is asked about holders whose runner is absent. `list_holders` gives the live work of
        the `site`, once for each life of the store. `on_settings` hears of changes to stored settings."""
        self._config, self._home, self._timing = config, home, timing
        self._has_ended, self._list_holders, self._on_settings = has_ended, list_holders, on_settings
        self._me = os.urandom(8).hex()
        self._rules = rules_of(config)
        # A site may list hundreds of users, and every exchange reads the board, so it gets only those in use.
        shared = {key: rule for key, rule in self._rules.items() if not key.startswith("users/")}
        self._runner = Runner(site, time.time(), shared)
        self._waiters = Waiters(self._me)
        self._holding: dict[str, Holding] = {}
        self._dirty: dict[str, None] = {}  # Tickets whose state the store has yet to hear.
        self._flushes: list[asyncio.Future[None]] = []
        self._settings: dict[str, Setting] = {}
        self._ended: list[Orphan] = []
        self._listed: tuple[float, list[tuple[Ticket, Grant]]] | None = None
        self._listing_error: str | None = None
        self._unsure = self._closed = False
        self._kick = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._store: Store | None = None
        self._thread = ThreadPoolExecutor(1, "jobcube-queues")

    async def acquire(
        self, ticket: Ticket, options: Sequence[Option], waiting: Callable[[str | None, str], None]
    ) -> Grant:
        """Wait for the first option with room. `waiting` hears the queue and the reason as they change."""
        self._start()
        if ticket.id in self._holding:
            return self._holding[ticket.id].grant
        for key in {"users/default", f"users/{ticket.user}"} & self._rules.keys():
            self._runner = replace(self._runner, rules={**self._runner.rules, key: self._rules[key]})
        self.update(ticket.group, options)
        granted = self._waiters.add(ticket, tuple(options), waiting)
        self._touch(ticket.id)
        try:
            grant = await granted
            if ticket.permanent:
                await self.hold(ticket, grant)
            return grant
        except BaseException:
            self._forget(ticket.id)
            raise

    def update(self, group: str, options: Sequence[Option]) -> None:
        """Replace the options of a group's waiting tickets, which keep their places."""
        relisted = self._waiters.update(group, tuple(options))
        if relisted is not None:
            self._touch(*relisted)

    def started(self, id: str) -> None:
        """The work exists now, so once it is gone it has ended."""
        if (holding := self._holding.get(id)) and not holding.started:
            self._holding[id] = replace(holding, started=True)
            self._touch(id)

    async def hold(self, ticket: Ticket, grant: Grant) -> None:
        """Count work that already runs, whatever the limits say."""
        self._start()
        self._holding[ticket.id] = Holding(ticket, grant, started=True)
        self._touch(ticket.id)
        await self._flush()

    async def release(self, id: str) -> None:
        """Free a slot, whoever took it. If the store is away this returns, and the store is told later."""
        if self._closed:
            return  # Other runners free it, on seeing that its work has ended.
        self._start()
        self._forget(id)
        await self._flush()

    async def close(self) -> None:
        """Stop waiting. Slots that are still held stay so until their work has ended."""
        if self._closed or self._store is None:
            return
        self._touch(*self._waiters.cancel_all())
        self._closed = True
        try:
            self._spawn("serve", self._serve, self._store)
            await self._tasks["serve"]
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            await asyncio.wrap_future(self._thread.submit(self._store.close))
            self._thread.shutdown(wait=False)

    def _start(self) -> None:
        if self._closed:
            raise RuntimeError("the queues are closed")
        self._store = self._store or open_store(self._config, self._home)
        self._spawn("serve", self._serve, self._store)

    def _spawn(self, name: str, job: Callable[..., Coroutine[Any, Any, None]], *args: object) -> None:
        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = asyncio.create_task(job(*args), name=f"queues: {name}")

    def _touch(self, *ids: str) -> None:
        self._dirty.update(dict.fromkeys(ids))
        self._kick.set()

    def _forget(self, id: str) -> None:
        self._waiters.remove(id)
        self._holding.pop(id, None)
        self._touch(id)

    async def _flush(self) -> None:
        self._flushes.append(flushed := asyncio.get_running_loop().create_future())
        await flushed

    async def _serve(self, store: Store) -> None:
        try:
            await self._keep_in_step(store)
        except Exception as error:  # A fault in a callback, or here. Nobody may be left waiting on this task.
            self._waiters.fail_all(error)
            self._unsure = True
            self._end_flushes(len(self._flushes), error)

    async def _keep_in_step(self, store: Store) -> None:
        loop = asyncio.get_running_loop()

        def woken() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._kick.set)

        def talk(request: Request) -> Reply:
            store.listen(self._me, woken)
            reply = transact(store, lambda ledger: exchange(ledger, request))
            if reply.deaf:
                store.close()  # The next exchange connects anew.
            return reply

        next_patrol, failures = loop.time() + self._timing.tick, 0
        while True:
            self._kick.clear()
            if patrol := loop.time() >= next_patrol:
                next_patrol = loop.time() + self._timing.tick
            request, asked_at = self._request(patrol), time.time()
            covered = 0 if self._dirty else len(self._flushes)
            try:
                reply = await loop.run_in_executor(self._thread, talk, request)
            except Unreachable as error:
                self._dirty, self._unsure = dict.fromkeys(request.wishes) | self._dirty, True
                failures += 1
                if failures == 1:  # Most often an idle connection was dropped, and a new one works.
                    continue
                self._waiters.tell_all(f"{error}; trying again")
                self._end_flushes(len(self._flushes))
                pause = RETRY_SECONDS if self._dirty or self._waiters or self._holding else None
            else:
                failures, pause = 0, self._absorb(request, reply, asked_at)
                self._end_flushes(covered)
                if self._waiters or self._holding:
                    pause = min(next_patrol - loop.time(), self._timing.tick if pause is None else pause)
            if self._closed and not self._flushes and (failures or (request.leaving and pause != 0)):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._kick.wait()

    def _end_flushes(self, count: int, error: Exception | None = None) -> None:
        for flushed in self._flushes[:count]:
            if flushed.cancelled():
                continue
            if error:
                flushed.set_exception(error)
            else:
                flushed.set_result(None)
        del self._flushes[:count]

    def _request(self, patrol: bool) -> Request:
        wishes: dict[str, Waiting | Holding | None] = {}
        for id in list(islice(self._dirty, BATCH)):
            del self._dirty[id]
            wishes[id] = self._holding.get(id) or self._waiters.wish(id)
        ended, self._ended = self._ended, []
        return Request(
            me=self._me,
            runner=self._runner,
            timing=self._timing,
            wishes=wishes,
            options=self._waiters.options(),
            holding=[holding for holding in self._holding.values() if not holding.ticket.permanent],
            settings=self._settings,
            ended=ended,
            listed=self._listed,
            patrol=patrol,
            unsure=self._unsure,
            leaving=not self._dirty and (self._closed or not (self._waiters or self._holding)),
        )

    def _absorb(self, request: Request, reply: Reply, asked_at: float) -> float | None:
        """Act on a reply. Returns the seconds until the next exchange, if one is needed without a wake."""
        # After a long stall the grants in hand may have been reaped, so ask again before using them.
        self._unsure = bool(reply.granted) and time.time() - asked_at > self._timing.lease / 2
        self._waiters.note_arrivals(reply.arrivals)
        for entry in () if self._unsure else reply.granted:
            id = entry.ticket.id
            if entry.grant and self._waiters.grant(id, entry.grant):
                self._holding[id] = Holding(replace(entry.ticket, permanent=False), entry.grant)
            elif id not in self._holding:
                self._touch(id)
        for id, wish in request.wishes.items():
            if isinstance(wish, Holding) and wish.ticket.permanent and self._holding.get(id) is wish:
                del self._holding[id]
                self._kick.set()
        if reply.joined:
            self._dirty.update(dict.fromkeys(id for id in self._waiters.ids() if id not in reply.arrivals))
        if request.listed:
            self._listed = None
        if reply.unlisted is not None and self._waiters:
            if self._listed is None:
                self._spawn("list", self._list, reply.unlisted)
        else:
            self._listing_error = None
        if reply.orphans:
            self._spawn("reap", self._look_at, reply.orphans)
        if reply.settings != self._settings:
            self._settings = reply.settings
            if self._on_settings:
                self._on_settings(with_settings(self._config, reply.settings))
        reasons = dict.fromkeys(reply.reasons, self._listing_error) if self._listing_error else reply.reasons
        if reply.unlisted is None or self._listing_error or reply.again_in or request.patrol:
            self._waiters.tell(reasons, everyone=request.patrol)
        return 0 if self._dirty or self._unsure or reply.deaf else reply.again_in

    async def _list(self, rebuilt_at: float) -> None:
        try:
            self._listed = rebuilt_at, list(await self._list_holders() if self._list_holders else ())
        except Exception as error:
            self._listing_error = f"cannot count the steps that already run: {error}; trying again"
            self._waiters.tell_all(self._listing_error)
        else:
            self._listing_error = None
            self._kick.set()

    async def _look_at(self, orphans: list[Orphan]) -> None:
        at_once = asyncio.Semaphore(8)

        async def look(orphan: Orphan) -> None:
            async with at_once:
                if await self._has_ended(orphan.entry.ticket):
                    self._ended.append(orphan)
                    self._kick.set()

        # Work that cannot be seen keeps its slot, and is looked at again on a later patrol.
        await asyncio.gather(*map(look, orphans), return_exceptions=True)
