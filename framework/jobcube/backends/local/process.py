"""One replica on this machine: its wrapper, its files, and whatever it started.

The wrapper holds a lock on its status file. So any runner can tell whether it is alive, and wait for it.
"""

import asyncio
import fcntl
import hashlib
import os
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from jobcube.backends.local import tree
from jobcube.backends.local.children import Child, in_thread
from jobcube.backends.local.log_pipe import CAN_TEND, LogPipe
from jobcube.backends.record import OUTPUTS_TOO_LARGE, Record, judge, parse_record
from jobcube.workload import MAX_OUTPUT_BYTES, Ending, Outcome, Usage

STATUS_SUFFIX = ".status"
_SUCCESS = Record(ending="exit", code=0)  # The only record with which the wrapper exits 0.


class Process:
    def __init__(self, log: str | Path, grace: float) -> None:
        self._log = os.fspath(log)
        stem = self._log.removesuffix(".log")
        self._status = stem + STATUS_SUFFIX
        self._outputs = stem + ".outputs"
        self._fifo = stem + ".pipe"
        self._mark = "JOBCUBE_MARK_" + hashlib.sha256(os.path.basename(log).encode()).hexdigest()[:16]
        self._grace = grace
        self._child: Child | None = None  # The wrapper, if this runner started it.
        self._pipe: LogPipe | None = None
        self._started: float | None = None
        self._stopping = False

    def start(self, command: Sequence[str], env: dict[str, str], tended: bool = False) -> None:
        """A caller that has the log `tended` must `let_go` before its event loop ends."""
        tended = tended and CAN_TEND and not env.get("JOBCUBE_WRAP_SECRETS")
        env = env | {
            "JOBCUBE_OUTPUTS": self._outputs,
            "JOBCUBE_WRAP_STATUS": self._status,
            "JOBCUBE_WRAP_LOG": self._log,
            "JOBCUBE_WRAP_MARK": self._mark,
            "JOBCUBE_WRAP_RUNNER": "tending" if tended else "waiting",
            "JOBCUBE_WRAP_PIPE": "" if tended else self._fifo,
        }
        with ExitStack() as wrappers:
            lock = os.open(self._status, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            wrappers.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if tended:
                self._pipe = LogPipe(self._log)
                stderr = self._pipe.writer
            else:
                stderr = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            wrappers.callback(os.close, stderr)
            self._started = time.time()
            self._child = Child(command, env, lock, stderr)
        if self._pipe:
            self._pipe.wrapper = self._child

    def let_go(self) -> None:
        if self._pipe:
            self._pipe.close()

    def stop(self) -> None:
        if self._stopping:
            return
        if self._child:
            if not self._child.ended.is_set():
                self._stopping = True
                tree.send([self._child.pid], signal.SIGTERM)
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
        if self._child and self._started:
            await self._child.ended.wait()
            usage, exit_code = self._child.usage, self._child.exit_code
            wrapper = self._child.pid, self._started
        elif not self._lock(fcntl.LOCK_NB):
            pid = self._record().pid
            wrapper = (pid, 0.0) if pid and tree.belongs(pid, self._mark) else None
            await in_thread(self._lock)
        record = _SUCCESS if exit_code == 0 else self._record()
        if record.ending is None and exit_code is not None and exit_code >= 0:
            # The disk had no room for the record.
            record = Record(ending="term" if self._stopping else "exit", code=exit_code, log_failed=True)
        await tree.end(self._mark, wrapper, 0 if record.ending in ("term", "timeout") else self._grace)
        outcome = self._judge(record, timeout)
        return replace(outcome, usage=usage, started_at=self._started, finished_at=self._finished(outcome))

    def delete(self) -> None:
        """All but the log."""
        for path in (self._outputs, self._fifo, self._status + ".failed", self._status):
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
