"""A runner to kill or stop. It obeys `start:ID`, `take:ID` (no work is started) and `wait:ID`."""

import asyncio
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from jobcube.config import Config
from jobcube.queues.ledger import transact
from jobcube.queues.store import open_store
from tests.queues.site import A100, V100, Ask, Site, ticket, until


def is_started(site, id):
    with closing(open_store(site.config, site.home)) as store:
        return transact(store, lambda ledger: ledger.get(id).started, write=False)


async def main(home, *commands):
    site = Site(msgspec.json.decode(input(), type=Config), Path(home))
    runner = site.runner()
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
            await until(lambda id=id: is_started(site, id))
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(*sys.argv[1:]))
