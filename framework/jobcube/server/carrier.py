"""Carries the server's runs from their submission to their end, across faults and restarts.

Parsing, freezing and checking happen in the caller's thread, so that no submission holds up a run.
"""

import asyncio
import logging
import shutil
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from msgspec import json
from msgspec.structs import replace

from jobcube.config import Config
from jobcube.engine import submission, takeover, upkeep
from jobcube.engine.hosting import Starter
from jobcube.engine.requests import Changes, Options
from jobcube.engine.runner import Runner
from jobcube.errors import InvalidInput, JobcubeError, NotFound, Problem
from jobcube.folders import ServerFolder
from jobcube.pipelines.model import Pipeline
from jobcube.server import carried, usage, webhooks
from jobcube.server.background import Background, to_thread_uncancelled
from jobcube.server.terms import Terms, check_backend
from jobcube.server.tokens import Caller
from jobcube.server.uploads import Upload
from jobcube.store import reports
from jobcube.store.database import transaction
from jobcube.store.ownership import Ownership, wake_owner
from jobcube.store.records import RunRecord
from jobcube.store.store import Store

MAX_BACKOFF = 60.0
log = logging.getLogger(__name__)


class Carrier:
    """`address` is where steps on this machine reach the server."""

    def __init__(self, config: Config, home: Path, address: str) -> None:
        self.config, self.settings, self.home = config, config.serve, home
        self.folder = ServerFolder(home)
        self._connections = threading.local()
        self.terms = Terms(config, self.store, address)
        self.background = Background()
        # Each run's task, for as long as the background holds it.
        self.tasks: WeakValueDictionary[str, Future[None]] = WeakValueDictionary()
        self._faults: dict[str, str] = {}  # Why a run's runner stopped, until another has taken over.
        self._locks: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    def store(self) -> Store:
        """The calling thread's connection."""
        if not hasattr(self._connections, "store"):
            self._connections.store = Store(self.home)
        store: Store = self._connections.store
        return store

    def start(self) -> None:
        store = self.store()
        self._deliver(webhooks.pending(store))
        for listing in carried.listings(store):
            if self.find(listing.run):
                self._take_on(listing.run)
            else:  # The server died while submitting it.
                shutil.rmtree(store.folder(listing.run).root, ignore_errors=True)
                self._settle(listing.run)
        self.background.start()

    def stop(self) -> None:
        """Steps carry on, for the next server to adopt."""
        self.background.stop()

    def find(self, run: str) -> RunRecord | None:
        with suppress(NotFound):
            return self.store().find_run(run)
        return None

    def carries(self, run: str) -> bool:
        return carried.has(self.store(), run)

    def reason(self, run: reports.RunSummary) -> str | None:
        """The run's own, unless it is only waiting for this server to give it a runner."""
        if run.state.finished or run.has_runner or not self.carries(run.id):
            return run.reason
        fault = self._faults.get(run.id)
        return f"{fault}; the server keeps trying" if fault else "the server is adopting it"

    def submit(
        self,
        caller: Caller,
        pipeline: Pipeline,
        params: Mapping[str, Any],
        options: Options,
        backend: str | None = None,
        schedule: str | None = None,
    ) -> tuple[str, list[Problem]]:
        config = self.terms.config_for(caller, backend)
        run = options.run_id or submission.new_run_id()
        options = replace(options, user=caller.user, run_id=run)
        hooks = self.terms.hooks(config, run, caller.user)
        webhook = pipeline.schedule.webhook if schedule and pipeline.schedule else None
        with self._locked(run), carried.adding(self.store(), run, schedule, webhook):
            return run, self._begin(
                lambda store: submission.submit(store, pipeline, params, config, options, hooks)
            )

    def resume(
        self, caller: Caller, run: RunRecord, changes: Changes, upload: Upload | None
    ) -> list[Problem]:
        check_backend(caller, run.backend)

        def refreshed(config: Config) -> Pipeline:
            # Never from where it was first loaded: that is a path on this machine.
            if not upload:
                raise InvalidInput("a refresh needs the pipeline and its files to be sent again")
            return upload.load(config)

        hooks = self.terms.hooks_of(run)
        with self._locked(run.id):
            self._settle(run.id)
            with carried.adding(self.store(), run.id):
                return self._begin(
                    lambda store: takeover.resume(store, run.id, self.config, changes, hooks, refreshed)
                )

    def cancel(self, run: str, level: int) -> None:
        store = self.store()
        with self._locked(run):
            if store.find_run(run).state.finished:
                return
            store.request_cancel(run, level)
            wake_owner(store.folder(run))
            if not self.carries(run):  # It was started without the server, and its runner may be gone.
                with carried.adding(store, run):
                    self._take_on(run)

    def delete(self, run: str) -> None:
        with self._locked(run):
            self._settle(run)
            asyncio.run(upkeep.delete_run(self.store(), run, self.config))

    def delete_cache(self, older_than: float) -> int:
        return asyncio.run(upkeep.delete_cache(self.store(), self.config, older_than))

    @contextmanager
    def _locked(self, run: str) -> Iterator[None]:
        with self._locks_lock:
            lock = self._locks.setdefault(run, threading.RLock())
        with lock:
            yield

    def _begin(self, start: Starter) -> list[Problem]:
        async def checked() -> list[Problem]:
            runner, warnings = await start(self.store())
            try:
                await runner.plan.close()  # Its connections belong to this thread's loop.
            finally:
                self._take_on(runner.id, runner.ownership)
            return warnings

        return asyncio.run(checked())

    def _take_on(self, run: str, ownership: Ownership | None = None) -> None:
        self.tasks[run] = self.background.spawn(self._carry(run, ownership))

    async def _carry(self, run: str, ownership: Ownership | None) -> None:
        delay = 0.5
        while True:
            try:
                with Store(self.home) as store:
                    adopt = partial(self._adopt, store, run, ownership)
                    ownership = None  # However this try ends, it releases the run.
                    if runner := await to_thread_uncancelled(adopt):
                        self._faults.pop(run, None)
                        await runner.run()
                await asyncio.to_thread(self._settle, run)
                self._faults.pop(run, None)
                return
            except Exception as error:
                known = isinstance(error, JobcubeError)
                self._faults[run] = fault = str(error).partition("\n")[0] if known else "its runner failed"
                log.warning("run %s: %s; trying again in %g s", run, fault, delay, exc_info=not known)
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_BACKOFF)

    def _adopt(self, store: Store, run_id: str, ownership: Ownership | None) -> Runner | None:
        if not self.find(run_id):
            return None
        with ExitStack() as releasing:
            ownership = releasing.enter_context(ownership or Ownership.take(store.folder(run_id)))
            run = store.find_run(run_id)
            if run.state.finished:
                return None
            hooks = self.terms.hooks_of(run)
            releasing.pop_all()
        return takeover.adopt(store, run_id, self.config, hooks, ownership)

    def _settle(self, run_id: str) -> None:
        """Account for a finished run and report it, once."""
        store = self.store()
        with self._locked(run_id), transaction(store.database):
            run = self.find(run_id)
            if run and not run.state.finished:
                return
            listing = carried.remove(store, run_id)
            if not (run and listing):
                return
            usage.add(store, usage.tally(run, store.attempts(run_id)[listing.counted :]))
            body = json.encode(reports.summarise(store, run))
            urls = filter(None, {listing.webhook, self.settings.webhook})
            deliveries = [webhooks.enqueue(store, url, body) for url in urls]
        self._deliver(deliveries)
        wake_owner(self.folder)  # A schedule may have been waiting for it.

    def _deliver(self, deliveries: list[int]) -> None:
        for number in deliveries:
            self.background.spawn(webhooks.deliver(self.store, number, self.settings))
