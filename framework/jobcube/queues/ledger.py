"""One transaction: it keeps the board and the entries in step, and ends by admitting whoever fits."""

import heapq
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from jobcube.queues.board import FORMAT, Board, Entry, held_shelf, offered_shelf
from jobcube.queues.model import Unreachable
from jobcube.queues.policy import Policy
from jobcube.queues.store import Row, Stale, Store

BATCH = 200  # Entries per kind of change in one transaction. A long one would lose every race.
ALL = 2**31

_encode = msgspec.json.encode
_decode_entry = msgspec.json.Decoder(Entry).decode
_decode_board = msgspec.json.Decoder(Board).decode


class _Versioned(msgspec.Struct):
    format: int


@dataclass
class _Front:
    """The first entries of a lane: those read so far, and those added by this transaction."""

    heap: list[tuple[str, str]] = field(default_factory=list)
    read: int = 0
    last: str = ""  # No unread entry sorts before this.
    complete: bool = False


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._stored, self.now, self._boot = store.begin()
        if self._stored and msgspec.json.decode(self._stored, type=_Versioned).format > FORMAT:
            raise Unreachable(
                f"the queues in {store.address} were written by a newer jobcube; upgrade this one"
            )
        self.board = _decode_board(self._stored) if self._stored else Board()
        self.wake: set[str] = set()
        self.unfinished = False  # Another transaction should follow at once.
        self._before: dict[str, tuple[Entry, bytes] | None] = {}
        self._entries: dict[str, Entry | None] = {}
        self._changed: dict[str, None] = {}
        self._fronts: dict[str, _Front] = defaultdict(_Front)
        self._moved_lanes: set[str] = set()

    def load(self, ids: Iterable[str]) -> None:
        """Fetch in one request the entries that `get` will be asked for."""
        missing = [id for id in ids if id not in self._entries]
        for id, data in zip(missing, self.store.get(missing), strict=True):
            if data:
                self._remember(data)
            else:
                self._before[id] = self._entries[id] = None

    def get(self, id: str) -> Entry | None:
        self.load([id])
        return self._entries[id]

    def _remember(self, data: bytes) -> Entry:
        entry = _decode_entry(data)
        if entry.ticket.id not in self._entries:
            self._before[entry.ticket.id], self._entries[entry.ticket.id] = (entry, data), entry
        return entry

    def shelf(self, name: str, count: int = ALL) -> list[Entry]:
        """The stored entries of a shelf that are still on it."""
        stored = [self._remember(data) for data in self.store.shelf(name, 0, count)]
        return [entry for old in stored if (entry := self._entries[old.ticket.id]) and entry.shelf == name]

    def everything(self) -> list[Entry]:
        board, entries = self.store.everything()
        if board != self._stored:
            raise Stale
        return [self._remember(data) for data in entries]

    def glance(self) -> tuple[Board, list[Entry]]:
        """The latest state, for display only: on a busy store a read this long would always be stale."""
        board, entries = self.store.everything()
        return _decode_board(board) if board else Board(), list(map(_decode_entry, entries))

    def put(self, entry: Entry) -> None:
        self.drop(entry.ticket.id)
        self._entries[entry.ticket.id] = entry
        self._changed[entry.ticket.id] = None
        self.board.charge(entry, +1)
        if entry.grant is None:
            heapq.heappush(self._fronts[entry.shelf].heap, (entry.order, entry.ticket.id))
            self._moved_lanes.add(entry.shelf)

    def drop(self, id: str) -> None:
        if entry := self.get(id):
            self._entries[id] = self._changed[id] = None
            self.board.charge(entry, -1)
            if entry.grant is None:
                self._moved_lanes.add(entry.shelf)

    def arrival(self) -> int:
        self.board.last_arrival = max(self.board.last_arrival + 1, int(self.now * 1e6))
        return self.board.last_arrival

    def mark_absent(self, runner: str) -> None:
        """It cannot have started on an offer, since it must first move that to its held shelf."""
        self.board.runners[runner].absent = True
        self.wake.add(runner)  # If it is only stalled, it will rejoin as soon as it can.
        for entry in self.shelf(offered_shelf(runner)):
            self.drop(entry.ticket.id)

    def recover(self) -> None:
        """If the store is new or has restarted, trust nothing in it to be the latest."""
        if self._stored and (self.board.boot == self._boot or not self._boot):
            return
        old, paused_until = self.board, self.now + self.store.call_back_runners()
        board = self.board = Board(settings=old.settings, turns=old.turns, last_turn=old.last_turn)
        board.boot, board.rebuilt_at, board.paused_until = self._boot, self.now, paused_until
        board.runners = {
            id: replace(runner, absent=True, seen=self.now) for id, runner in old.runners.items()
        }
        for entry in self.everything():
            board.charge(entry, +1)
            kind, _, runner = entry.shelf.partition(":")
            if entry.grant is None or kind == "offered" or (kind == "held" and runner not in board.runners):
                self.drop(entry.ticket.id)

    def admit(self, me: str | None = None) -> tuple[Policy, list[Entry]]:
        """Run the policy. Returns it, and the entries that it granted to the runner `me`."""
        mine: list[Entry] = []
        self._sweep()
        alive, granted = {me}, 0
        while True:
            self._find_heads()
            policy = Policy(self.board, self.now)
            for shelf, grant in policy.grants():
                lane = self.board.lanes[shelf]
                if granted == BATCH:
                    self.unfinished = True
                    return policy, mine
                if lane.runner not in alive and not self.store.listening([lane.runner]):
                    self.mark_absent(lane.runner)
                    break
                alive.add(lane.runner)
                head = self._head(shelf)
                assert head, "a lane is removed with its last entry"
                target = held_shelf(me) if lane.runner == me else offered_shelf(lane.runner)
                entry = replace(head, shelf=target, lists=(), grant=grant, granted_at=self.now)
                self.put(entry)
                self._find_heads()
                granted += 1
                if lane.runner == me:
                    mine.append(entry)
                else:
                    self.wake.add(lane.runner)
            else:
                return policy, mine

    def _sweep(self) -> None:
        for shelf, lane in self.board.lanes.items():
            if self.board.runners[lane.runner].absent:
                for entry in self.shelf(shelf, BATCH):
                    self.drop(entry.ticket.id)
                self._moved_lanes.add(shelf)
                self.unfinished = True
                return

    def _find_heads(self) -> None:
        for shelf in self._moved_lanes & self.board.lanes.keys():
            self.board.set_head(shelf, self._head(shelf))
        self._moved_lanes.clear()

    def _head(self, shelf: str) -> Entry | None:
        front = self._fronts[shelf]
        while True:
            if not front.complete and (not front.heap or front.heap[0][0] > front.last):
                count = max(2, front.read * 3)
                page = [self._remember(data) for data in self.store.shelf(shelf, front.read, count)]
                front.read, front.complete = front.read + len(page), len(page) < count
                for stored in page:
                    heapq.heappush(front.heap, (stored.order, stored.ticket.id))
                    front.last = stored.order
            elif not front.heap:
                return None
            else:
                order, id = front.heap[0]
                if (entry := self._entries[id]) and entry.shelf == shelf and entry.order == order:
                    return entry
                heapq.heappop(front.heap)

    def commit(self) -> None:
        changes = []
        for id in self._changed:
            before, after = self._before[id], self._entries[id]
            if (before and before[0]) != after:
                changes.append(
                    (_row(*before) if before else None, _row(after, _encode(after)) if after else None)
                )
        board = _encode(self.board)
        if changes or board != self._stored:
            self.store.commit(board, changes, self.wake)


def _row(entry: Entry, data: bytes) -> Row:
    ticket = entry.ticket
    label = {"run": ticket.run, "step": ticket.step, "user": ticket.user, "id": ticket.id}
    return Row(ticket.id, entry.shelf, entry.order, data, entry.lists, _encode(label))


def transact[T](store: Store, work: Callable[[Ledger], T], write: bool = True) -> T:
    """Run `work` again and again until nobody else has committed meanwhile."""
    conflicts = 0
    while True:
        began = time.monotonic()
        try:
            ledger = Ledger(store)
            if write:
                ledger.recover()
            result = work(ledger)
            if write:
                ledger.commit()
            return result
        except Stale:
            conflicts += 1
        finally:
            store.end()
        if conflicts > 1:  # A crowd: spread out, in proportion to the work that was wasted.
            time.sleep(random.uniform(0, min((time.monotonic() - began) * conflicts, 0.25)))
