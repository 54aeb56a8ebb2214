"""The policy alone, on a board in memory."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from jobcube.config import Config
from jobcube.config.gpus import GpuType
from jobcube.config.queues import QueueSettings, UserLimits
from jobcube.queues import Option, is_limited, refusal
from jobcube.queues.board import PERMANENT, Board, Entry, Lane, Runner
from jobcube.queues.limits import rules_of
from jobcube.queues.policy import MAX_PASSES, Policy
from tests.queues.site import ticket


class World:
    def __init__(self, **settings):
        self.config = Config(**settings)
        self.board = Board(runners={"r": Runner(rules=rules_of(self.config))}, sites={"": 0})
        self.lanes, self.holders, self.started = {}, {}, []
        self.clock = itertools.count(1)

    def submit(self, id, *options, user="nlp", priority=0):
        shelf = repr((user, options))
        self.board.lanes.setdefault(shelf, Lane("r", user, options))
        lane = self.lanes.setdefault(shelf, [])
        lane.append(Entry(ticket(id, user, priority=priority), shelf, next(self.clock)))
        lane.sort(key=lambda entry: entry.order)
        self.board.set_head(shelf, lane[0])
        self.admit()

    def finish(self, id):
        self.board.charge(self.holders.pop(id), -1)
        self.admit()

    def admit(self):
        self.policy = Policy(self.board, now=0)
        for shelf, grant in self.policy.grants():
            entry = replace(self.lanes[shelf].pop(0), shelf="held", grant=grant)
            self.holders[entry.ticket.id] = entry
            self.started.append(entry.ticket.id)
            self.board.charge(entry, +1)
            self.board.set_head(shelf, next(iter(self.lanes[shelf]), None))

    def reason(self, id):
        return next(self.policy.reason(shelf) for shelf, lane in self.board.lanes.items() if lane.id == id)

    def drain(self):
        while self.holders:
            self.finish(next(iter(self.holders)))


def gpus(count, type="X", **fields):
    return Option(**{"queue": "q", "gpu_type": type, "gpus": count, **fields})


@pytest.mark.parametrize(
    ("settings", "option", "reason"),
    [
        ({"queues": {"q": QueueSettings(max_concurrent=1)}}, gpus(0), "queue q has 1 of 1 step running"),
        (
            {"queues": {"q": QueueSettings(max_gpus=3)}},
            gpus(2),
            "queue q has 2 of 3 GPUs in use, and the step needs 2",
        ),
        (
            {"gpu_types": {"X": GpuType(max_gpus=1)}},
            gpus(0.6),
            "type X has 0.6 of 1 GPU in use, and the step needs 0.6",
        ),
        (
            {"users": {"default": UserLimits(max_concurrent=1), "nlp": UserLimits(max_gpus=9)}},
            gpus(1),
            "user nlp has 1 of 1 step running",
        ),
        ({}, gpus(3, pool="p", capacity=4), "X has 3 of 4 GPUs in use, and the step needs 3"),
        ({}, gpus(2, pool="p", cards=("0", "1", "2")), "2 of 3 suitable cards in use, and the step needs 2"),
    ],
)
def test_each_limit_gives_its_numbers(settings, option, reason):
    world = World(**settings)
    world.submit("a", option)
    world.submit("b", option)
    assert world.reason("b") == reason
    assert is_limited(world.config, "nlp", option)
    assert refusal(world.config, "nlp", option) is None


def test_what_can_never_fit_is_refused_and_holds_nobody_up():
    world = World(users={"default": UserLimits(max_gpus=4)})
    assert refusal(world.config, "nlp", gpus(8)) == "user nlp is limited to 4 GPUs, and the step needs 8"
    assert not is_limited(world.config, "nlp", Option(queue="cpu"))
    world.submit("service", gpus(2))
    world.board.charge(service := world.holders.pop("service"), -1)
    world.board.charge(replace(service, shelf=PERMANENT), +1)
    world.submit("large", gpus(3))
    for number in range(3 * MAX_PASSES):
        world.submit(f"small{number}", gpus(1))
    world.drain()
    assert len(world.started) == 1 + 3 * MAX_PASSES
    assert "of which services hold 2" in world.reason("large")


def test_thirds_fill_a_card_and_leave_nothing_behind():
    world = World(gpu_types={"X": GpuType(max_gpus=2)})
    for number in range(4):
        world.submit(str(number), gpus(2 / 3))
    assert len(world.holders) == 3
    world.drain()
    assert world.board.used == {}


def test_cards_are_taken_in_order_of_preference():
    world = World()
    world.submit("a", gpus(1, pool="p", cards=("2", "0", "1")))
    world.submit("b", gpus(2, pool="p", cards=("2", "1", "0")))
    world.submit("c", gpus(1, pool="another machine", cards=("2",)))
    assert [entry.grant.cards for entry in world.holders.values()] == [("2",), ("1", "0"), ("2",)]


def test_users_take_turns_however_many_lanes_they_have():
    world = World(queues={"q": QueueSettings(max_concurrent=1)})
    for number in range(4):
        world.submit(f"nlp{number}", gpus(number + 1))
    for user, number in itertools.product(("speech", "vision"), range(2)):
        world.submit(f"{user}{number}", gpus(1), user=user)
    world.drain()
    assert world.started == ["nlp0", "speech0", "vision0", "nlp1", "speech1", "vision1", "nlp2", "nlp3"]


@pytest.mark.parametrize(
    "large", [gpus(4, pool="p"), gpus(2, pool="p", blocked="no node has 2 free", drains=True)]
)
def test_small_steps_pass_a_large_one_a_few_times_and_then_wait_for_it(large):
    world = World(gpu_types={"X": GpuType(max_gpus=4)})
    world.submit("long", gpus(1, pool="p"), user="speech")
    world.submit("large", large)
    for number in range(MAX_PASSES):
        world.submit(f"small{number}", gpus(1, pool="p"), user="speech")
        world.finish(f"small{number}")
    world.submit("one too many", gpus(1, pool="p"), user="speech")
    assert world.reason("one too many") == "room is kept for nlp's step large, which was passed 5 times"
    world.submit("elsewhere", gpus(1, "Y"), user="speech")
    world.submit("urgent", gpus(1, pool="p"), user="speech", priority=1)
    assert list(world.holders) == ["long", "elsewhere", "urgent"]


def test_a_step_held_by_its_own_users_limit_keeps_nothing_from_others():
    world = World(gpu_types={"X": GpuType(max_gpus=4)}, users={"nlp": UserLimits(max_gpus=2)})
    world.submit("long", gpus(2))
    world.submit("stuck", gpus(2))
    for number in range(3 * MAX_PASSES):
        world.submit(f"speech{number}", gpus(2), user="speech")
        world.finish(f"speech{number}")
    assert list(world.holders) == ["long"]


USERS, CARDS = ("nlp", "speech", "vision"), ("0", "1", "2", "3")
limits = st.fixed_dictionaries(
    {"max_concurrent": st.none() | st.integers(1, 4), "max_gpus": st.none() | st.integers(4, 6)}
)
worlds = st.builds(
    World,
    queues=st.fixed_dictionaries({name: limits.map(lambda x: QueueSettings(**x)) for name in "qr"}),
    gpu_types=st.fixed_dictionaries({name: limits.map(lambda x: GpuType(**x)) for name in "XY"}),
    users=st.fixed_dictionaries({name: limits.map(lambda x: UserLimits(**x)) for name in USERS}),
)


def options(sizes):
    hardware = st.sampled_from([{}, {"pool": "cluster", "capacity": 5}, {"pool": "box", "cards": CARDS}])
    option = st.builds(
        lambda size, type, queue, hardware: gpus(size, type, queue=queue, **hardware),
        *(st.sampled_from(sizes), st.sampled_from("XY"), st.sampled_from("qr"), hardware),
    )
    return st.lists(option, min_size=1, max_size=2)


def assert_within_limits(world):
    """Counted from the holders, with none of the policy's book-keeping."""
    held = [(entry.ticket.user, entry.grant) for entry in world.holders.values()]
    for entries, name_of in (
        (world.config.queues, lambda user, grant: grant.queue),
        (world.config.gpu_types, lambda user, grant: grant.gpu_type),
        (world.config.users, lambda user, grant: user),
    ):
        for name, limit in entries.items():
            sizes = [grant.gpus for user, grant in held if name_of(user, grant) == name]
            assert len(sizes) <= (limit.max_concurrent or math.inf)
            assert sum(sizes) <= (limit.max_gpus or math.inf)
    assert sum(grant.gpus for _, grant in held if grant.pool == "cluster") <= 5
    cards = [card for _, grant in held for card in grant.cards]
    assert len(set(cards)) == sum(math.ceil(grant.gpus) for _, grant in held if grant.pool == "box")


