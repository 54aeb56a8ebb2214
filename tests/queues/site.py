"""Runners that share a store, with work that ends when the test says so."""

import asyncio
import subprocess
import sys

import msgspec
from msgspec.structs import replace

from jobcube import queues
from jobcube.config.gpus import GpuType
from jobcube.queues import Option, Queues, Ticket, Timing
from tests.support import REPO

V100 = Option(queue="gpu-queue-v100", gpu_type="V100", gpus=1)
A100 = Option(queue="gpu-queue-a100", gpu_type="A100", gpus=1)
TYPES = {"V100": GpuType(max_concurrent=1), "A100": GpuType(max_gpus=2)}
FULL = "type V100 has 1 of 1 step running"
BY_EVENT = Timing(lease=3600, tick=3600)  # Whatever happens under this was not found by polling.
WATCHFUL = Timing(lease=3600, tick=0.03)  # Finds the dead at once, and never takes a slow test for a stall.
IMPATIENT = Timing(lease=0.3, tick=0.03)


def ticket(id, user="nlp", **fields):
    return Ticket(id=id, user=user, run="r", step=id, **fields)


async def until(condition):
    async with asyncio.timeout(30):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


class Ask:
    """One call of `acquire`, and what it was told."""

    def __init__(self, runner, ticket, options):
        self.reasons = []
        self.task = asyncio.create_task(
            runner.acquire(ticket, options, lambda _, why: self.reasons.append(why))
        )

    async def waits(self, text=""):
        await until(lambda: self.task.done() or (self.reasons and text in self.reasons[-1]))
        assert not self.task.done(), self.task.result()
        return self

    async def granted(self):
        return await asyncio.wait_for(self.task, 30)


class Site:
    def __init__(self, config, home):
        self.config, self.home = replace(config, gpu_types=TYPES), home
        self.ended, self.asked, self.workloads = set(), [], []
        self.runners, self.processes = [], []

    def runner(self, timing=BY_EVENT, **settings):
        async def has_ended(ticket):
            self.asked.append(ticket.id)
            return ticket.id in self.ended

        async def list_holders():
            return self.workloads

        settings = {"has_ended": has_ended, "list_holders": list_holders, **settings}
        self.runners.append(Queues(self.config, self.home, timing=timing, **settings))
        return self.runners[-1]

    async def process(self, *commands):
        """A runner that can be killed or stopped. See `runner_process.py` for the commands."""
        command = [sys.executable, "-m", "tests.queues.runner_process", self.home, *commands]
        process = subprocess.Popen(
            command, cwd=REPO, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.processes.append(process)
        print(msgspec.json.encode(self.config).decode(), file=process.stdin, flush=True)
        assert await asyncio.to_thread(process.stdout.readline) == "ready\n"
        return process

    def snapshot(self):
        return queues.snapshot(self.config, self.home)

    def holders(self):
        return [holder.ticket.id for holder in self.snapshot().holders]

    def waiting(self):
        return [waiter.ticket.id for waiter in self.snapshot().waiting]

    async def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        for runner in self.runners:
            await runner.close()
