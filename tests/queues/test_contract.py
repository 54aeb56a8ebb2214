"""What holds on both stores."""

import asyncio
import random
import signal
import sqlite3
from collections import Counter

import pytest
from msgspec.structs import replace

from jobcube import queues
from jobcube.config.gpus import GpuType
from jobcube.config.queues import UserLimits
from jobcube.errors import Conflict, NotFound
from jobcube.queues import Grant, Option, Unreachable, ledger
from jobcube.queues.store import open_store
from tests.queues.site import A100, FULL, IMPATIENT, V100, WATCHFUL, Ask, ticket, until

ON_V100 = Grant(queue=V100.queue, gpu_type="V100", gpus=1)


async def test_a_freed_slot_wakes_the_next_step_in_order(site):
    one, two = site.runner(), site.runner()
    assert await Ask(one, ticket("first"), [V100]).granted() == ON_V100
    asks = {
        id: await Ask(runner, ticket(id, user, priority=priority), [V100]).waits(FULL)
        for runner, id, user, priority in [
            (one, "nlp-1", "nlp", 0),
            (two, "nlp-2", "nlp", 0),
            (one, "nlp-3", "nlp", 0),
            (two, "speech-1", "speech", 0),
            (one, "speech-2", "speech", 0),
            (two, "urgent", "vision", 5),
        ]
    }
    order = ["urgent", "speech-1", "nlp-1", "speech-2", "nlp-2", "nlp-3"]
    assert site.waiting() == order
    assert [waiter.positions for waiter in site.snapshot().waiting] == [{V100.queue: n} for n in range(1, 7)]
    for holder, following in zip(["first", *order], order, strict=False):
        await (one if holder in ("first", "nlp-1", "nlp-3", "speech-2") else two).release(holder)
        await asks[following].granted()
        assert site.holders() == [following]


async def test_a_step_takes_whichever_option_frees_first(site):
    one, two = site.runner(), site.runner()
    await Ask(one, ticket("v"), [V100]).granted()
    await Ask(one, ticket("a"), [replace(A100, gpus=2)]).granted()
    ask = await Ask(two, ticket("either"), [V100, A100]).waits("A100")
    assert ask.reasons[-1] == f"{FULL}; type A100 has 2 of 2 GPUs in use, and the step needs 1"
    await one.release("a")
    assert await ask.granted() == Grant(queue=A100.queue, gpu_type="A100", gpus=1, note=FULL)


async def test_new_options_keep_the_place_in_line(site):
    one, two = site.runner(), site.runner()
    early = await Ask(one, ticket("early", group="g"), [replace(A100, blocked="no node")]).waits("no node")
    await Ask(two, ticket("holder"), [V100]).granted()
    await Ask(two, ticket("late"), [V100]).waits(FULL)
    one.update("g", [])
    await early.waits("no GPU type")
    one.update("g", [V100])
    await early.waits(FULL)
    await two.release("holder")
    await early.granted()


async def test_cancel_and_double_release_leave_nothing_and_free_nothing_else(site):
    one, two = site.runner(), site.runner()
    await Ask(one, ticket("holder"), [V100]).granted()
    for delay in range(6):  # The cancel lands at each stage of the hand-off.
        ask = await Ask(two, ticket("racer"), [V100]).waits(FULL)
        await one.release("holder")
        await asyncio.sleep(delay / 2000)
        if not ask.task.cancel():
            await two.release("racer")
        await Ask(one, ticket("holder"), [V100]).granted()
    await two.release("racer")
    await two.release("never-seen")
    assert (site.holders(), site.waiting()) == (["holder"], [])


async def test_stored_settings_win_over_files_and_reach_waiting_steps(site):
    heard = []
    runner = site.runner(on_settings=heard.append)
    await Ask(runner, ticket("holder"), [V100]).granted()
    ask = await Ask(runner, ticket("next"), [V100]).waits(FULL)

    def store(section, name, value):
        queues.store_setting(site.config, site.home, section, name, value)

    store("gpu_types", "V100", GpuType(enabled=False))
    await ask.waits("type V100 is disabled")
    store("gpu_types", "V100", None)
    await ask.waits("type V100 was removed")
    assert list(queues.effective_config(site.config, site.home).gpu_types) == ["A100"]
    store("users", "default", UserLimits(max_gpus=1))
    store("gpu_types", "V100", wider := GpuType(max_concurrent=2, aliases=("volta",), memory=2**34))
    await ask.waits("user nlp has 1 of 1 GPU in use")
    store("users", "nlp", UserLimits(max_gpus=2))
    await ask.granted()
    assert heard[-1].gpu_types["V100"] == wider
    assert heard[-1] == queues.effective_config(site.config, site.home)


