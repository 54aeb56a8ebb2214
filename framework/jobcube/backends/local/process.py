"""One replica on this machine: its wrapper, its files, and whatever it started.

The wrapper holds a lock on its status file. So any runner can tell whether it is alive, and wait for it.
"""

import asyncio
import fcntl
import hashlib
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from jobcube.backends.local import tree
from jobcube.backends.record import OUTPUTS_TOO_LARGE, Record, judge, parse_record
from jobcube.runtime import WRAPPER
from jobcube.workload import MAX_OUTPUT_BYTES, Ending, Outcome, Usage

Result = TypeVar("Result")

STATUS_SUFFIX = ".status"
# A shell cannot trap a signal that it was started ignoring.
_SIGNALS = {signal.Signals[f"SIG{name}"] for name in ("PIPE", "XFSZ", "TERM", "INT", "HUP", "ALRM", "USR1")}
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Process:
    def __init__(self, log: Path, grace: float) -> None:
        self._log = str(log)
        stem = self._log.removesuffix(".log")
        self._status = stem + STATUS_SUFFIX
        self._outputs = stem + ".outputs"
        self._mark = "JOBCUBE_MARK_" + hashlib.sha256(log.name.encode()).hexdigest()[:16]
        self._grace = grace
        self._child: int | None = None  # The wrapper, if this runner started it.
        self._exit: asyncio.Future[tuple[int, int, resource.struct_rusage]] | None = None
        self._started: float | None = None
        self._stopping = False

    def start(self, command: Sequence[str], env: dict[str, str], hidden: Sequence[int] = ()) -> None:
        """`hidden` are inheritable descriptors of the runner's, which the step must not keep open."""
        env = env | {
            "JOBCUBE_OUTPUTS": self._outputs,
            "JOBCUBE_WRAP_STATUS": self._status,
            "JOBCUBE_WRAP_LOG": self._log,
            "JOBCUBE_WRAP_MARK": self._mark,
        }
        with ExitStack() as descriptors:
            lock = os.open(self._status, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            descriptors.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            log = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            descriptors.callback(os.close, log)
            reader, writer = os.pipe()
            descriptors.callback(os.close, reader)
            descriptors.callback(os.close, writer)
            # The pipe goes by way of 1 and 2, since any of these may itself be number 4 or 5.
            moves = ((lock, 0), (reader, 1), (writer, 2), (log, 3), (1, 4), (2, 5), (3, 1), (3, 2))
            self._started = time.time()
            self._child = os.posix_spawn(
                "/bin/sh",
                ["sh", str(WRAPPER), *command],
                env,
                file_actions=[
                    *((os.POSIX_SPAWN_DUP2, *move) for move in moves),
                    *((os.POSIX_SPAWN_CLOSE, fd) for fd in (3, *hidden) if fd not in (4, 5)),
                ],
                setsid=True,
                setsigdef=_SIGNALS,
                setsigmask=(),
            )
        self._exit = _reap(self._child)

    def stop(self) -> None:
        if self._stopping:
            return
        if self._exit:
            self._stopping = not self._exit.done()
            if self._child and self._stopping:
                tree.send([self._child], signal.SIGTERM)
        elif not self._lock(fcntl.LOCK_NB):
            pid = self._record().pid
            if pid is None:  # The wrapper is a millisecond old.
                asyncio.get_running_loop().call_later(0.01, self.stop)
            elif tree.belongs(pid, self._mark):  # On a shared disk, the id may be another machine's.
                self._stopping = tree.send([pid], signal.SIGTERM)

    def is_alive(self) -> bool:
        return not self._lock(fcntl.LOCK_NB) or bool(tree.members(self._mark))

    async def wait(self, timeout: float | None) -> Outcome:
        """Return once every process has ended. `timeout` is only for wording: the wrapper enforces it."""
        usage, exit_code, wrapper = Usage(), None, None
        if self._exit and self._child and self._started:
            _, status, rusage = await asyncio.shield(self._exit)
            usage, exit_code = _usage(rusage), os.waitstatus_to_exitcode(status)
            wrapper = self._child, self._started
        elif not self._lock(fcntl.LOCK_NB):
            pid = self._record().pid
            wrapper = (pid, 0.0) if pid and tree.belongs(pid, self._mark) else None
            await _in_thread(self._lock)
        record = self._record()
        if record.ending is None and exit_code is not None and exit_code >= 0:
            # The disk had no room for the record.
            record = Record(ending="term" if self._stopping else "exit", code=exit_code, log_failed=True)
        await tree.end(self._mark, wrapper, 0 if record.ending in ("term", "timeout") else self._grace)
        outcome = self._judge(record, timeout)
        return replace(outcome, usage=usage, started_at=self._started, finished_at=self._finished(outcome))

    def delete(self) -> None:
        """All but the log."""
        for path in (self._outputs, self._status + ".failed", self._status):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _judge(self, record: Record, timeout: float | None) -> Outcome:
        if self._stopping and record.ending in ("term", None):
            return Outcome(Ending.STOPPED, "stopped", 143)
        if record.pid is None and self._child is None:
            return Outcome(Ending.NEVER_STARTED, "its runner ended before starting it")
        if record.ending is None:
            return Outcome(Ending.DISRUPTED, "was lost: its processes were killed, or the machine restarted")
        outcome = judge(record, timeout)
        try:
            with open(self._outputs, "rb") as file:
                outputs = file.read(MAX_OUTPUT_BYTES + 1)
        except FileNotFoundError:
            return outcome
        except OSError as error:
            return replace(outcome, ending=Ending.FAILED, reason=f"its outputs cannot be read: {error}")
        if len(outputs) > MAX_OUTPUT_BYTES:
            return replace(outcome, ending=Ending.FAILED, reason=outcome.reason or OUTPUTS_TOO_LARGE)
        return replace(outcome, outputs=outputs)

    def _finished(self, outcome: Outcome) -> float | None:
        if self._child and outcome.ending is not Ending.FAILED:
            return time.time()
        for path in (self._status + ".failed", self._status):
            with suppress(FileNotFoundError):
                return max(os.stat(path).st_mtime, self._started or 0)
        return None

    def _record(self) -> Record:
        try:
            with open(self._status, "rb", buffering=0) as file:
                return parse_record(file.read().decode(errors="replace"))
        except FileNotFoundError:
            return Record()

    def _lock(self, flags: int = 0) -> bool:
        """Whether the wrapper is gone. Without LOCK_NB, waits until it is."""
        try:
            with open(self._status, "rb", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_SH | flags)
        except FileNotFoundError:
            pass
        except BlockingIOError:
            return False
        return True


def inheritable_descriptors() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own is already closed.
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _usage(rusage: resource.struct_rusage) -> Usage:
    # A child's peak starts at its parent's, so a figure up to the runner's own says nothing about the step.
    known = rusage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Usage(rusage.ru_maxrss * _MAXRSS_UNIT if known else None, rusage.ru_utime + rusage.ru_stime)


def _reap(pid: int) -> asyncio.Future[tuple[int, int, resource.struct_rusage]]:
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):  # macOS, and Linux before 5.3.
        return _in_thread(lambda: os.wait4(pid, 0))
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def collect() -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        tree.live_wrappers.discard(pid)
        future.set_result(os.wait4(pid, 0))

    tree.live_wrappers.add(pid)
    loop.add_reader(descriptor, collect)
    return future


def _in_thread(wait: Callable[[], Result]) -> asyncio.Future[Result]:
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
