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


def born_since(pid: int, started: float) -> Iterable[int] | None:
    """The few ids that a brief process can have caused, to save looking at all. None if unknown."""
    if sys.platform != "linux" or time.time() - started > _BRIEF:
        return None
    newest = int((_read("/proc/loadavg").split() or [0])[-1])
    return range(pid + 1, newest + 1) if pid <= newest < pid + 500 else None


def members(mark: str, session: int | None = None, among: Iterable[int] | None = None) -> list[int]:
    if sys.platform != "linux":
        return _portable_members(mark, session)
    if among is None:
        among = (int(name) for name in os.listdir("/proc") if name.isdecimal())
    found = []
    for pid in among:
        try:
            belongs = os.getsid(pid) == session or mark.encode() in _read(f"/proc/{pid}/environ")
        except OSError:
            continue
        if belongs and _read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1] not in b"ZX":
            found.append(pid)
    return found


async def end(pids: list[int], mark: str, session: int | None, grace: float) -> None:
    """TERM, then KILL for what outlives the grace or was started meanwhile."""
    deadline, pause = time.monotonic() + grace, 0.001
    send(pids, signal.SIGTERM)
    while pids:
        if time.monotonic() >= deadline and not send(pids, signal.SIGKILL):
            return
        # These are not our children, so nothing tells us when they end.
        await asyncio.sleep(pause)
        pause = min(2 * pause, 0.1)
        pids = members(mark, session, pids) or members(mark, session)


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


def _portable_members(mark: str, session: int | None) -> list[int]:
    import psutil

    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            belongs = os.getsid(process.pid) == session or mark in str(process.environ())
            if belongs and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found