async def test_a_killed_runner_keeps_its_slot_until_its_work_has_ended(site):
    process = await site.process("start:job", "take:a100-unstarted", "wait:ghost")
    process.kill()
    site.ended.add("a100-unstarted")
    ask = await Ask(site.runner(IMPATIENT), ticket("next"), [V100]).waits(FULL)
    await until(lambda: site.asked.count("job") >= 3 and site.holders() == ["job"])
    assert [(holder.ticket.id, holder.runner) for holder in site.snapshot().holders] == [("job", "gone")]
    assert site.waiting() == ["next"]
    site.ended.add("job")
    await ask.granted()
    assert site.holders() == ["next"]


async def test_a_freed_slot_skips_a_dead_runner_at_once(site):
    runner = site.runner()
    await Ask(runner, ticket("holder"), [V100]).granted()
    process = await site.process("wait:ghost")
    ask = await Ask(runner, ticket("next"), [V100]).waits(FULL)
    process.kill()
    await until(lambda: site.waiting() == ["next"])
    await runner.release("holder")
    await ask.granted()


async def test_a_stalled_runner_never_starts_on_a_slot_that_was_taken_from_it(site):
    steady = site.runner()
    await Ask(steady, ticket("holder"), [V100]).granted()
    process = await site.process("start:a100-done", "take:a100-unstarted", "wait:sleeper")
    while True:  # Stop it anywhere but inside SQLite's write lock, which would hold everyone up.
        process.send_signal(signal.SIGSTOP)
        try:
            if not site.config.redis:
                await asyncio.sleep(0.02)
                sqlite3.connect(site.snapshot().store, timeout=0.5).executescript("BEGIN IMMEDIATE; ROLLBACK")
            break
        except sqlite3.OperationalError:
            process.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.01)
    site.ended |= {"a100-done", "a100-unstarted"}  # Work that has not started looks ended too.
    await steady.release("holder")
    assert "sleeper" in site.holders()
    runner = site.runner(IMPATIENT)
    await Ask(runner, ticket("overtaker"), [V100]).granted()
    await Ask(runner, ticket("a100-next"), [A100]).granted()
    await Ask(runner, ticket("a100-last"), [A100]).waits("2 of 2")
    assert "a100-unstarted" not in site.asked

    await runner.close()
    await Ask(steady, ticket("later"), [V100]).waits(FULL)
    process.send_signal(signal.SIGCONT)
    await until(lambda: site.waiting() == ["sleeper", "later"])
    await steady.release("overtaker")
    assert await asyncio.to_thread(process.stdout.readline) == "granted sleeper\n"


async def test_a_successor_takes_over_slots_and_grants(site):
    process = await site.process("start:job", "take:a100-unrecorded")
    process.kill()
    successor = site.runner(WATCHFUL)
    await successor.hold(ticket("job"), ON_V100)
    await Ask(successor, ticket("a100-unrecorded"), [A100]).granted()
    assert [holder.runner for holder in site.snapshot().holders] == ["live", "live"]
    assert {load.name: load.gpus for load in site.snapshot().loads if load.scope == "type"} == {
        "A100": 1,
        "V100": 1,
    }


async def test_a_slot_adopted_while_its_work_is_looked_at_is_not_reaped(site):
    looking, adopted = asyncio.Event(), asyncio.Event()

    async def has_ended(ticket):
        looking.set()
        return await adopted.wait()

    dead = site.runner()
    await dead.hold(ticket("job"), ON_V100)
    await dead.close()
    reaper = site.runner(WATCHFUL, has_ended=has_ended)
    Ask(reaper, ticket("next"), [V100])
    await looking.wait()
    await site.runner().hold(ticket("job"), ON_V100)
    adopted.set()
    await Ask(reaper, ticket("other"), [A100]).granted()
    await reaper.release("other")
    assert site.holders() == ["job"]


async def test_a_permanent_holder_outlives_its_runner_until_its_work_has_ended(site):
    deployer = site.runner()
    await deployer.hold(ticket("service", permanent=True), ON_V100)
    await deployer.close()
    ask = await Ask(site.runner(WATCHFUL), ticket("next"), [V100]).waits("of which services hold 1")
    assert site.snapshot().holders[0].runner == "none"
    site.ended.add("service")
    await ask.granted()
    assert set(site.asked) == {"service"}


