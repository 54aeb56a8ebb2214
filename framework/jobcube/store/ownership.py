"""Each run has at most one owner, by lock. Others wake it through a pipe that only an owner reads."""

import fcntl
import os
import time
from contextlib import suppress
from typing import Self

from jobcube.errors import Conflict
from jobcube.folders import RunFolder, ServerFolder

Owned = RunFolder | ServerFolder


class Ownership:
    """The kernel ends it when the last process that holds these descriptors does."""

    def __init__(self, lock: int, wake: int) -> None:
        self.lock = lock
        self.wake = wake

    @classmethod
    def take(cls, folder: Owned) -> Self:
        lock = os.open(folder.owner_lock, os.O_RDWR | os.O_CREAT, 0o600)
        # Those who waited for the last owner to end hold the lock for an instant.
        deadline = time.monotonic() + 1
        while not _try_lock(lock):
            if has_owner(folder) or time.monotonic() > deadline:
                os.close(lock)
                run = folder.root.name
                raise Conflict(f"run {run} already has a runner; watch it with: jobcube logs {run} -f")
            time.sleep(0.005)
        with suppress(FileExistsError):
            os.mkfifo(folder.wake, 0o600)
        return cls(lock, os.open(folder.wake, os.O_RDWR | os.O_NONBLOCK))

    @classmethod
    def inherit(cls, lock: int, wake: int) -> Self:
        for descriptor in (lock, wake):
            os.set_inheritable(descriptor, False)  # A step that held one would pass for the runner.
        return cls(lock, wake)

    def close(self) -> None:
        os.close(self.lock)
        os.close(self.wake)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_wake(folder: Owned) -> int | None:
    # Testing the lock instead would make a would-be owner fail for that instant.
    try:
        return os.open(folder.wake, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return None


def has_owner(folder: Owned) -> bool:
    if (pipe := _open_wake(folder)) is not None:
        os.close(pipe)
    return pipe is not None


def wake_owner(folder: Owned) -> None:
    if (pipe := _open_wake(folder)) is not None:
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(pipe, b"!")
        os.close(pipe)


def await_no_owner(folder: Owned) -> None:
    with open(folder.owner_lock) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
