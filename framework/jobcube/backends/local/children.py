"""Starting a wrapper in a session of its own, and learning of its end without polling."""

import asyncio
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from jobcube.backends.local import tree
from jobcube.runtime import WRAPPER
from jobcube.workload import Usage

Result = TypeVar("Result")

# A shell cannot trap a signal that it was started ignoring.
_SIGNALS = {signal.Signals[f"SIG{name}"] for name in ("PIPE", "XFSZ", "TERM", "INT", "HUP", "ALRM", "USR1")}
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], actions: list[Any]) -> None:
        self.pid = os.posix_spawn(
            "/bin/sh",
            ["sh", str(WRAPPER), *command],
            env,
            file_actions=actions,
            setsid=True,
            setsigdef=_SIGNALS,
            setsigmask=(),
        )
        self.ended = asyncio.Event()
        self.exit_code: int | None = None  # Negative for a signal.
        self.usage = Usage()
        try:
            descriptor = os.pidfd_open(self.pid)
        except (AttributeError, OSError):  # macOS, and Linux before 5.3.
            waiting = in_thread(lambda: os.wait4(self.pid, 0))
            waiting.add_done_callback(lambda done: self._note_end(*done.result()))
        else:
            tree.live_wrappers.add(self.pid)
            loop = asyncio.get_running_loop()
            loop.add_reader(descriptor, self._reap, loop, descriptor)

    def _reap(self, loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        tree.live_wrappers.discard(self.pid)
        self._note_end(*os.wait4(self.pid, 0))

    def _note_end(self, pid: int, status: int, used: resource.struct_rusage) -> None:
        self.exit_code = os.waitstatus_to_exitcode(status)
        # A child's peak starts at its parent's, so a figure up to the runner's own says nothing of the step.
        known = used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.usage = Usage(used.ru_maxrss * _MAXRSS_UNIT if known else None, used.ru_utime + used.ru_stime)
        self.ended.set()


def inheritable_descriptors() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own is already closed.
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def in_thread(wait: Callable[[], Result]) -> asyncio.Future[Result]:
    """Unlike the loop's own threads, these are unlimited in number and do not hold up the runner's exit."""
    from concurrent.futures import Future

    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(wait())
        except OSError as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(future)