async def test_only_a_slot_without_a_runner_can_be_freed_by_hand(site):
    runner = site.runner()
    await Ask(runner, ticket("job"), [V100]).granted()
    ask = await Ask(site.runner(), ticket("next"), [V100]).waits(FULL)
    with pytest.raises(Conflict, match="jobcube cancel r"):
        queues.free(site.config, site.home, "job")
    with pytest.raises(NotFound, match="did you mean 'job'"):
        queues.free(site.config, site.home, "jobs")
    await runner.close()
    await until(lambda: site.snapshot().holders[0].runner == "gone")
    queues.free(site.config, site.home, "job")
    await ask.granted()


async def test_nothing_is_admitted_until_the_running_work_can_be_listed(site):
    answers = [OSError("the API server is away")]

    async def list_holders():
        if isinstance(answers[-1], Exception):
            raise answers[-1]
        return answers[-1]

    ask = await Ask(site.runner(WATCHFUL, list_holders=list_holders), ticket("next"), [V100]).waits(
        "server is away"
    )
    answers.append([(ticket("running"), ON_V100)])
    await ask.waits(FULL)
    site.ended.add("running")
    await ask.granted()


@pytest.mark.parametrize("store_heard", [True, False])
async def test_a_crowd_stays_within_limits_though_commits_and_replies_are_lost(
    site, monkeypatch, store_heard
):
    chance, commit = random.Random(1), ledger.Ledger.commit

    def unreliable(self):
        lost = chance.random() < 0.1
        if store_heard or not lost:
            commit(self)
        if lost:
            raise Unreachable("lost")

    monkeypatch.setattr(ledger.Ledger, "commit", unreliable)
    monkeypatch.setattr("jobcube.queues.client.RETRY_SECONDS", 0.005)
    cards = Option(queue="local", gpus=2, pool="box", cards=("0", "1", "2", "3", "4"))
    runners, running, peak = [site.runner() for _ in range(4)], Counter(), Counter()

    async def step(number):
        runner, id = runners[number % 4], f"s{number}"
        grant = await runner.acquire(ticket(id, f"u{number % 3}"), [V100, A100, cards], lambda *_: None)
        running.update(used := grant.cards or [grant.gpu_type])
        peak.update(running - peak)
        await asyncio.sleep(0.003)
        running.subtract(used)
        await runner.release(id)

    await asyncio.wait_for(asyncio.gather(*map(step, range(80))), 60)
    assert peak <= Counter(["V100", "A100", "A100", *cards.cards])
    await until(lambda: not site.holders())
    assert not any(load.steps or load.gpus or load.waiting for load in site.snapshot().loads)


async def test_the_cost_of_a_hand_off_does_not_depend_on_how_many_wait(site, monkeypatch):
    one, two = site.runner(), site.runner()
    await Ask(one, ticket("holder"), [V100]).granted()
    read, remember = [], ledger.Ledger._remember
    monkeypatch.setattr(ledger.Ledger, "_remember", lambda self, data: read.append(1) or remember(self, data))
    asks = [Ask(two, ticket(f"s{number}"), [V100]) for number in range(2000)]
    await asks[-1].waits(FULL)
    assert len(read) < 100
    read.clear()
    await one.release("holder")
    await asks[0].granted()
    assert len(read) < 10
    store = open_store(site.config, site.home)
    assert len(store.begin().board) < 2000
    store.close()
    await two.close()
    assert site.waiting() == []


async def test_a_fault_in_a_callback_reaches_the_caller_and_leaks_nothing(site):
    def broken(queue, reason):
        raise OSError("the disk is full")

    runner = site.runner()
    await Ask(runner, ticket("holder"), [V100]).granted()
    with pytest.raises(OSError, match="disk is full"):
        await runner.acquire(ticket("next"), [V100], broken)
    await runner.release("holder")
    assert (site.holders(), site.waiting()) == ([], [])


async def test_users_limits_come_from_the_files(site):
    users = {"default": UserLimits(max_concurrent=0), "nlp": UserLimits(max_concurrent=1)}
    site.config = replace(site.config, users=users)
    runner = site.runner()
    await Ask(runner, ticket("speech's", "speech"), [A100]).waits("user speech is limited to 0 steps")
    await Ask(runner, ticket("first"), [A100]).granted()
    await Ask(runner, ticket("second"), [A100]).waits("user nlp has 1 of 1 step running")


async def test_a_store_written_by_a_newer_release_is_refused(site):
    store = open_store(site.config, site.home)
    store.begin()
    store.commit(b'{"format": 2, "lanes": []}', [], [])
    store.close()
    with pytest.raises(Unreachable, match="newer jobcube"):
        site.snapshot()
