"""What several endpoints share, most of it asked for by annotation."""

from collections.abc import Callable
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Path, Request
from msgspec import Struct

from jobcube.errors import Forbidden
from jobcube.server.carrier import Carrier
from jobcube.server.tokens import Caller
from jobcube.store.records import RunRecord

SLOW_CALLS_PER_USER = 2


class Deleted(Struct):
    deleted: int


async def _carrier(request: Request) -> Carrier:
    carrier: Carrier = request.app.state.carrier
    return carrier


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Server = Annotated[Carrier, Depends(_carrier)]
User = Annotated[Caller, Depends(_caller)]


async def _administrator(caller: User) -> Caller:
    if not caller.admin:
        raise Forbidden("only an administrator may do this")
    return caller


async def _run(
    server: Server, caller: User, run: Annotated[str, Path(description="An id, a unique prefix or `last`.")]
) -> RunRecord:
    """Others' runs do not exist, except to an administrator. `last` is always the caller's own."""
    return server.store().find_run(run, caller.user if run == "last" else caller.scope)


Administrator = Annotated[Caller, Depends(_administrator)]
Run = Annotated[RunRecord, Depends(_run)]


async def slowly[Result](request: Request, work: Callable[[], Result]) -> Result:
    """In threads of the user's own, so that one user's heavy calls leave room for everyone else's."""
    limiters: dict[str, CapacityLimiter] = request.app.state.limiters
    limiter = limiters.setdefault(request.state.caller.user, CapacityLimiter(SLOW_CALLS_PER_USER))
    return await to_thread.run_sync(work, limiter=limiter)
