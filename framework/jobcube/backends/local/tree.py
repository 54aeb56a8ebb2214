"""Finds and ends the processes of a replica, also those that left its session or lost their parent.

Each inherits a variable, its mark. One that clears its environment is still found by its session.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

# Process ids are handed out in order, and cannot come full circle within this many seconds.
_BRIEF = 0.25
# In `_stat`. During exec a process has memory, but no code yet.
_PARENT, _THREADS, _MEMORY, _CODE = 1, 17, 20, 23

# The wrappers that this process started and has not reaped. All that is in the session of one is its own.
live_wrappers: set[int] = set()


def members(mark: str, wrapper: tuple[int, float] | None = None) -> list[int]:
    """`wrapper` is its id and start time, if this runner saw it alive.

    Otherwise only the mark counts: by now the session's number may be another's.
    """
    session = wrapper[0] if wrapper else None
    return [pid for pid in _candidates(wrapper) if belongs(pid, mark, session)]


def belongs(pid: int, mark: str, session: int | None = None) -> bool:
    try:
        if sys.platform != "linux":
            return _portably_belongs(pid, mark, session)
        own_session = os.getsid(pid)
        if session and own_session != session and own_session in live_wrappers:
            return False
        ours = own_session == session or mark.encode() in _environment(pid, own_session == pid)
    except OSError:
        return False
    return ours and _has_threads(_stat(pid))


async def end(mark: str, wrapper: tuple[int, float] | None, grace: float) -> None:
    """TERM, then KILL for what outlives the grace."""
    deadline, pause = time.monotonic() + grace, 0.001
    found = members(mark, wrapper)
    alive = send(found, signal.SIGTERM)
    while alive:
        # These are not our children, so nothing tells us when they end.
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.1)
        # A dying process loses its variables, and so its mark, before it lets go of its files and GPUs.
        found = list({*members(mark, wrapper), *filter(_is_dying, found)})
        alive = send(found, signal.SIGKILL if time.monotonic() >= deadline else 0)


def send(pids: Iterable[int], number: int) -> bool:
    """False if none could be signalled: they have ended, or now belong to another user."""
    reached = False
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached = True
    return reached


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _stat(pid: int) -> list[bytes]:
    """The fields of proc_pid_stat(5), from the state on."""
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def _has_threads(stat: list[bytes]) -> bool:
    """A process shows as a zombie once its first thread has ended, though others may hold all that it had."""
    return bool(stat) and (stat[0] not in (b"Z", b"X") or int(stat[_THREADS]) > 1)


def _is_dying(pid: int) -> bool:
    return _has_threads(stat := _stat(pid)) and stat[_MEMORY] == b"0"


def _environment(pid: int, leads_session: bool) -> bytes:
    """It reads as empty during exec, which is just where `setsid daemon &` is when its step ends."""
    path = f"/proc/{pid}/environ"
    if (environment := _read(path)) or not leads_session:
        return environment
    for _ in range(200):
        stat = _stat(pid)
        if not stat or int(stat[_PARENT]) == os.getpid() or stat[_MEMORY] == b"0" or stat[_CODE] != b"0":
            break
        time.sleep(0.001)
    return _read(path)


def _candidates(wrapper: tuple[int, float] | None) -> Iterable[int]:
    if sys.platform != "linux":
        import psutil

        return psutil.pids()
    if wrapper and time.time() - wrapper[1] < _BRIEF:
        # Looking at every process would take longer than such a step did.
        newest = int((_read("/proc/loadavg").split() or [b"0"])[-1])
        if wrapper[0] <= newest < wrapper[0] + 500:
            return range(wrapper[0] + 1, newest + 1)
    return (int(name) for name in os.listdir("/proc") if name.isdecimal())


def _portably_belongs(pid: int, mark: str, session: int | None) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        ours = os.getsid(pid) == session or mark in str(process.environ())
        return ours and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
