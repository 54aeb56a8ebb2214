"""A runner's turn at the store: it says what it wants of its tickets, and learns what it was given.

The runner knows its own tickets best, and every wish names a state, never a step towards one. So it can
repeat an exchange whose reply was lost, and rebuild its part of a store that has forgotten it.
"""

from msgspec import Struct
from msgspec.structs import replace

from jobcube.queues.board import PERMANENT, Entry, Lane, Runner, Setting, held_shelf, offered_shelf
from jobcube.queues.ledger import Ledger
from jobcube.queues.limits import list_key
from jobcube.queues.model import Grant, Option, Ticket

NOBODY = "nobody"  # The runner of holders that were found by listing workloads.


class Timing(Struct, frozen=True):
    lease: float = 10.0  # Seconds of silence after which a runner counts as absent.
    tick: float = 2.0  # How often a runner with tickets looks for absent ones.


class Waiting(Struct, frozen=True):
    ticket: Ticket
    lane: str
    arrived: int | None = None


class Holding(Struct, frozen=True):
    ticket: Ticket
    grant: Grant
    started: bool = False


class Orphan(Struct, frozen=True):
    """A holder whose runner is absent, and the state in which that was seen."""

    entry: Entry
    runner: str
    seen: float


class Request(Struct, kw_only=True):
    me: str
    runner: Runner
    timing: Timing
    wishes: dict[str, Waiting | Holding | None]
    options: dict[str, tuple[Option, ...]]  # Of every lane in which it waits.
    holding: list[Holding]
    settings: dict[str, Setting]  # As last seen.
    ended: list[Orphan]
    listed: tuple[float, list[tuple[Ticket, Grant]]] | None  # The board's `rebuilt_at`, and the workloads.
    patrol: bool  # Look for absent runners.
    unsure: bool  # A reply may have been lost.
    leaving: bool


class Reply(Struct, kw_only=True):
    granted: list[Entry] = []
    arrivals: dict[str, int] = {}
    reasons: dict[str, str] = {}  # By lane.
    orphans: list[Orphan] = []
    settings: dict[str, Setting] = {}
    joined: bool = False  # The store did not know the runner, and may lack any of its waiting tickets.
    deaf: bool = False  # The store does not see the runner listening.
    unlisted: float | None = None  # The board's `rebuilt_at`, if the site's workloads must be listed.
    again_in: float | None = None


def exchange(ledger: Ledger, request: Request) -> Reply:
    board, me, reply = ledger.board, request.me, Reply()
    known = board.runners.get(me)
    reply.joined = known is None or known.absent
    fresh = (
        known and ledger.now - known.seen < request.timing.lease / 3 and known.rules == request.runner.rules
    )
    if reply.joined or not fresh:
        board.runners[me] = replace(request.runner, seen=ledger.now)
    for key, setting in request.settings.items():
        if key not in board.settings or board.settings[key].at < setting.at:
            board.settings[key] = setting

    _apply_wishes(ledger, request, reply)
    if request.options or reply.joined or request.unsure:
        for offer in ledger.shelf(offered_shelf(me)):
            reply.granted.append(replace(offer, shelf=held_shelf(me)))
            ledger.put(reply.granted[-1])
    if reply.joined or request.unsure:
        reply.granted += ledger.shelf(held_shelf(me))
    _add_listed(ledger, request)
    _reap(ledger, request.ended)
    if request.patrol or reply.joined:
        _patrol(ledger, request, reply)
    if request.leaving:
        ledger.mark_absent(me)
        ledger.wake.discard(me)
        board.runners[me].seen = 0  # It will start nothing more, so there is no lease to wait out.

    policy, granted = ledger.admit(me)
    reply.granted += granted
    if request.leaving and not reply.granted:
        _forget_if_empty(ledger, me, holds=bool(request.holding))
    reply.reasons = {shelf: policy.reason(shelf) for shelf in request.options if shelf in board.lanes}
    reply.settings = board.settings
    reply.unlisted = None if request.runner.site in board.sites else board.rebuilt_at
    if ledger.unfinished or ledger.now < board.paused_until:
        reply.again_in = 0 if ledger.unfinished else board.paused_until - ledger.now
    return reply


