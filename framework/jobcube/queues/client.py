"""A runner's side of the queues. One task carries all its wishes to the store, in batches."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from jobcube.config.model import Config
from jobcube.queues.board import Runner, Setting
from jobcube.queues.errands import Errands, ListHolders
from jobcube.queues.exchange import Holding, Reply, Request, Timing, Waiting
from jobcube.queues.ledger import BATCH
from jobcube.queues.limits import rules_of
from jobcube.queues.link import Link
from jobcube.queues.model import Grant, Option, Ticket, Unreachable
from jobcube.queues.settings import with_settings
from jobcube.queues.store import open_store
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
        list_holders: ListHolders | None = None,
        on_settings: Callable[[Config], None] | None = None,
        timing: Timing = Timing(),  # noqa: B008
    ) -> None:
        """`has_ended` is asked about holders whose runner is absent. `list_holders` gives the live work of
        the `site`, once for each life of the store. `on_settings` hears of changes to stored settings."""
        self._config, self._timing, self._on_settings = config, timing, on_settings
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
        self._unsure = self._closed = False
        self._kick = asyncio.Event()
        self._link = Link(open_store(config, home), self._kick.set)
        self._errands = Errands(has_ended, list_holders, self._kick.set, self._waiters.tell_all)
        self._serving: asyncio.Task[None] | None = None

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
            return await granted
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
        if self._closed or not self._serving:
            return
        self._touch(*self._waiters.cancel_all())
        serving, self._closed = self._start(), True
        try:
            await serving
        finally:
            await self._errands.close()
            await self._link.close()

    def _start(self) -> asyncio.Task[None]:
        if self._closed:
            raise RuntimeError("the queues are closed")
        if not self._serving or self._serving.done():
            self._serving = asyncio.create_task(self._serve(), name="queues")
        return self._serving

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

    async def _serve(self) -> None:
        try:
            await self._keep_in_step()
        except Exception as error:  # A fault in a callback, or here. Nobody may be left waiting on this task.
            self._waiters.fail_all(error)
            self._unsure = True
            self._end_flushes(len(self._flushes), error)

    async def _keep_in_step(self) -> None:
        loop = asyncio.get_running_loop()
        next_patrol, failures = loop.time() + self._timing.tick, 0
        while True:
            self._kick.clear()
            if patrol := loop.time() >= next_patrol:
                next_patrol = loop.time() + self._timing.tick
            request, asked_at = self._request(patrol), time.time()
            covered = 0 if self._dirty else len(self._flushes)
            try:
                reply = await self._link.exchange(request)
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
        return Request(
            me=self._me,
            runner=self._runner,
            timing=self._timing,
            wishes=wishes,
            options=self._waiters.options(),
            holding=[holding for holding in self._holding.values() if not holding.ticket.permanent],
            settings=self._settings,
            ended=self._errands.take_ended(),
            listed=self._errands.listed,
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
                self._holding[id] = Holding(entry.ticket, entry.grant)
            elif id not in self._holding:
                self._touch(id)
        for id, wish in request.wishes.items():
            if isinstance(wish, Holding) and wish.ticket.permanent and self._holding.get(id) is wish:
                del self._holding[id]
                self._kick.set()
        if reply.joined:
            self._dirty.update(dict.fromkeys(id for id in self._waiters.ids() if id not in reply.arrivals))
        self._errands.follow_up(request, reply, anyone_waits=bool(self._waiters))
        if reply.settings != self._settings:
            self._settings = reply.settings
            if self._on_settings:
                self._on_settings(with_settings(self._config, reply.settings))
        if error := self._errands.listing_error:
            self._waiters.tell(dict.fromkeys(reply.reasons, error), everyone=request.patrol)
        elif reply.unlisted is None or reply.again_in or request.patrol:  # A quick listing goes unmentioned.
            self._waiters.tell(reply.reasons, everyone=request.patrol)
        return 0 if self._dirty or self._unsure or reply.deaf else reply.again_in
