"""The runner's copying of a step's first output.

The wrapper's relay to the log is a process of its own, which costs a third of a brief step. So the runner
may do the copying at first. It then shuts the wrapper's socket, as its death would, and the relay starts.
"""

import asyncio
import os
from contextlib import suppress

from jobcube.backends.local.children import Child

# With splice, each byte is in the pipe or in the log, whenever the runner is killed.
CAN_TEND = hasattr(os, "splice")
TENDING_SECONDS = 0.02
_PIPE_BYTES = 64 * 1024


class LogPipe:
    """The caller closes `writer`, and sets `wrapper`, which is told in the end whether all was copied."""

    def __init__(self, log: str) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT, 0o600)  # splice refuses O_APPEND.
        try:
            self._reader, self.writer = os.pipe()
        except OSError:
            os.close(self._log)
            raise
        self.wrapper: Child | None = None
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reader, self._copy)
        self._deadline: asyncio.TimerHandle | None = self._loop.call_later(TENDING_SECONDS, self.close)

    def close(self, all_copied: bool = False) -> None:
        """Leave whatever has not been copied to the wrapper. Harmless twice."""
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
            self._loop.remove_reader(self._reader)
            if self.wrapper:
                self.wrapper.hand_over_log(all_copied)
            os.close(self._reader)
            os.close(self._log)

    def _copy(self) -> None:
        all_copied = False
        with suppress(OSError):  # The relay will meet the same full disk, and record it.
            if os.splice(self._reader, self._log, _PIPE_BYTES):
                return
            all_copied = True
        self.close(all_copied)
