"""Who goes next. This is the only place that decides, and it does no I/O.

Heads of lanes are tried by priority, then by their user's turn, then by arrival. A head that does not fit
is passed. Once it has been passed `MAX_PASSES` times, what it needs is kept from the steps behind it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jobcube.queues.board import Board, Lane
from jobcube.queues.limits import Claim, card_meter, charges, claims, count, exceeds, impossible
from jobcube.queues.model import Grant, Option

MAX_PASSES = 5
REBUILDING = "the queue store is new or was restarted, and the steps that already run are being counted"


class Choice(NamedTuple):
    option: Option
    claims: list[Claim]
    cards: dict[str, str]  # By meter.
    closed: str | None  # Why waiting for holders to end would not help.


class Policy:
    """One pass over a board."""

    def __init__(self, board: Board, now: float) -> None:
        self._board = board
        self._choices: dict[str, list[Choice]] = {}
        self._kept: dict[str, float] = {}  # By meter, for heads that were passed too often.
        self._keepers: dict[str, Lane] = {}
        for shelf, lane in board.lanes.items():
            runner = board.runners[lane.runner]
            if now < board.paused_until or runner.absent or runner.site not in board.sites:
                continue
            rules = board.rules(runner)
            choices = self._choices[shelf] = []
            for option in lane.options:
                wanted = claims(rules, lane.user, option)
                closed = impossible(rules, option, wanted, board.permanent)
                cards = {card_meter(option.pool, card): card for card in option.cards}
                choices.append(
                    Choice(option, wanted, cards, closed or (None if option.drains else option.blocked))
                )

    def grants(self) -> Iterator[tuple[str, Grant]]:
        """Lanes whose head may start. The caller charges the grant and moves the head before going on."""
        lanes = self._board.lanes
        untried, passed = dict.fromkeys(self._choices), list[str]()
        while untried:
            shelf = min(untried, key=lambda shelf: _rank(lanes[shelf]))
            lane = lanes[shelf]
            if grant := self._first_with_room(shelf):
                place = _place(lane)
                yield shelf, grant
                self._end_turn(shelf, lane.user, place)
                taken = charges(lane.user, grant).keys()
                passed = [other for other in passed if not self._count_pass(other, set(taken))]
                if shelf not in lanes:
                    del untried[shelf]
            else:
                del untried[shelf]
                if lane.passed >= MAX_PASSES:
                    self._keep_room(shelf)
                else:
                    passed.append(shelf)

    def reason(self, shelf: str) -> str:
        """Why a lane waits, once `grants` has ended."""
        if shelf not in self._choices:
            return REBUILDING
        choices = self._choices[shelf]
        if not choices:
            return "no GPU type that the step accepts is available"
        obstacles = [
            self._obstacle(choice, named=len(choices) > 1) or "its turn is next" for choice in choices
        ]
        return "; ".join(dict.fromkeys(obstacles))

    def _first_with_room(self, shelf: str) -> Grant | None:
        choices = self._choices[shelf]
        for index, choice in enumerate(choices):
            option = choice.option
            if choice.closed or option.blocked or self._short(choice):
                continue
            lost = [self._obstacle(earlier, named=True) or "" for earlier in choices[:index]]
            return Grant(
                queue=option.queue,
                gpu_type=option.gpu_type,
                gpus=option.gpus,
                pool=option.pool,
                cards=tuple(choice.cards[meter] for meter in self._free_cards(choice)),
                adds=option.adds,
                note="; ".join(lost) or None,
            )
        return None

    def _taken(self, meter: str) -> float:
        return self._board.used.get(meter, 0) + self._kept.get(meter, 0)

    def _lacks(self, claim: Claim) -> bool:
        taken = self._taken(claim.meter)
        return taken == math.inf or exceeds(taken + claim.amount, claim.limit)

    def _free_cards(self, choice: Choice) -> list[str]:
        return [meter for meter in choice.cards if not self._taken(meter)][: math.ceil(choice.option.gpus)]

    def _lacks_cards(self, choice: Choice) -> bool:
        return bool(choice.cards) and len(self._free_cards(choice)) < choice.option.gpus

    def _short(self, choice: Choice) -> set[str]:
        """The meters on which the choice has no room."""
        drained = choice.option.blocked is not None
        meters = {c.meter for c in choice.claims if self._lacks(c) or (drained and c.section == "pool")}
        return meters | choice.cards.keys() if self._lacks_cards(choice) else meters

    def _end_turn(self, served: str, user: str, place: tuple[int, int]) -> None:
        """Send the user's later steps to the back. Earlier ones keep their turn, or they could starve."""
        board = self._board
        board.last_turn += 1
        board.turns[user] = board.last_turn
        contested = self._meters(served)
        for shelf in self._choices:
            lane = board.lanes.get(shelf)
            if lane and lane.user == user and _place(lane) > place and contested & self._meters(shelf):
                lane.turn = board.last_turn

    def _meters(self, shelf: str) -> set[str]:
        choices = self._choices[shelf]
        return {meter for choice in choices for meter in (*(c.meter for c in choice.claims), *choice.cards)}

    def _count_pass(self, shelf: str, taken: set[str]) -> bool:
        """Note a grant made behind this head. True if that was one too many, and room is now kept."""
        lane = self._board.lanes[shelf]
        lane.passed += any(
            not choice.closed and taken & self._short(choice) for choice in self._choices[shelf]
        )
        if lane.passed >= MAX_PASSES:
            self._keep_room(shelf)
        return lane.passed >= MAX_PASSES

    def _keep_room(self, shelf: str) -> None:
        choice = next((choice for choice in self._choices[shelf] if not choice.closed), None)
        if choice is None:
            return
        own = [claim for claim in choice.claims if claim.section == "users"]
        if any(map(self._lacks, own)):
            # Its own user's steps are in the way, so there is no point in idling what others could use.
            amounts = {claim.meter: claim.amount for claim in own}
        else:
            amounts = dict.fromkeys(
                choice.cards if self._lacks_cards(choice) else self._free_cards(choice), 1
            )
            for claim in choice.claims:
                whole = choice.option.blocked and claim.section == "pool"
                amounts[claim.meter] = math.inf if whole else claim.amount
        for meter, amount in amounts.items():
            self._kept[meter] = self._kept.get(meter, 0) + amount
            self._keepers.setdefault(meter, self._board.lanes[shelf])

    def _obstacle(self, choice: Choice, named: bool) -> str | None:
        option = choice.option
        text = choice.closed or option.blocked or self._shortfall(choice)
        label = option.gpu_type or option.queue
        return f"{label}: {text}" if text and named and label not in text.split() else text

    def _shortfall(self, choice: Choice) -> str | None:
        used, need = self._board.used, f", and the step needs {choice.option.gpus:g}"
        for claim in choice.claims:
            if exceeds(used.get(claim.meter, 0) + claim.amount, claim.limit):
                load = f"{used.get(claim.meter, 0):g} of {count(claim.limit, claim.unit)}"
                return f"{claim.subject} has {load} " + (
                    "running" if claim.unit == "steps" else f"in use{need}"
                )
        busy = sum(meter in used for meter in choice.cards)
        if choice.cards and len(choice.cards) - busy < choice.option.gpus:
            return f"{busy} of {count(len(choice.cards), 'suitable cards')} in use{need}"
        for meter in sorted(self._short(choice) & self._keepers.keys()):
            keeper = self._keepers[meter]
            return f"room is kept for {keeper.user}'s step {keeper.step}, which was passed {MAX_PASSES} times"
        return None


def _rank(lane: Lane) -> tuple[int, int, int]:
    return -lane.priority, lane.turn, lane.arrived


def _place(lane: Lane) -> tuple[int, int]:
    return -lane.priority, lane.arrived
