"""The shared state.

The board is one small document, whose size does not depend on how many steps wait or run. Each step is an
entry on a shelf: a lane while it waits, then its runner's offered shelf, then its runner's held shelf.
Steps that ask for the same thing share a lane, so admission needs to see only the head of each.
"""

from msgspec import Raw, Struct

from jobcube.queues.limits import Rule, charges
from jobcube.queues.model import Grant, Option, Ticket

FORMAT = 1
PERMANENT = "permanent"  # The shelf of holders that have no runner.


def offered_shelf(runner: str) -> str:
    return f"offered:{runner}"


def held_shelf(runner: str) -> str:
    return f"held:{runner}"


class Entry(Struct, frozen=True, omit_defaults=True):
    ticket: Ticket
    shelf: str
    arrived: int  # Microseconds on the store's clock. Its runner remembers it, so it outlives the store.
    lists: tuple[str, ...] = ()  # The Redis lists that show it.
    grant: Grant | None = None
    granted_at: float = 0
    started: bool = False  # Until then, finding no work does not mean that the work has ended.

    @property
    def order(self) -> str:
        """Sorts by priority, then by arrival."""
        priority = min(max(self.ticket.priority, 1 - 2**63), 2**63)
        return f"{2**63 - priority:016x}{self.arrived:016x}"


class Lane(Struct, omit_defaults=True):
    runner: str
    user: str
    options: tuple[Option, ...]
    # The rest describes the head.
    id: str = ""
    step: str = ""
    priority: int = 0
    arrived: int = 0
    turn: int = 0  # Lower goes first, within a priority.
    passed: int = 0  # How often a step behind it took what it lacked.


class Runner(Struct, omit_defaults=True):
    site: str = ""
    born: float = 0
    rules: dict[str, Rule] = {}  # From its files.
    seen: float = 0
    absent: bool = False  # Dead, stalled or cut off. Its lanes are dropped, and its holders may be reaped.


class Setting(Struct, frozen=True):
    at: float
    rule: Rule | None  # None for a removed entry.
    value: Raw


class Board(Struct):
    format: int = FORMAT
    boot: str = ""  # Changes when the store restarts, and so may have lost writes.
    rebuilt_at: float = 0
    paused_until: float = 0  # While live runners find their way back.
    sites: dict[str, float] = {}  # Those whose workloads were listed, and when each last looked for orphans.
    settings: dict[str, Setting] = {}
    runners: dict[str, Runner] = {}
    lanes: dict[str, Lane] = {}
    used: dict[str, float] = {}  # By meter.
    permanent: dict[str, float] = {}  # The part of `used` that never frees by itself.
    turns: dict[str, int] = {}  # When each user was last served.
    last_turn: int = 0
    last_arrival: int = 0

    def rules(self, runner: Runner) -> dict[str, Rule]:
        """The runner's own rules, under the stored ones."""
        rules = dict(runner.rules)
        for key, setting in self.settings.items():
            if setting.rule is not None:
                rules[key] = setting.rule
            elif setting.at > runner.born and key.startswith("gpu_types/"):
                rules[key] = Rule(closed="was removed")  # Its waiters must not find it unlimited.
            else:
                rules.pop(key, None)
        return rules

    def charge(self, entry: Entry, sign: int) -> None:
        if entry.grant is None:
            return
        amounts = charges(entry.ticket.user, entry.grant)
        for counts in (self.used, self.permanent) if entry.shelf == PERMANENT else (self.used,):
            for meter, amount in amounts.items():
                counts[meter] = round(counts.get(meter, 0) + sign * round(amount, 6), 6)
                if not counts[meter]:
                    del counts[meter]

    def set_head(self, shelf: str, head: Entry | None) -> None:
        lane = self.lanes[shelf]
        if head is None:
            del self.lanes[shelf]
        elif head.ticket.id != lane.id:
            lane.id, lane.step, lane.priority = head.ticket.id, head.ticket.step, head.ticket.priority
            lane.arrived, lane.turn, lane.passed = head.arrived, self.turns.get(lane.user, 0), 0
