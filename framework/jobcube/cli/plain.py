"""A run's progress as plain lines, for pipes and files."""

import os
from typing import BinaryIO

from jobcube.store.feed import LogText
from jobcube.store.records import Event, State


def labelled(label: str, text: bytes) -> bytes:
    prefix = f"{label} | ".encode()
    return prefix + text.removesuffix(b"\n").replace(b"\n", b"\n" + prefix) + b"\n"


class PlainView:
    backlog: int | None = None

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def show(self, item: Event | LogText | None) -> None:
        if item is None:
            self._write(b"", flush=True)
        elif isinstance(item, LogText):
            self._write(labelled(item.source, item.text))
        elif item.step is None and item.state == State.RUNNING and item.reason:
            self._write(f"run: {item.reason}\n".encode())
        elif item.step and item.state != State.WAITING and item.reason != "starting":
            reason = f" ({item.reason})" if item.reason else ""
            self._write(f"{item.step}: {item.state}{reason}\n".encode())

    def say(self, line: str) -> None:
        self._write(f"{line}\n".encode(), flush=True)

    def close(self) -> None:
        self.show(None)

    def _write(self, text: bytes, *, flush: bool = False) -> None:
        try:
            self._stream.write(text)
            if flush:
                self._stream.flush()
        except OSError:
            # The reader has gone, as after `| head`. That is no reason to abandon the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
