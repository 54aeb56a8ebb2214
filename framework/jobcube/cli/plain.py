"""A run's progress as plain lines, for pipes and files."""

import os
from typing import BinaryIO

from jobcube.store.feed import LogText
from jobcube.store.records import Event, State


def write_labelled(stream: BinaryIO, log: LogText) -> None:
    """Each line after the name of its source, with no more copies of the text than that takes."""
    prefix = f"{log.source} | ".encode()
    lines = log.text if log.text.endswith(b"\n") else log.text + b"\n"
    stream.write(prefix)
    stream.write(memoryview(lines.replace(b"\n", b"\n" + prefix))[: -len(prefix)])


class PlainView:
    backlog: int | None = None

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def show(self, item: Event | LogText | None) -> None:
        try:
            if item is None:
                self._stream.flush()
            elif isinstance(item, LogText):
                write_labelled(self._stream, item)
            elif line := _describe(item):
                self._stream.write(f"{line}\n".encode())
        except OSError:
            self._discard_the_rest()

    def say(self, line: str) -> None:
        try:
            self._stream.write(f"{line}\n".encode())
            self._stream.flush()
        except OSError:
            self._discard_the_rest()

    def close(self) -> None:
        self.show(None)

    def _discard_the_rest(self) -> None:
        """The reader has gone, as after `| head`. That is no reason to abandon the run."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def _describe(event: Event) -> str | None:
    if event.step is None:
        return f"run: {event.reason}" if event.state == State.RUNNING and event.reason else None
    if event.state == State.WAITING or event.reason == "starting":
        return None
    return f"{event.step}: {event.state}" + (f" ({event.reason})" if event.reason else "")
