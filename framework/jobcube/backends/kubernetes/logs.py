"""Saves the log of one replica, with nothing lost or repeated.

A pod's log is cheap to follow, but the kubelet rotates it without a word and drops it with the pod. So it
is trusted only from its first line, and only while it is too small to have been rotated. The rest comes
from the record that the wrapper keeps: through the running container, and at the end through a helper.
Places are counted in lines, because the runtime drops the CR of each CRLF.
"""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from jobcube.backends.kubernetes import diagnosis, layout
from jobcube.backends.kubernetes.api import PODS, ApiError, Object
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.logfile import Frames, LogFile, Rotated
from jobcube.backends.kubernetes.remote import CommandFailed, Sink, execute
from jobcube.backends.kubernetes.report import Report, from_base64, parse_report
from jobcube.errors import JobcubeError

TRUSTED_BYTES = 1_000_000  # A tenth of the size at which a kubelet rotates by default.
_LINE_OVERHEAD = 45  # What the runtime adds to each line.
_WORTH_A_TAIL = 8_000_000
_DRAIN_SECONDS = 20  # The kubelet of a lost node never answers.
_QUIET_SECONDS = 120  # A stalled stream looks like a quiet step, so it is opened again after this long.


class _Doubt(Exception):
    """The pod's log can no longer be trusted to continue what is saved."""


