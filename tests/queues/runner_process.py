"""A runner to kill or stop. It obeys `start:ID`, `take:ID` (no work is started) and `wait:ID`."""

import asyncio
import sys
from pathlib import Path

import msgspec

from jobcube.config import Config
from tests.queues.site import A100, V100, WATCHFUL, Ask, Site, ticket


async def main(home, *commands):
    runner = Site(msgspec.json.decode(input(), type=Config), Path(home)).runner(WATCHFUL)
    for command in commands:
        verb, id = command.split(":")
        ask = Ask(runner, ticket(id), [A100 if id.startswith("a100") else V100])
        if verb == "wait":
            await ask.waits("has")
            ask.task.add_done_callback(lambda _, id=id: print("granted", id, flush=True))
            continue
        await ask.granted()
        if verb == "start":
            runner.started(id)
    await runner.release("nothing")  # Returns once the store has heard everything.
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(*sys.argv[1:]))