submissions = st.tuples(st.sampled_from(USERS), st.integers(0, 2), options([0, 0.5, 1, 2, 4]))


@settings(max_examples=100)
@given(worlds, st.lists(submissions | st.integers(0, 9), min_size=15, max_size=50))
def test_no_limit_is_passed_and_everything_runs_in_the_end(world, events):
    for number, event in enumerate(events):
        if isinstance(event, tuple):
            world.submit(str(number), *event[2], user=event[0], priority=event[1])
        elif world.holders:
            world.finish(list(world.holders)[event % len(world.holders)])
        assert_within_limits(world)
    while world.holders:
        world.finish(next(reversed(world.holders)))
        assert_within_limits(world)
    assert (world.board.lanes, world.board.used) == ({}, {})
    for lane_priority in {(event[0], event[1], *event[2]) for event in events if isinstance(event, tuple)}:
        alike = [
            str(n) for n, e in enumerate(events) if isinstance(e, tuple) and (*e[:2], *e[2]) == lane_priority
        ]
        assert [id for id in world.started if id in alike] == alike


@settings(max_examples=100)
@given(
    worlds,
    st.lists(st.tuples(st.sampled_from(USERS), st.integers(-1, 0), options([1, 2])), min_size=1, max_size=4),
    options([3, 4]),
)
def test_an_endless_stream_of_small_steps_starves_nobody(world, stream, large):
    """Each small step is replaced as it ends, so the limits never have room by chance."""
    kinds = {}

    def add(kind):
        kinds[id := f"small{len(kinds)}"] = kind
        world.submit(id, *kind[2], user=kind[0], priority=kind[1])

    for kind in stream * 6:
        add(kind)
    backlog = len(kinds)
    world.submit("large", *large)
    # It may wait for each earlier step, each pass, and two drains: of its user's steps, then of everyone's.
    # All that run at one moment have ended `backlog` endings later.
    for _ in range((backlog + MAX_PASSES + 2) * backlog):
        if "large" in world.started:
            break
        oldest = next(iter(world.holders))
        world.finish(oldest)
        add(kinds[oldest])
    assert "large" in world.started
