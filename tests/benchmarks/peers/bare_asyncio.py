"""The floor: it starts processes and keeps nothing."""

import asyncio

import work


async def run_each(steps):
    for _ in steps:
        process = await asyncio.create_subprocess_shell(work.COMMAND)
        assert await process.wait() == 0


async def main():
    steps = iter(range(work.SIZE))
    await asyncio.gather(*(run_each(steps) for _ in range(1 if work.SHAPE == "chain" else work.AT_ONCE)))


asyncio.run(main())
