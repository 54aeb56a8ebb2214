"""Events and logs, a piece at a time, so that no log is ever held in memory."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from jobcube.errors import NotFound
from jobcube.remote import events
from jobcube.runs import VIEWER_INTERVAL
from jobcube.server.replies import Routes
from jobcube.server.routes.common import Run, Server, User
from jobcube.server.tokens import Tokens
from jobcube.store.feed import Feed, LogText, log_path
from jobcube.store.ownership import has_owner
from jobcube.store.records import Event
from jobcube.store.store import Store

route = Routes("runs")
KEEP_ALIVE_SECONDS = 0.25  # A command line notices Ctrl-C between messages.
_REPLY_CHUNK_BYTES = 1024 * 1024  # Each costs a trip to a thread.
_HUGE = 2**62


def _batch(items: Iterator[Event | LogText]) -> bytes:
    batch = bytearray()
    while len(batch) < _REPLY_CHUNK_BYTES and (item := next(items, None)):
        batch += events.encode(item)
    return bytes(batch)


@route("GET", "/runs/{run}/events", media="text/event-stream")
def stream_events(
    request: Request,
    server: Server,
    caller: User,
    record: Run,
    after: Annotated[int, Query(ge=0, le=_HUGE, description="An event's id.")] = 0,
    step: str | None = None,
    follow: bool = False,
    logs: bool = False,
    backlog: Annotated[int | None, Query(ge=1, le=_HUGE, description="Skip all but so many bytes.")] = None,
    last_event_id: Annotated[int, Header(ge=0, le=_HUGE)] = 0,
) -> Response:
    """Server-sent events: `state`, with `logs` also `log`, and last `end`. `follow` awaits the run's end."""
    store = Store(server.home)  # Its own, since the stream passes from thread to thread.
    try:
        feed = Feed(store, record.id, step=step, after=max(after, last_event_id), backlog=backlog, logs=logs)
    except NotFound:
        store.close()
        raise

    def going() -> bool:
        run = server.find(record.id)
        if has_owner(store.folder(record.id)):
            return True
        return bool(run and not run.state.finished and server.carries(run.id))

    def allowed() -> bool:
        return not request.app.state.stopping and Tokens(server.store()).still_valid(caller)

    async def messages() -> AsyncIterator[bytes]:
        with store:
            carrying, spoke = server.tasks.get(record.id), 0.0
            ended = asyncio.wrap_future(carrying) if carrying else None
            while allowed():
                last = not (follow and going())
                items = feed.poll(last=last)
                while batch := await to_thread.run_sync(_batch, items):
                    spoke = time.monotonic()
                    yield batch
                if last:
                    yield events.END
                    return
                if time.monotonic() - spoke > KEEP_ALIVE_SECONDS:
                    spoke = time.monotonic()
                    yield events.KEEP_ALIVE
                await _pause(ended)

    return StreamingResponse(messages(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


async def _pause(ended: asyncio.Future[None] | None) -> None:
    """Until the next look at the run, which its end brings forward."""
    if ended and not ended.done():
        await asyncio.wait([ended], timeout=VIEWER_INTERVAL)  # `wait_for` would cancel the run's task.
    else:
        await asyncio.sleep(VIEWER_INTERVAL)


def _log_path(store: Store, run: str, step: str, number: int | None, replica: str | None) -> Path:
    records = [each for each in store.attempts(run, step) if each.attempt.step == step]
    records = [each for each in records if number in (None, each.attempt.number)]
    if not records:
        raise NotFound(f"run {run} has no such attempt of a step '{step}'")
    if replica not in (None, *(each.name for each in records[-1].attempt.replicas)):
        raise NotFound(f"{step} has no replica '{replica}'")
    return log_path(store, records[-1], replica)


@route("GET", "/runs/{run}/log", media="text/plain")
def read_log(
    server: Server,
    record: Run,
    step: Annotated[str, Query(description="An instance's name.")],
    attempt: Annotated[int | None, Query(description="Default: the latest.")] = None,
    replica: Annotated[str | None, Query(description="Default: the first to fail, or else rank 0.")] = None,
    offset: Annotated[int, Query(ge=-_HUGE, le=_HUGE, description="Negative counts from the end.")] = 0,
    limit: Annotated[int, Query(ge=1, le=_HUGE)] = _HUGE,
) -> Response:
    """The bytes of one replica's log. The headers X-Offset and X-Next-Offset say which."""
    path = _log_path(server.store(), record.id, step, attempt, replica)
    size = path.stat().st_size if path.exists() else 0
    start = min(size, offset) if offset >= 0 else max(0, size + offset)
    end = min(size, start + limit)

    def chunks() -> Iterator[bytes]:
        if start < end:
            with open(path, "rb") as log:
                log.seek(start)
                while chunk := log.read(min(_REPLY_CHUNK_BYTES, end - log.tell())):
                    yield chunk

    headers = {"X-Offset": str(start), "X-Next-Offset": str(end)}
    return StreamingResponse(chunks(), media_type="text/plain; charset=utf-8", headers=headers)
