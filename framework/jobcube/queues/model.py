"""What callers hand to the queues, and what they get back."""

from typing import Literal

from msgspec import Struct

from jobcube.errors import JobcubeError


class Unreachable(JobcubeError):
    """The queue store cannot be used now. The message never holds a password."""


class Ticket(Struct, frozen=True, kw_only=True):
    """One attempt, with all its replicas."""

    id: str  # Unique across runs and machines.
    user: str
    run: str
    step: str
    priority: int = 0  # Higher goes first.
    where: str = ""  # Whatever another runner needs to find the work. The queues never read it.
    group: str = ""  # Waiting tickets of one group share their options, and `Queues.update` replaces them.
    permanent: bool = False  # For `Queues.hold`: it has no runner, and is held until its work has ended.


class Option(Struct, frozen=True, kw_only=True):
    """One way to run a ticket."""

    queue: str
    gpu_type: str | None = None
    gpus: float = 0  # For all replicas together. A share of a card is a fraction.
    pool: str | None = None  # Names the hardware that `capacity` and `cards` describe.
    capacity: float | None = None  # The cards that exist in the pool.
    cards: tuple[str, ...] = ()  # If given, the grant takes `gpus` of these for itself, best first.
    blocked: str | None = None  # Why it cannot be taken now, whatever the limits say.
    drains: bool = False  # The block would lift if the pool's holders ended, so the pool may be kept for it.
    adds: bool = False  # It adds GPUs to work that already counts as a step.


class Grant(Struct, frozen=True, kw_only=True):
    """What a holder counts against."""

    queue: str
    gpu_type: str | None = None
    gpus: float = 0
    pool: str | None = None
    cards: tuple[str, ...] = ()
    adds: bool = False
    note: str | None = None  # Why each earlier option lost.


class Holder(Struct, frozen=True, kw_only=True):
    ticket: Ticket
    grant: Grant
    since: float  # Seconds since the epoch.
    seconds: float
    runner: Literal["live", "gone", "none"]  # "none" is a permanent holder's.


class Waiter(Struct, frozen=True, kw_only=True):
    ticket: Ticket
    options: tuple[Option, ...]
    positions: dict[str, int]  # In each queue that it could run in, from 1.
    since: float
    seconds: float
    reason: str


class Load(Struct, frozen=True, kw_only=True):
    """The use and the limits of one queue, GPU type or user."""

    scope: Literal["queue", "type", "user"]
    name: str
    steps: int
    gpus: float
    max_concurrent: int | None
    max_gpus: int | None
    waiting: int


class Snapshot(Struct, frozen=True, kw_only=True):
    store: str  # Its address, without credentials.
    loads: list[Load]
    holders: list[Holder]
    waiting: list[Waiter]  # In the order of their turns.
