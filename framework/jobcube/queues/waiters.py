"""The tickets for which one runner waits, and what their owners have been told."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from jobcube.queues.exchange import Waiting
from jobcube.queues.model import Grant, Option, Ticket

# Telling 10,000 steps of each change in the numbers would cost more than the hand-off itself.
TOLD_AT_ONCE = 20
TOLD_PER_TICK = 500


@dataclass(slots=True)
class _Waiter:
    ticket: Ticket
    lane: str
    granted: asyncio.Future[Grant]
    listener: Callable[[str | None, str], None]
    arrived: int | None = None
    told: str | None = None


@dataclass
class _Lane:
    group: str
    options: tuple[Option, ...]
    waiters: dict[str, _Waiter] = field(default_factory=dict)
    untold: dict[str, _Waiter] = field(default_factory=dict)  # In the store, and yet to hear any reason.
    all_told: str | None = None

    def tell(self, waiter: _Waiter, reason: str) -> None:
        if waiter.told != reason and not waiter.granted.done():
            waiter.told, self.all_told = reason, self.all_told if self.all_told == reason else None
            waiter.listener(self.options[0].queue if self.options else None, reason)


class Waiters:
    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._waiters: dict[str, _Waiter] = {}
        self._lanes: dict[str, _Lane] = {}

    def __bool__(self) -> bool:
        return bool(self._waiters)

    def add(
        self, ticket: Ticket, options: tuple[Option, ...], listener: Callable[[str | None, str], None]
    ) -> asyncio.Future[Grant]:
        kind = msgspec.json.encode((self._runner, ticket.user, ticket.group or options))
        shelf = f"lane:{hashlib.sha256(kind).hexdigest()[:16]}"
        self.remove(ticket.id)
        waiter = _Waiter(ticket, shelf, asyncio.get_running_loop().create_future(), listener)
        lane = self._lanes.setdefault(shelf, _Lane(ticket.group, options))
        self._waiters[ticket.id] = lane.waiters[ticket.id] = waiter
        return waiter.granted

    def remove(self, id: str) -> None:
        if waiter := self._waiters.pop(id, None):
            waiter.granted.cancel()
            lane = self._lanes[waiter.lane]
            del lane.waiters[id]
            lane.untold.pop(id, None)
            if not lane.waiters:
                del self._lanes[waiter.lane]

    def grant(self, id: str, grant: Grant) -> bool:
        waiter = self._waiters.get(id)
        if waiter is None or waiter.granted.done():
            return False
        waiter.granted.set_result(grant)
        self.remove(id)
        return True

    def cancel_all(self) -> list[str]:
        ids = list(self._waiters)
        for id in ids:
            self.remove(id)
        return ids

    def fail_all(self, error: Exception) -> None:
        for waiter in self._waiters.values():
            if not waiter.granted.done():
                waiter.granted.set_exception(error)

    def update(self, group: str, options: tuple[Option, ...]) -> list[str] | None:
        """Returns the tickets that now wait in other queues, or None if nothing changed."""
        lanes = [
            lane for lane in self._lanes.values() if group and lane.group == group and lane.options != options
        ]
        moved: list[str] = []
        for lane in lanes:
            if {option.queue for option in lane.options} != {option.queue for option in options}:
                moved += lane.waiters
            lane.options = options
        return moved if lanes else None

    def ids(self) -> list[str]:
        return sorted(self._waiters, key=lambda id: -self._waiters[id].ticket.priority)

    def options(self) -> dict[str, tuple[Option, ...]]:
        return {shelf: lane.options for shelf, lane in self._lanes.items()}

    def wish(self, id: str) -> Waiting | None:
        waiter = self._waiters.get(id)
        return Waiting(waiter.ticket, waiter.lane, waiter.arrived) if waiter else None

    def note_arrivals(self, arrivals: Mapping[str, int]) -> None:
        for id, arrived in arrivals.items():
            if waiter := self._waiters.get(id):
                waiter.arrived = arrived
                self._lanes[waiter.lane].untold[id] = waiter

    def tell(self, reasons: Mapping[str, str], everyone: bool) -> None:
        """New waiters and the first of each lane hear at once, and the rest a tick at a time."""
        for shelf, reason in reasons.items():
            if lane := self._lanes.get(shelf):
                first = (waiter for waiter in islice(lane.waiters.values(), TOLD_AT_ONCE) if waiter.arrived)
                for waiter in (*lane.untold.values(), *first):
                    lane.tell(waiter, reason)
                lane.untold.clear()
                if everyone and lane.all_told != reason:
                    behind = [waiter for waiter in lane.waiters.values() if waiter.told != reason]
                    for waiter in behind[:TOLD_PER_TICK]:
                        lane.tell(waiter, reason)
                    lane.all_told = reason if len(behind) <= TOLD_PER_TICK else None

    def tell_all(self, reason: str) -> None:
        for lane in list(self._lanes.values()):
            for waiter in list(lane.waiters.values()):
                lane.tell(waiter, reason)
