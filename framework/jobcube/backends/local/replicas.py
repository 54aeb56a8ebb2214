"""Waits for the processes of one attempt, and stops those that outlast its verdict."""

import asyncio
from collections.abc import Mapping, Sequence

from jobcube.backends.group import verdict
from jobcube.backends.local.process import Process
from jobcube.workload import Attempt, Ending, Outcome

# Replicas that nobody waits for, such as parameter servers, get this long to run a quick command too.
SHORTEST_LIFE = 1.0


async def end(processes: Sequence[Process]) -> None:
    for process in processes:
        process.stop()
    await asyncio.gather(*(process.wait(None) for process in processes))


async def outcome_of(attempt: Attempt, processes: Mapping[str, Process]) -> Outcome:
    if len(processes) == 1:
        [(name, process)] = processes.items()
        outcome = await process.wait(attempt.timeout)
        return verdict(attempt, {name: outcome}) or outcome
    waits = {name: asyncio.create_task(process.wait(attempt.timeout)) for name, process in processes.items()}
    try:
        return await _group_outcome(attempt, processes, waits)
    finally:
        for wait in waits.values():
            wait.cancel()


async def _group_outcome(
    attempt: Attempt, processes: Mapping[str, Process], waits: Mapping[str, asyncio.Task[Outcome]]
) -> Outcome:
    def ended() -> dict[str, Outcome]:
        return {name: wait.result() for name, wait in waits.items() if wait.done()}

    loop = asyncio.get_running_loop()
    earliest_stop = loop.time() + SHORTEST_LIFE
    pending = set(waits.values())
    while (first := verdict(attempt, ended())) is None:
        _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    if first.ending is Ending.SUCCEEDED:
        await asyncio.wait(waits.values(), timeout=max(0, earliest_stop - loop.time()))
    for process in processes.values():
        process.stop()
    await asyncio.wait(waits.values())
    outcomes = ended()
    endings = {outcome.ending for outcome in outcomes.values()}
    if Ending.NEVER_STARTED in endings and len(endings) > 1:
        return Outcome(Ending.DISRUPTED, "its runner ended after starting only some of the replicas")
    # A replica that had already failed may have been slower to say so than its peers.
    by_themselves = {name: each for name, each in outcomes.items() if each.ending is not Ending.STOPPED}
    return first if first.ending is Ending.STOPPED else verdict(attempt, by_themselves) or first
