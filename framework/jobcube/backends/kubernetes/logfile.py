"""The saved log of a replica, and the step's own part of a pod's log."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# The kubelet reports its own troubles inside a log, with status 200 and no newline.
_KUBELET_ERRORS = (b"unable to retrieve container logs", b"failed to ")
_LONGEST_HELD = 4096
_TRAILER = ("outputs", "report", "ended")


class Rotated(Exception):
    """A pod's log no longer starts at its beginning."""


class LogFile:
    """Only ever appended to, since `jobcube logs -f` may be reading it. Opening one counts its lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._gap_flag = path.with_suffix(".gap")
        self.has_gap = self._gap_flag.exists()  # If so, its lines no longer match those of the record.
        self.size = self.lines = self._column = 0
        with suppress(FileNotFoundError), path.open("rb") as saved:
            while chunk := saved.read(1 << 20):
                self._count(chunk)

    @property
    def written_at(self) -> float | None:
        return self.path.stat().st_mtime if self.size else None

    def head(self) -> bytes:
        if not self.size:
            return b""
        with self.path.open("rb") as saved:
            return saved.read(1024)

    def append(self, data: bytes) -> None:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            while data:  # A full disk may take only a part, and the count must stay true.
                written = os.write(descriptor, data)
                self._count(data[:written])
                data = data[written:]
        finally:
            os.close(descriptor)

    def continuing_from(self, line: int) -> Callable[[bytes], None]:
        """A sink for a copy of the log that starts after so many lines. It skips what is saved already."""
        lines, column = self.lines - line, self._column

        def take(data: bytes) -> None:
            nonlocal lines, column
            if lines:
                skipped = min(lines, data.count(b"\n"))
                lines -= skipped
                data = b"" if lines else data.split(b"\n", skipped)[-1]
            if column and not lines:
                skipped = min(column, len(data))
                column, data = column - skipped, data[skipped:]
            if data:
                self.append(data)

        return take

    def mark_gap(self, lines: int | None = None, where: str = "here") -> None:
        self._gap_flag.touch(0o600)
        self.has_gap = True
        amount = f"{lines} lines are" if lines else "lines may be"
        note = f"[jobcube] gap in the log: {amount} missing {where}, which the cluster no longer had\n"
        self.append((b"\n" if self._column else b"") + note.encode())

    def _count(self, data: bytes) -> None:
        self.size += len(data)
        self.lines += data.count(b"\n")
        last = data.rfind(b"\n")
        self._column = self._column + len(data) if last < 0 else len(data) - last - 1


class Frames:
    """Takes pod.sh's own lines out of a pod's log. They start with `marker`; an unwrapped image has none."""

    def __init__(self, marker: bytes, midway: bool = False) -> None:
        self.waiting: str | None = None  # What pod.sh said last, while the command has not started.
        self.has_start = False
        self.ended = False
        self.outputs = self.report = b""
        self._marker, self._midway = marker, midway
        self._stage = "header" if marker else "body"
        self._held = b""
        self._empty = True

    def feed(self, chunk: bytes) -> bytes:
        self._held += chunk
        if self._stage == "header":
            self._read_header()
        body = self._read_body() if self._stage == "body" else b""
        if self._stage == "trailer":
            trailer, end, _ = self._held.partition(self._marker + b"ended\n")
            if end:
                outputs, _, self.report = trailer.partition(self._marker + b"report ")
                self.ended, self.outputs = True, outputs.partition(b"\n")[2]
        self._empty = self._empty and not body
        return body

    def rest(self) -> bytes | None:
        """The unfinished last line of a log that has no more. None if the kubelet failed to read it."""
        if self._held.startswith(_KUBELET_ERRORS) and self._empty:
            return None
        return self._held if self._stage == "body" else b""

    def _read_header(self) -> None:
        while self._stage == "header" and (b"\n" in self._held or len(self._held) > _LONGEST_HELD):
            line, newline, rest = self._held.partition(b"\n")
            said = line.removeprefix(self._marker).decode(errors="replace")
            if line.startswith(self._marker) and newline and not said.startswith(_TRAILER):
                self._held, self.has_start = rest, True
                self._stage, self.waiting = ("body", None) if said == "started" else ("header", said)
            elif self.has_start:  # A shell's complaint, before the command started.
                self._held = rest
            elif self._midway:
                self._stage = "body"
            else:
                raise Rotated

    def _read_body(self) -> bytes:
        end = self._held.find(self._marker) if self._marker else -1
        if end >= 0:
            self._stage = "trailer"
        else:  # The runtime passes on whole lines, or long pieces. Anything else is not yet sure.
            end = max(self._held.rfind(b"\n") + 1, len(self._held) - _LONGEST_HELD)
        body, self._held = self._held[:end], self._held[end:]
        return body
