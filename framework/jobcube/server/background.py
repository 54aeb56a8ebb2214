"""The server's long-lived work: one loop, in a thread of its own, so that no request holds it up."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

THREADS = 128  # With asyncio's few, some large copies would make all other runs wait.
log = logging.getLogger(__name__)


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(THREADS))
        self._stopping = asyncio.Event()
        self._tasks: set[Future[Any]] = set()  # A loop holds its tasks only weakly.
        self._thread = threading.Thread(target=self._serve, name="jobcube-runners")

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Cancel all the work, and wait for it."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def spawn[Result](self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Call this from any thread, even before `start`."""
        task = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work stopped: %r", error)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as loop:
            loop.run(self._stopping.wait())


async def to_thread_uncancelled[Result](work: Callable[[], Result]) -> Result:
    """A cancel waits for the work, which may use what the caller is about to close."""
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.wait([done])
        raise