class PodLog:
    def __init__(
        self,
        client: Client,
        pod: Object,
        file: LogFile,
        record: str | None,
        lasting: bool,
        on_wait: Callable[[str | None], Awaitable[None]],
    ) -> None:
        """`record` names the wrapper's folder, if there is one. A `lasting` one is on the volume."""
        self.whole, self.has_record = False, bool(record)
        self.outputs: bytes | None = None  # Large ones come at the end of the log.
        self.report: Report | None = None  # So does this, up to a second before the kubelet passes it on.
        self._client, self._pod, self._file, self._on_wait = client, pod, file, on_wait
        self._record, self._lasting = record, bool(record) and lasting
        self._marker = f"[jobcube {pod['metadata']['name']}] ".encode() if record else b""
        self._may_exec = bool(record) and not file.has_gap
        self._from_start = not file.has_gap
        self._binary = self._streaming = self._closing = False

    async def follow(self) -> None:
        """Keep the file up to date until the log ends or the task is cancelled."""
        delay = 0.2
        while not self.whole and not self._closing:
            size, self._streaming = self._file.size, True
            try:
                if self._from_start:
                    await self._read_from_start(live=True)
                elif self._may_exec:
                    await self._tail_record()
                else:
                    await self._read_since_gap(live=True)
            except _Doubt:
                continue
            except _transient():
                pass
            delay = 0.2 if self._file.size > size else min(delay * 2, 5)
            self._streaming = False
            if not self.whole and not self._closing:
                await asyncio.sleep(delay)

    async def settle(self, following: asyncio.Task[None], seconds: float) -> None:
        """Let a stream that is open run to its end, which may be all there is of a deleted pod's log."""
        self._closing = True
        size = -1
        while size != self._file.size and self._streaming and not following.done():
            size = self._file.size
            await asyncio.wait([following], timeout=seconds)

    async def drain(self, report: Report | None) -> None:
        """Take what the log of the ended pod still has. If that leaves a hole, `whole` stays false."""
        if report and not report.size and report.verified(from_base64(report.inline_outputs)) is not None:
            self.whole = True
        retrying, patience = self._client.connection.retrying, _DRAIN_SECONDS
        with suppress(*_transient()):
            if self._from_start and not self.whole:
                with suppress(_Doubt):
                    await retrying(lambda: self._read_from_start(live=False), patience)
            if self.whole:
                if report and report.lines > self._file.lines and not self._file.has_gap:
                    self._file.mark_gap(report.lines - self._file.lines, "above")
            elif report and not self._file.has_gap:
                if not (self._lasting and (self._binary or report.size - self._file.size > _WORTH_A_TAIL)):
                    await retrying(lambda: self._read_end(report), patience)
            elif not self._lasting or self._file.has_gap:
                await retrying(lambda: self._read_since_gap(live=False), patience)

    async def _read_from_start(self, live: bool) -> None:
        append = self._file.continuing_from(0)
        head = self._file.head()

        def take(body: bytes) -> None:
            nonlocal head
            if not self._marker:  # With no first line of ours to look for, the saved beginning serves.
                if body[: len(head)] != head[: len(body)]:
                    raise Rotated
                head = head[len(body) :]
            self._binary = self._binary or (self._lasting and b"\0" in body)
            if self._may_exec and (self._binary or self._is_large()):
                raise _Doubt
            append(body)

        try:
            if self._may_exec and self._is_large():
                raise _Doubt
            await self._read({}, Frames(self._marker), take, live)
        except (Rotated, _Doubt) as error:
            self._from_start = False
            raise _Doubt from error

    def _is_large(self) -> bool:
        return self._file.size + _LINE_OVERHEAD * self._file.lines > TRUSTED_BYTES

    async def _tail_record(self) -> None:
        path, line = f"{layout.RUN_MOUNT}/attempts/{self._record}/log", self._file.lines
        try:
            command = ["tail", "-n", f"+{line + 1}", "-f", path]
            await execute(self._client, self._pod, command, self._file.continuing_from(line))
        except ApiError:  # Without the right to exec, the pod's log is all that there is while it runs.
            self._may_exec, self._from_start = False, True
        except CommandFailed:
            pass

    async def _read_end(self, report: Report) -> None:
        """The report says how long the log is, which places what the kubelet still has of its end."""
        missing = report.lines - self._file.lines
        wanted = missing + report.outputs_size // 45 + 6
        with tempfile.TemporaryFile(dir=self._file.path.parent) as spool:
            found = 0

            def take(body: bytes) -> None:
                nonlocal found
                found += body.count(b"\n")
                spool.write(body)

            frames = Frames(self._marker, midway=True)
            await self._read({"tailLines": str(wanted)}, frames, take, live=False)
            self.whole = False
            if not frames.ended:
                return
            # The first line may be the second half of one that was rotated away.
            if found <= missing and not frames.has_start:
                if self._lasting:
                    return
                spool.seek(0)
                while found and (piece := spool.readline(65536)) and not piece.endswith(b"\n"):
                    pass
                self._file.mark_gap(missing - found + 1)
                append: Sink = self._file.append
            else:
                spool.seek(0)
                append = self._file.continuing_from(report.lines - found)
            while chunk := spool.read(1 << 20):
                append(chunk)
                await asyncio.sleep(0)
            self.whole = True

    async def _read_since_gap(self, live: bool) -> None:
        """The last resort. The kubelet takes whole seconds, so a second is given up to repeat nothing."""
        after = self._file.written_at
        since = {"sinceTime": f"{datetime.fromtimestamp(after + 1, UTC):%FT%TZ}"} if after else {}
        marked = False

        def take(body: bytes) -> None:
            nonlocal marked
            if not marked:
                marked = True
                self._file.mark_gap()
            self._file.append(body)

        await self._read(since, Frames(self._marker, midway=True), take, live)
        if self.whole and not marked:
            self._file.mark_gap()

    async def _read(self, query: dict[str, str], frames: Frames, take: Sink, live: bool) -> None:
        path = self._client.path(PODS, f"{self._pod['metadata']['name']}/log")
        query |= {"container": diagnosis.own_container(self._pod)["name"], "follow": str(live).lower()}
        waiting = None
        async with await self._client.connection.open(
            "GET", path, query, silence=_QUIET_SECONDS * live
        ) as reply:
            async for chunk in reply.content.iter_any():
                if body := frames.feed(chunk):
                    take(body)
                if frames.ended:
                    self.whole, self.outputs = True, from_base64(frames.outputs)
                    self.report = parse_report(frames.report.decode(errors="replace"))
                    return
                if live and frames.waiting != waiting:
                    await self._on_wait(waiting := frames.waiting)
        if not live and (rest := frames.rest()) is not None:  # It was killed, or was never wrapped.
            if rest:
                take(rest)
            self.whole = True


def _transient() -> tuple[type[Exception], ...]:
    import aiohttp

    return aiohttp.ClientError, OSError, JobcubeError
