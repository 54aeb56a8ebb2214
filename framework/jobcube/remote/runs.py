"""`Runs`, on a server."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from jobcube.engine.requests import Changes, Options
from jobcube.errors import InvalidInput, JobcubeError, NotFound
from jobcube.remote import events, segment
from jobcube.remote.connection import Connection, Unreachable, problems_in
from jobcube.runs import Started
from jobcube.store.feed import ENDING_BYTES, LogText
from jobcube.store.records import Event
from jobcube.store.reports import RunReport, RunSummary

if TYPE_CHECKING:
    from jobcube.config import Config
    from jobcube.remote.packing import Origin, Source

RECONNECT_SECONDS = 120  # Long enough for the server's pod to be replaced.
_PAGE = 1000
Summaries = list[RunSummary]  # Within `RemoteRuns`, `list` is a method.


class _Page(msgspec.Struct):
    runs: Summaries
    next: str | None


class RemoteRuns:
    def __init__(
        self, server: Connection, home: Path, load_config: Callable[[], Config], backend: str | None
    ) -> None:
        self._server, self._home, self._load_config, self._backend = server, home, load_config, backend

    @cached_property
    def user(self) -> str | None:
        return str(self._server.call("GET", "/session", dict)["user"])

    def find(self, name: str) -> str:
        return self.report(name).id

    def list(self, limit: int = -1, **filters: Any) -> Summaries:
        found: Summaries = []
        while len(found) != limit:
            size = _PAGE if limit < 0 else min(_PAGE, limit - len(found))
            page = self._server.call("GET", "/runs", _Page, params=filters | {"limit": size})
            found += page.runs
            filters["before"] = page.next
            if not page.next:
                break
        return found

    def report(self, name: str) -> RunReport:
        return self._server.call("GET", f"/runs/{segment(name)}", RunReport)

    def log_ending(self, run: str, step: str) -> bytes:
        query = {"step": step, "offset": -ENDING_BYTES}
        try:
            with self._server.stream("GET", f"/runs/{run}/log", query) as response:
                return response.read()
        except NotFound:
            return b""

    def submit(
        self,
        source: Source,
        params: Mapping[str, Any],
        options: Options,
        *,
        base: Path | None = None,
        detach: bool = False,
    ) -> Started:
        from jobcube.remote.packing import origin_of

        origin = origin_of(source, base)
        fields = {"parallelism": options.parallelism, "cache": options.use_cache, "gpus": options.use_gpus}
        try:
            started = _started(self.post("/runs", origin, params, backend=self._backend, **fields))
        except InvalidInput as error:
            raise type(error)(*map(origin.locate, error.problems)) from None
        self._origin_file(started.id).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._origin_file(started.id).write_bytes(msgspec.json.encode(origin))
        return Started(started.id, list(map(origin.locate, started.warnings)))

    def resume(self, name: str, changes: Changes, *, detach: bool = False) -> Started:
        run = self.find(name)
        origin = self._current_origin(run) if changes.refresh else None
        fields = {"rerun": changes.rerun, "keep": changes.keep, "parallelism": changes.parallelism}
        return _started(
            self.post(f"/runs/{run}/resume", origin, changes.params, cache=changes.use_cache, **fields)
        )

    def post(
        self, path: str, origin: Origin | None, params: Mapping[str, Any], **fields: Any
    ) -> dict[str, Any]:
        """Send a form, with a pipeline and all that it needs."""
        try:
            fields["params"] = json.dumps(dict(params), default=os.fspath, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"params must be plain data that JSON can hold: {error}") from error
        data = {key: value for key, value in fields.items() if value is not None}
        with self._parts(origin) as parts:
            return self._server.call("POST", path, dict, data=data, files=parts)

    @contextmanager
    def _parts(self, origin: Origin | None) -> Iterator[dict[str, Any] | None]:
        if not origin:
            yield None
            return
        from jobcube.remote.packing import packed

        with packed(origin, self._load_config(), self._home) as archive:
            yield {"pipeline": (origin.name, origin.text), "archive": ("files.tar", archive)}

    def _origin_file(self, run: str) -> Path:
        """Kept here, since a server must never choose which of this machine's files are sent to it."""
        return self._home / "submitted" / segment(run)

    def _current_origin(self, run: str) -> Origin:
        from jobcube.remote.packing import Origin, origin_of

        if not self._origin_file(run).exists():
            raise InvalidInput(f"--refresh works only on the machine that submitted run {run}")
        origin = msgspec.json.decode(self._origin_file(run).read_bytes(), type=Origin)
        return origin_of(origin.file, Path(origin.base)) if origin.file else origin

    def watch(
        self,
        run: str,
        *,
        step: str | None = None,
        after: int = 0,
        follow: bool = True,
        backlog: int | None = None,
        logs: bool = True,
    ) -> Iterator[Event | LogText | None]:
        """If the connection is lost, it is made again, and what has been seen is not repeated."""
        seen, lost_at = events.Seen(after), None
        while True:
            # Logs with gaps cannot be counted in bytes, so those go on from the last event.
            query = {"step": step, "follow": follow, "logs": logs, "backlog": backlog}
            query["after"] = seen.last_event if backlog else after
            try:
                with self._server.stream("GET", f"/runs/{run}/events", query, timeout=30) as response:
                    for item in seen.skip(events.decode(response.iter_bytes()), logs_start_over=not backlog):
                        lost_at = None
                        yield item
                return
            except Unreachable as error:
                lost_at = lost_at or time.monotonic()
                if time.monotonic() - lost_at > RECONNECT_SECONDS:
                    raise Unreachable(f"{error}\nThe run carries on: jobcube logs {run} -f") from error
            yield None
            time.sleep(0.5)

    def wait(self, run: str) -> RunReport:
        detail = self._server.call("GET", f"/runs/{run}", dict)
        if detail["finished_at"] and not detail["has_runner"]:
            return msgspec.convert(detail, RunReport)
        for _ in self.watch(run, after=detail["last_event"], logs=False):
            pass
        return self.report(run)

    def request_cancel(self, run: str, *, force: bool = False) -> None:
        self._server.call("POST", f"/runs/{run}/cancel", dict, params={"force": force})

    def cancel(self, name: str, *, force: bool = False) -> RunReport:
        self.request_cancel(run := self.find(name), force=force)
        return self.wait(run)

    def download(self, name: str, path: str, target: Path) -> Path:
        from jobcube.remote.archives import unpack

        with self._server.stream("GET", f"/runs/{segment(name)}/archive", {"path": path}) as response:
            target.mkdir(parents=True, exist_ok=True)
            try:
                unpack(response.iter_bytes(), str(target))
            except InvalidInput as error:
                raise JobcubeError(f"cannot download {path}: {error}") from error
            return target / unquote(response.headers["X-Path"])

    def delete(self, run: str) -> None:
        self._server.call("DELETE", f"/runs/{run}", dict)
        self._origin_file(run).unlink(missing_ok=True)

    def delete_cache(self, older_than: float) -> int:
        reply = self._server.call("DELETE", "/admin/cache", dict, params={"before": older_than})
        return int(reply["deleted"])


def _started(reply: dict[str, Any]) -> Started:
    return Started(reply["id"], problems_in(reply["warnings"]), reply["after"])
