"""Giving a runner somewhere to live, for callers that are not asynchronous: a thread, or a process."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path

import msgspec

from jobcube.config import Config
from jobcube.engine.runner import Runner
from jobcube.engine.takeover import adopt
from jobcube.errors import Problem
from jobcube.store.ownership import Ownership
from jobcube.store.records import CANCEL_FINALLY
from jobcube.store.store import Store

Starter = Callable[[Store], Awaitable[tuple[Runner, list[Problem]]]]


class Host:
    """A thread with its own loop, so that it also works where a loop is running, as in a notebook."""

    def __init__(self, home: Path, start: Starter, *, detach: bool = False) -> None:
        self._home, self._start, self._detach = home, start, detach
        self._started: Future[tuple[str, list[Problem]]] = Future()
        self._runner: Runner | None = None
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._carry())
        self.done = threading.Event()

    def start(self) -> tuple[str, list[Problem]]:
        """Returns the run's id and its warnings once it is stored. Raises what refused it."""
        threading.Thread(target=self._serve, name="jobcube-runner", daemon=True).start()
        try:
            return self._started.result()
        except KeyboardInterrupt:
            if not self.done.is_set():
                self._loop.call_soon_threadsafe(self._abort)
            self.done.wait()
            raise

    def join(self) -> None:
        """Wait for the run, and raise what stopped its runner."""
        self.done.wait()
        self._task.result()

    def _abort(self) -> None:
        if self._runner:
            self._runner.cancel(CANCEL_FINALLY)
        else:
            self._task.cancel()

    def _serve(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as loop:
                loop.run(asyncio.wait([self._task]))
        finally:
            self.done.set()

    async def _carry(self) -> None:
        try:
            with Store(self._home) as store:
                self._runner, warnings = await self._start(store)
                if self._detach:
                    await _hand_over(store, self._runner)
                self._started.set_result((self._runner.id, warnings))
                if not self._detach:
                    await self._runner.run()
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)


async def _hand_over(store: Store, runner: Runner) -> None:
    """The new process inherits the lock, so the run is never without an owner."""
    import subprocess

    await runner.plan.close()
    with runner.ownership as ownership, open(store.folder(runner.id).runner_log, "ab") as log:
        descriptors = (ownership.lock, ownership.wake)
        # -P keeps the user's own modules, in the current folder, from shadowing ours.
        command = [sys.executable, "-P", "-m", __name__, str(store.home), runner.id, *map(str, descriptors)]
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(msgspec.json.encode(runner.plan.config))  # It may hold a password.
    threading.Thread(target=process.wait, daemon=True).start()


async def _take_over(home: str, run: str, lock: str, wake: str) -> None:
    config = msgspec.json.decode(sys.stdin.buffer.read(), type=Config)
    with Store(Path(home)) as store:
        await adopt(store, run, config, ownership=Ownership.inherit(int(lock), int(wake))).run()


if __name__ == "__main__":
    asyncio.run(_take_over(*sys.argv[1:]))