def _apply_wishes(ledger: Ledger, request: Request, reply: Reply) -> None:
    board, me = ledger.board, request.me
    wishes = request.wishes
    if reply.joined:  # All its holders must count before anyone is admitted.
        wishes = {holding.ticket.id: holding for holding in request.holding} | wishes
    for shelf in request.options.keys() & board.lanes.keys():
        board.lanes[shelf].options = request.options[shelf]
    rules = board.rules(board.runners[me])
    ledger.load(wishes)
    for id, wish in wishes.items():
        old = ledger.get(id)
        if wish is None:
            ledger.drop(id)
        elif isinstance(wish, Holding):
            shelf = PERMANENT if wish.ticket.permanent else held_shelf(me)
            arrived = old.arrived if old else ledger.arrival()
            granted_at = old.granted_at if old and old.grant else ledger.now
            ledger.put(Entry(wish.ticket, shelf, arrived, (), wish.grant, granted_at, wish.started))
        elif old and old.grant and _serves(old, me, request.options[wish.lane]):
            reply.granted.append(replace(old, ticket=wish.ticket, shelf=held_shelf(me)))
            ledger.put(reply.granted[-1])
        else:
            options = request.options[wish.lane]
            board.lanes.setdefault(wish.lane, Lane(me, wish.ticket.user, options))
            arrived = reply.arrivals[id] = wish.arrived or (old.arrived if old else ledger.arrival())
            lists = tuple(dict.fromkeys(list_key(rules, option.queue) for option in options))
            ledger.put(Entry(wish.ticket, wish.lane, arrived, lists))


def _serves(entry: Entry, me: str, options: tuple[Option, ...]) -> bool:
    """Whether the ticket still wants a grant that it has, perhaps from a runner that died."""
    if entry.shelf in (held_shelf(me), offered_shelf(me)):
        return True
    grant = entry.grant
    return grant is not None and any(
        (option.queue, option.gpu_type, option.gpus, option.pool)
        == (grant.queue, grant.gpu_type, grant.gpus, grant.pool)
        for option in options
    )


def _add_listed(ledger: Ledger, request: Request) -> None:
    if request.listed is None or request.listed[0] != ledger.board.rebuilt_at:
        return
    workloads = request.listed[1]
    ledger.board.sites.setdefault(request.runner.site, 0)
    ledger.load(ticket.id for ticket, _ in workloads)
    for ticket, grant in workloads:
        if ledger.get(ticket.id) is None:
            ledger.board.runners.setdefault(NOBODY, Runner(absent=True))
            shelf = PERMANENT if ticket.permanent else held_shelf(NOBODY)
            ledger.put(Entry(ticket, shelf, ledger.arrival(), (), grant, ledger.now, started=True))


def _reap(ledger: Ledger, ended: list[Orphan]) -> None:
    """Free their slots, unless they were adopted or their runner came back while the work was looked at."""
    ledger.load(orphan.entry.ticket.id for orphan in ended)
    for orphan in ended:
        runner = ledger.board.runners.get(orphan.runner)
        still_absent = orphan.runner == PERMANENT or (runner and runner.absent and runner.seen == orphan.seen)
        if still_absent and ledger.get(orphan.entry.ticket.id) == orphan.entry:
            ledger.drop(orphan.entry.ticket.id)


def _patrol(ledger: Ledger, request: Request, reply: Reply) -> None:
    board, now, site = ledger.board, ledger.now, request.runner.site
    listening = ledger.store.listening(list(board.runners))
    reply.deaf = request.me not in listening and not request.leaving
    for id, runner in board.runners.items():
        silent = now - runner.seen > request.timing.lease
        if id != request.me and not runner.absent and (silent or id not in listening):
            ledger.mark_absent(id)
    # The runners of a site see the same work, so one of them asks per tick, and only if slots are wanted.
    too_soon = site not in board.sites or 0 <= now - board.sites[site] < request.timing.tick / 2
    if too_soon or now < board.paused_until or not board.lanes:
        return
    for id, runner in list(board.runners.items()):
        if runner.absent:
            held = ledger.shelf(held_shelf(id))
            # A runner that may yet wake and start its work keeps the slot for it.
            dead = id not in listening and now - runner.seen > request.timing.lease
            reply.orphans += [Orphan(entry, id, runner.seen) for entry in held if entry.started or dead]
            _forget_if_empty(ledger, id, holds=bool(held))
    reply.orphans += [Orphan(entry, PERMANENT, 0) for entry in ledger.shelf(PERMANENT)]  # Deleted by hand?
    if reply.orphans:
        board.sites[site] = now


def _forget_if_empty(ledger: Ledger, runner: str, holds: bool) -> None:
    if not holds and all(lane.runner != runner for lane in ledger.board.lanes.values()):
        del ledger.board.runners[runner]
