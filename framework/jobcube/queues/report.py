"""The queues as people see them."""

from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Literal

from jobcube.config.model import Config
from jobcube.errors import Conflict, NotFound, suggest
from jobcube.queues.board import PERMANENT, Board, Entry, Runner
from jobcube.queues.ledger import Ledger, transact
from jobcube.queues.limits import SECTIONS, SUBJECTS, meter, rule_for, rules_of, scopes
from jobcube.queues.model import Holder, Load, Snapshot, Waiter
from jobcube.queues.policy import Policy
from jobcube.queues.settings import administer
from jobcube.queues.store import is_unused, open_store


def snapshot(config: Config, home: Path) -> Snapshot:
    with closing(open_store(config, home)) as store:
        if is_unused(config, home):
            return Snapshot(store=store.address, loads=_loads(config, Board(), []), holders=[], waiting=[])
        board, now, entries = transact(store, _read, write=False)
    holders = [
        Holder(
            ticket=entry.ticket,
            grant=entry.grant,
            since=entry.granted_at,
            seconds=now - entry.granted_at,
            runner=_runner_state(board, entry),
        )
        for entry in sorted(entries, key=lambda entry: (entry.granted_at, entry.arrived))
        if entry.grant
    ]
    waiting = _waiters(board, now, entries)
    return Snapshot(
        store=store.address, loads=_loads(config, board, waiting), holders=holders, waiting=waiting
    )


def check_store(config: Config, home: Path) -> tuple[str, list[str]]:
    """The store's address, and what is unwise about its set-up. Raises if it cannot be used."""
    with closing(open_store(config, home)) as store:
        transact(store, lambda ledger: store.listening(["check"]), write=False)
        return store.address, store.warnings()


def free(config: Config, home: Path, id: str) -> None:
    """Free a slot whose work nobody is left to look at."""

    def drop(ledger: Ledger) -> None:
        entry = ledger.get(id)
        if entry is None or entry.grant is None:
            held = [entry.ticket.id for entry in ledger.glance()[1] if entry.grant]
            raise NotFound(f"no slot is held by '{id}'{suggest(id, held)}")
        if ledger.store.listening([entry.shelf.partition(":")[2] or PERMANENT]):
            raise Conflict(f"'{id}' has a live runner; stop it with: jobcube cancel {entry.ticket.run}")
        ledger.drop(id)

    administer(config, home, drop)


def _read(ledger: Ledger) -> tuple[Board, float, list[Entry]]:
    board, entries = ledger.glance()
    listening = ledger.store.listening(list(board.runners))
    for id, runner in board.runners.items():
        runner.absent |= id not in listening
    return board, ledger.now, entries


def _runner_state(board: Board, entry: Entry) -> Literal["live", "gone", "none"]:
    if entry.shelf == PERMANENT:
        return "none"
    runner = board.runners.get(entry.shelf.partition(":")[2])
    return "live" if runner and not runner.absent else "gone"


def _waiters(board: Board, now: float, entries: list[Entry]) -> list[Waiter]:
    policy = Policy(board, now)
    next(policy.grants(), None)  # Nothing fits in a board at rest, but this finds what is kept for whom.
    lanes = {shelf: lane for shelf, lane in board.lanes.items() if not board.runners[lane.runner].absent}
    reasons = {shelf: policy.reason(shelf) for shelf in lanes}

    # Users take turns: everyone's first step in a queue, then everyone's second.
    ahead: Counter[object] = Counter()
    turns: dict[object, int] = {}
    ranks = {}
    for entry in sorted((entry for entry in entries if entry.shelf in lanes), key=lambda entry: entry.order):
        lane = lanes[entry.shelf]
        line = lane.user, entry.ticket.priority, lane.options[0].queue if lane.options else None
        turn = turns.setdefault(line, lane.turn)
        ranks[-entry.ticket.priority, ahead[line], turn, entry.arrived, entry.ticket.id] = entry
        ahead[line] += 1

    lengths: Counter[str] = Counter()
    waiters = []
    for _, entry in sorted(ranks.items()):
        options = lanes[entry.shelf].options
        queues = list(dict.fromkeys(option.queue for option in options))
        lengths.update(queues)
        waiters.append(
            Waiter(
                ticket=entry.ticket,
                options=options,
                positions={queue: lengths[queue] for queue in queues},
                since=entry.arrived / 1e6,
                seconds=max(0, now - entry.arrived / 1e6),
                reason=reasons[entry.shelf],
            )
        )
    return waiters


def _loads(config: Config, board: Board, waiters: list[Waiter]) -> list[Load]:
    rules = board.rules(Runner(born=float("inf"), rules=rules_of(config)))
    waiting = Counter(
        scope
        for waiter in waiters
        for scope in {scope for option in waiter.options for scope in scopes(waiter.ticket.user, option)}
    )
    names: dict[str, set[str]] = defaultdict(set)
    keys = [*rules, *(key.removeprefix("steps/") for key in board.used)]
    for section, name in (*waiting, *(key.split("/", 1) for key in keys)):
        names[section].add(name)
    return [
        Load(
            scope=SUBJECTS[section],
            name=name,
            steps=int(board.used.get(meter(section, name, "steps"), 0)),
            gpus=board.used.get(meter(section, name, "GPUs"), 0),
            max_concurrent=rule_for(rules, section, name).max_concurrent,
            max_gpus=rule_for(rules, section, name).max_gpus,
            waiting=waiting[section, name],
        )
        for section in SECTIONS
        for name in sorted(names[section])
    ]
