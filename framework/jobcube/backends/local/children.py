"""Starting a wrapper in a session of its own, and learning of its end without polling.

Pythons built for an old glibc, such as conda's, lack both `os.pidfd_open` and `os.posix_spawn`'s setsid.
"""

import asyncio
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from jobcube.backends.local import tree
from jobcube.runtime import WRAPPER
from jobcube.workload import Usage

_TRAPPED = {signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1}  # The wrapper stops a step with these.
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Child:
    """The wrapper alone holds the other end of its socket, which therefore closes when the wrapper ends."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], stdin: int, stderr: int) -> None:
        self._socket, wrappers_end = socket.socketpair()
        with wrappers_end:
            self._process = subprocess.Popen(
                ["sh", str(WRAPPER), *command],
                executable="/bin/sh",
                env=env,
                stdin=stdin,
                stdout=wrappers_end.fileno(),
                stderr=stderr,
                start_new_session=True,
                preexec_fn=_hear_signals if _is_deaf() else None,  # It costs a whole fork.
            )
        self.pid = self._process.pid
        self.ended = asyncio.Event()
        self.exit_code: int | None = None  # Negative for a signal.
        self.usage = Usage()
        tree.live_wrappers.add(self.pid)
        asyncio.get_running_loop().add_reader(self._socket.fileno(), self._reap)

    def hand_over_log(self, all_copied: bool) -> None:
        with suppress(OSError):  # It has ended.
            if all_copied:
                self._socket.send(b"\n")
            else:
                self._socket.shutdown(socket.SHUT_WR)

    def _reap(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket.fileno())
        self._socket.close()
        tree.live_wrappers.discard(self.pid)
        _, status, used = os.wait4(self.pid, 0)
        self.exit_code = self._process.returncode = os.waitstatus_to_exitcode(status)
        # A child's peak starts at its parent's, so a figure up to the runner's own says nothing of the step.
        known = used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.usage = Usage(used.ru_maxrss * _MAXRSS_UNIT if known else None, used.ru_utime + used.ru_stime)
        self.ended.set()


def _is_deaf() -> bool:
    """A shell cannot trap a signal that it was started ignoring or blocking."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return any(number in blocked or signal.getsignal(number) is signal.SIG_IGN for number in _TRAPPED)


def _hear_signals() -> None:
    for number in _TRAPPED:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TRAPPED)


def in_thread[Result](wait: Callable[[], Result]) -> asyncio.Future[Result]:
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
