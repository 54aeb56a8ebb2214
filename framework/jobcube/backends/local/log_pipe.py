"""The pipe that a step prints into.

The wrapper's relay to the log is a process of its own, which costs a third of a brief step. So the runner
may do the copying at first. It stops by closing a second pipe, as its death would, and the relay then starts.
"""

import asyncio
import os
from contextlib import suppress

TENDING_SECONDS = 0.02
_PIPE_BYTES = 64 * 1024


class LogPipe:
    def __init__(self, log: str, tended: bool) -> None:
        # With splice, each byte is in the pipe or in the log, whenever the runner is killed.
        self.tended = tended and hasattr(os, "splice")
        self._path = log
        self._own: list[int] = []
        self._wrappers: list[int] = []
        self._deadline: asyncio.TimerHandle | None = None

    def open(self) -> list[tuple[int | str, ...]]:
        """Returns the actions with which posix_spawn gives the wrapper its descriptors 1 to 5."""
        self._log = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)  # splice refuses O_APPEND.
        self._own.append(self._log)
        self._reader, writer = self._pipe(ours=0)
        question, self._answer = self._pipe(ours=1)
        # The pipe goes by way of 1 and 2, since any of these may itself be number 4 or 5.
        moves = ((self._reader, 1), (writer, 2), (question, 3), (1, 4), (2, 5))
        return [
            *[(os.POSIX_SPAWN_DUP2, *move) for move in moves],
            (os.POSIX_SPAWN_OPEN, 1, self._path, os.O_WRONLY | os.O_APPEND, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]

    def tend(self) -> None:
        """Call this once the wrapper has its descriptors."""
        if not self.tended:
            self.close()
            return
        _close_all(self._wrappers)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reader, self._copy)
        self._deadline = self._loop.call_later(TENDING_SECONDS, self.close)

    def close(self) -> None:
        """Leave whatever has not been copied to the wrapper. Harmless twice."""
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
            self._loop.remove_reader(self._reader)
        _close_all(self._wrappers)
        _close_all(self._own)

    def _copy(self) -> None:
        with suppress(OSError):  # The relay will meet the same full disk, and record it.
            if os.splice(self._reader, self._log, _PIPE_BYTES):
                return
            os.write(self._answer, b"\n")
        self.close()

    def _pipe(self, ours: int) -> tuple[int, int]:
        ends = os.pipe()
        self._own.append(ends[ours])
        self._wrappers.append(ends[1 - ours])
        return ends


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
