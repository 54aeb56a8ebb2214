"""Everything that can be done with the runs of one state folder. The command line and `api` call this.

The engine is imported only by the methods that need it, so that looking at runs stays quick.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from jobcube.engine.requests import Changes, Options
from jobcube.errors import Conflict, Problem
from jobcube.store import reports
from jobcube.store.feed import Feed, LogText, log_ending
from jobcube.store.ownership import await_no_owner, has_owner, wake_owner
from jobcube.store.records import CANCEL_FINALLY, CANCEL_STEPS, Event
from jobcube.store.reports import RunReport, RunSummary
from jobcube.store.store import Store

if TYPE_CHECKING:
    from jobcube.config import Config
    from jobcube.engine.hosting import Host, Starter
    from jobcube.engine.runner import Runner
    from jobcube.pipelines.model import Pipeline

VIEWER_INTERVAL = 0.1
Problems = list[Problem]  # Within `Runs`, `list` is a method.


class Started(Struct, frozen=True):
    id: str
    warnings: Problems
    after: int = 0  # The last event from before this start.


class Runs:
    """`name` is an id, a unique prefix or `last`; `run` is an id."""

    user: str | None = None  # Whose runs `clean` deletes. Here, all belong to whoever can read the folder.

    def __init__(self, home: Path, load_config: Callable[[], Config]) -> None:
        self.home = home
        self._load_config = load_config
        self._hosts: dict[str, Host] = {}

    @cached_property
    def config(self) -> Config:
        return self._load_config()

    @cached_property
    def _store(self) -> Store:
        return Store(self.home)

    def find(self, name: str) -> str:
        return self._store.find_run(name).id

    def list(self, **filters: Any) -> list[RunSummary]:
        """The filters are those of `Store.runs`."""
        return [reports.summarise(self._store, run) for run in self._store.runs(**filters)]

    def report(self, name: str) -> RunReport:
        return reports.report(self._store, self._store.find_run(name))

    def log_ending(self, run: str, step: str) -> bytes:
        attempts = self._store.attempts(run, step)
        return log_ending(self._store, attempts[-1]) if attempts else b""

    def submit(
        self,
        source: Pipeline | str | Path | Mapping[str, Any],
        params: Mapping[str, Any],
        options: Options,
        *,
        base: Path | None = None,
        detach: bool = False,
    ) -> Started:
        from jobcube import pipelines
        from jobcube.engine.submission import submit
        from jobcube.pipelines.model import Pipeline

        config = self.config
        pipeline = (
            source
            if isinstance(source, Pipeline)
            else pipelines.load(source, config, base=base, params=params)
        )
        return Started(*self._host(lambda store: submit(store, pipeline, params, config, options), detach))

    def resume(self, name: str, changes: Changes, *, detach: bool = False) -> Started:
        from jobcube.engine.takeover import resume

        run, config = self.find(name), self.config
        after = self._store.last_event(run)
        return Started(*self._host(lambda store: resume(store, run, config, changes), detach), after)

    def _host(self, start: Starter, detach: bool) -> tuple[str, Problems]:
        from jobcube.engine.hosting import Host

        host = Host(self.home, start, detach=detach)
        run, warnings = host.start()
        if not detach:
            self._hosts[run] = host
        return run, warnings

    def watch(
        self,
        run: str,
        *,
        step: str | None = None,
        after: int = 0,
        follow: bool = True,
        backlog: int | None = None,
    ) -> Iterator[Event | LogText | None]:
        """Events and logs until the run has no runner. None marks a pause."""
        feed = Feed(self._store, run, step=step, after=after, backlog=backlog)
        host, folder = self._hosts.get(run), self._store.folder(run)
        while follow and (not host.done.is_set() if host else has_owner(folder)):
            yield from feed.poll()
            yield None
            if host:
                host.done.wait(VIEWER_INTERVAL)
            else:
                time.sleep(VIEWER_INTERVAL)
        yield from feed.poll(last=True)

    def wait(self, run: str) -> RunReport:
        """Wait for the run's runner, in this process or another, to end."""
        if host := self._hosts.get(run):
            host.join()
        else:
            await_no_owner(self._store.folder(run))
        return self.report(run)

    def request_cancel(self, run: str, *, force: bool = False) -> None:
        """`force` stops the `finally` steps as well."""
        self._store.request_cancel(run, CANCEL_FINALLY if force else CANCEL_STEPS)
        wake_owner(self._store.folder(run))

    def cancel(self, name: str, *, force: bool = False) -> RunReport:
        """Returns when the run has ended. With no runner, this process does the work."""
        run = self.find(name)
        folder, level = self._store.folder(run), CANCEL_FINALLY if force else CANCEL_STEPS
        while not self._store.find_run(run).state.finished:
            # Not just once: a resume that is starting withdraws the request.
            if self._store.cancel_requested(run) < level:
                self._store.request_cancel(run, level)
            wake_owner(folder)
            if not has_owner(folder):
                self._adopt(run)
            if host := self._hosts.pop(run, None):
                host.join()
            else:
                time.sleep(VIEWER_INTERVAL / 2)
        while has_owner(folder) and self._store.find_run(run).state.finished:
            time.sleep(0.01)  # It is closing its connections.
        return self.report(run)

    def _adopt(self, run: str) -> None:
        from jobcube.engine.takeover import adopt

        config = self.config

        async def start(store: Store) -> tuple[Runner, Problems]:
            return adopt(store, run, config), []

        try:
            self._host(start, detach=False)
        except Conflict:
            return  # Someone else just did, and will see the request.

    def download(self, name: str, path: str, target: Path) -> Path:
        import asyncio

        from jobcube.engine.upkeep import download

        return asyncio.run(download(self._store, self._store.find_run(name), self.config, path, target))

    def delete(self, run: str) -> None:
        import asyncio

        from jobcube.engine.upkeep import delete_run

        asyncio.run(delete_run(self._store, run, self.config))

    def delete_unstored(self) -> None:
        from jobcube.engine.upkeep import delete_unstored_runs

        delete_unstored_runs(self._store)

    def delete_cache(self, older_than: float) -> int:
        import asyncio

        from jobcube.engine.upkeep import delete_cache

        return asyncio.run(delete_cache(self._store, self.config, older_than))
