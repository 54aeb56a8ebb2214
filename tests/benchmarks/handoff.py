"""The time from one runner's release of a slot to another's admission, with few and with many waiting."""

import asyncio
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from jobcube.config import Config
from jobcube.config.queues import QueueSettings
from jobcube.queues import Option, Queues, Ticket
from tests.benchmarks.racing import Race
from tests.support import REPO, servers

RUNNERS, TURNS, IDLE_SECONDS = 20, 10, 4
OPTIONS = [Option(queue="bench")]


def open_queues(home, url):
    async def has_ended(ticket):
        return True

    config = Config(redis=url or None, queues={"bench": QueueSettings(max_concurrent=1)})
    return Queues(config, Path(home), has_ended=has_ended)


async def runner(home, url, user, steps):
    """Each runner is another user, so fair turns make every hand-off cross between processes."""
    queues, steps, heard = open_queues(home, url), int(steps), set()

    def waiting(number, queue, reason):
        if number not in heard:
            heard.add(number)
            if len(heard) == steps:
                print("waiting", flush=True)

    async def step(number):
        ticket = Ticket(id=f"{user}-{number}", user=user, run=user, step=f"each[{number}]", group="each")
        await queues.acquire(ticket, OPTIONS, partial(waiting, number))
        admitted = time.monotonic()
        queues.started(ticket.id)
        await asyncio.sleep(0.01)
        print(admitted, time.monotonic(), flush=True)
        await queues.release(ticket.id)

    await queues.release("nothing")  # Connects, so that start-up is not counted as enqueueing.
    print("ready", flush=True)
    await asyncio.to_thread(input)
    await asyncio.gather(*map(step, range(steps)))
    await asyncio.to_thread(input)


async def measure(url, steps):
    async def next_lines():
        return await asyncio.to_thread(lambda: [process.stdout.readline() for process in processes])

    def cpu_seconds():
        return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)

    with tempfile.TemporaryDirectory() as home:
        gate = open_queues(home, url)
        await gate.acquire(Ticket(id="gate", user="gate", run="gate", step="gate"), OPTIONS, lambda *_: None)
        command = [sys.executable, "-m", __spec__.name, home, url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": REPO}
        processes = [
            subprocess.Popen([*command, f"u{n}", str(steps // RUNNERS)], **pipes) for n in range(RUNNERS)
        ]
        try:
            await next_lines()
            began = time.monotonic()
            for process in processes:
                print(file=process.stdin, flush=True)
            await next_lines()
            enqueueing, cpu_before = time.monotonic() - began, cpu_seconds()
            await asyncio.sleep(IDLE_SECONDS)
            idle = (cpu_seconds() - cpu_before) / IDLE_SECONDS / RUNNERS
            await gate.release("gate")
            lines = [line for _ in range(TURNS) for line in await next_lines()]
        finally:
            for process in processes:
                process.kill()
                process.communicate()
            await gate.close()
    held = sorted(tuple(map(float, line.split())) for line in lines)
    gaps = sorted(admitted - released for (_, released), (admitted, _) in itertools.pairwise(held))
    assert gaps[0] > 0, "two steps held the one slot together"
    median, worst = statistics.median(gaps), gaps[len(gaps) * 99 // 100]
    print(
        f"{steps} waiting: hand-off {median * 1000:.1f} ms, 99th percentile {worst * 1000:.1f} ms; "
        f"enqueued in {enqueueing:.2f} s; {idle:.2%} of a core per waiting runner"
    )
    return median


def hand_off(store, steps, _):
    if store == "SQLite":
        return asyncio.run(measure("", steps))
    with tempfile.TemporaryDirectory() as folder:
        redis = servers.Redis(Path(folder))
        redis.start()
        try:
            return asyncio.run(measure(redis.url, steps))
        finally:
            redis.stop()


def races():
    for store in ("SQLite", "Redis"):
        runners = {
            "jobcube": partial(hand_off, store, 10_000),
            "jobcube, 1,000 waiting": partial(hand_off, store, 1000),
            "the 20 ms allowed": lambda _: 0.02,
        }
        yield Race(f"Hand-off on {store}, 10,000 waiting", None, runners, {"the 20 ms allowed": 1})


if __name__ == "__main__":
    asyncio.run(runner(*sys.argv[1:]))
