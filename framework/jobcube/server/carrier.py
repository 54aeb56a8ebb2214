"""Carries the server's runs: one loop, in a thread of its own, for the runners of all.

Parsing, freezing and checking happen in the caller's thread, so that no submission holds up a run. The table
`carried` lists each run from before it is stored until its end has been accounted for and reported.
"""

import asyncio
import logging
import shutil
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from msgspec import json
from msgspec.structs import replace

from jobcube import backends, pipelines, storage
from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.engine import settings, submission, takeover, upkeep
from jobcube.engine.plan import Hooks, Plan
from jobcube.engine.requests import Changes, Options
from jobcube.engine.runner import Runner
from jobcube.errors import Forbidden, InvalidInput, JobcubeError, NotFound, Problem
from jobcube.folders import ServerFolder
from jobcube.pipelines.model import Pipeline
from jobcube.server import callbacks, usage, vetting, webhooks
from jobcube.server.admission import Admission
from jobcube.server.tokens import Caller, Tokens
from jobcube.server.uploads import Upload
from jobcube.store import reports
from jobcube.store.database import transaction
from jobcube.store.ownership import Ownership, wake_owner
from jobcube.store.records import RunRecord
from jobcube.store.store import Store
from jobcube.workload import Attempt, Task

MAX_BACKOFF = 60.0
THREADS = 128  # With asyncio's few, some large copies would make all other runs wait.
log = logging.getLogger(__name__)
Result = TypeVar("Result")


def check_backend(caller: Caller, backend: str) -> None:
    if backend == "local" and not caller.admin:
        raise Forbidden(
            "only administrators may run steps on the server's own machine; "
            "ask one to set `backend: kubernetes` in the server's settings"
        )


class Carrier:
    """`address` is where steps on this machine reach the server."""

    def __init__(self, config: Config, home: Path, address: str) -> None:
        self.config, self.settings, self.home = config, config.serve, home
        self.folder = ServerFolder(home)
        self.signer = callbacks.Signer(self.folder.key)
        self.faults: dict[str, str] = {}  # Why a run's runner stopped, until another has taken over.
        self._address = address
        self._connections = threading.local()
        self._locks: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._locks_lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(THREADS))
        self._stopping = asyncio.Event()
        self._tasks: set[Future[Any]] = set()
        self._thread = threading.Thread(target=self._serve, name="jobcube-runners")

    def store(self) -> Store:
        """The calling thread's connection."""
        if not hasattr(self._connections, "store"):
            self._connections.store = Store(self.home)
        store: Store = self._connections.store
        return store

    def start(self) -> None:
        for number in webhooks.pending(self.store()):
            self._deliver(number)
        for (run,) in self.store().database.execute("SELECT run FROM carried").fetchall():
            if self.find(run):
                self.spawn(self._carry(run))
            else:  # The server died while submitting it.
                shutil.rmtree(self.store().folder(run).root, ignore_errors=True)
                self._forget(run)
        self._thread.start()

    def stop(self) -> None:
        """Steps carry on, for the next server to adopt."""
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def spawn(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Run it on the runners' loop. Call this from any thread."""
        task = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def find(self, run: str) -> RunRecord | None:
        with suppress(NotFound):
            return self.store().find_run(run)
        return None

    def carries(self, run: str) -> bool:
        return bool(self.store().database.execute("SELECT 1 FROM carried WHERE run = ?", (run,)).fetchone())

    def submit(
        self,
        caller: Caller,
        pipeline: Pipeline,
        params: Mapping[str, Any],
        options: Options,
        backend: str | None = None,
        schedule: str | None = None,
    ) -> tuple[str, list[Problem]]:
        config = replace(self.config, backend=backend or self.config.backend)
        check_backend(caller, config.backend)
        run = options.run_id or submission.new_run_id()
        options = replace(options, user=caller.user, run_id=run)
        hooks = self.hooks(config, run, caller.user)
        webhook = pipeline.schedule.webhook if schedule and pipeline.schedule else None
        with self._locked(run), self._listed(run, schedule, webhook):
            return run, self._begin(
                lambda store: submission.submit(store, pipeline, params, config, options, hooks)
            )

    def rehearse(
        self, caller: Caller, pipeline: Pipeline, params: Mapping[str, Any], backend: str | None
    ) -> None:
        """Raise what would refuse a submission now, so that a schedule is not first refused at night."""
        config, run = (
            backends.pin(replace(self.config, backend=backend or self.config.backend)),
            submission.new_run_id(),
        )
        plan = Plan(
            pipeline,
            pipelines.bind_params(pipeline, params),
            config,
            run=run,
            user=caller.user,
            home=self.home,
            submitted_at=time.time(),
            hooks=self.hooks(config, run, caller.user),
        )

        async def check() -> None:
            try:
                await submission.check(plan)
            finally:
                await plan.close()

        asyncio.run(check())

    def resume(
        self, caller: Caller, run: RunRecord, changes: Changes, upload: Upload | None
    ) -> list[Problem]:
        check_backend(caller, run.backend)

        def refreshed(config: Config) -> Pipeline:
            # Never from where it was first loaded: that is a path on this machine.
            if not upload:
                raise InvalidInput("a refresh needs the pipeline and its files to be sent again")
            return upload.load(config)

        hooks = self._hooks_of(run)
        with self._locked(run.id):
            self._settle(run.id)
            with self._listed(run.id):
                return self._begin(
                    lambda store: takeover.resume(store, run.id, self.config, changes, hooks, refreshed)
                )

    def cancel(self, run: RunRecord, level: int) -> None:
        with self._locked(run.id):
            if self.store().find_run(run.id).state.finished:
                return
            self.store().request_cancel(run.id, level)
            wake_owner(self.store().folder(run.id))
            if not self.carries(run.id):  # It was started without the server, and its runner may be gone.
                with self._listed(run.id):
                    self.spawn(self._carry(run.id))

    def delete(self, run: str) -> None:
        with self._locked(run):
            self._settle(run)
            asyncio.run(upkeep.delete_run(self.store(), run, self.config))

    def hooks(self, config: Config, run: str, user: str) -> Hooks:
        base = self._address if config.backend == "local" else self.settings.url

        def callback_env(attempt: Attempt, task: Task) -> dict[str, str]:
            if (
                not (base and storage.uses(task, "callback"))
                or "CALLBACK_BASE_URL" in task.env | task.secrets
            ):
                return {}
            return {
                "CALLBACK_BASE_URL": base.rstrip("/") + callbacks.PATH,
                "CALLBACK_TOKEN": self.signer.token(callbacks.Sender(run, attempt.step, attempt.number)),
                "SUBMISSION_ID": run,
            }

        info = RunInfo(id=run, pipeline="", user=user, home=self.home)
        standing = Tokens(self.store()).standing(user)
        return Hooks(
            vet=lambda task: vetting.vet(task, config, self.settings, user),
            policy=Admission(self.settings.policy, config, info),
            attempt_env=callback_env,
            masked=("CALLBACK_TOKEN",),
            admin=bool(standing and standing.admin),
        )

    def _hooks_of(self, run: RunRecord) -> Hooks:
        return self.hooks(settings.from_stored(run.spec.settings, self.config), run.id, run.user)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as loop:
            loop.run(self._stopping.wait())

    @contextmanager
    def _locked(self, run: str) -> Iterator[None]:
        with self._locks_lock:
            lock = self._locks.setdefault(run, threading.RLock())
        with lock:
            yield

    @contextmanager
    def _listed(self, run: str, schedule: str | None = None, webhook: str | None = None) -> Iterator[None]:
        database = self.store().database
        with transaction(database):
            added = database.execute(
                "INSERT OR IGNORE INTO carried SELECT ?1, ?2, ?3, count(*) FROM attempts WHERE run = ?1",
                (run, schedule, webhook),
            ).rowcount
        try:
            yield
        except BaseException:
            if added:
                self._forget(run)
            raise

    def _forget(self, run: str) -> None:
        with transaction(self.store().database):
            self.store().database.execute("DELETE FROM carried WHERE run = ?", (run,))

    def _begin(self, start: Callable[[Store], Awaitable[tuple[Runner, list[Problem]]]]) -> list[Problem]:
        async def checked() -> list[Problem]:
            runner, warnings = await start(self.store())
            try:
                await runner.plan.close()  # Its connections belong to this thread's loop.
            finally:
                self.spawn(self._carry(runner.id, runner.ownership))
            return warnings

        return asyncio.run(checked())

    async def _carry(self, run: str, ownership: Ownership | None = None) -> None:
        delay = 0.5
        while True:
            try:
                with Store(self.home) as store:
                    handed, ownership = ownership, None
                    if runner := await _uncancelled(lambda: self._adopt(store, run, handed)):  # noqa: B023
                        self.faults.pop(run, None)
                        await runner.run()
                await asyncio.to_thread(self._settle, run)
                self.faults.pop(run, None)
                return
            except Exception as error:
                known = isinstance(error, JobcubeError)
                self.faults[run] = fault = str(error).partition("\n")[0] if known else "its runner failed"
                log.warning("run %s: %s; trying again in %g s", run, fault, delay, exc_info=not known)
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_BACKOFF)

    def _adopt(self, store: Store, run_id: str, ownership: Ownership | None) -> Runner | None:
        if not self.find(run_id):
            return None
        ownership = ownership or Ownership.take(store.folder(run_id))
        try:
            run = store.find_run(run_id)
            hooks = None if run.state.finished else self._hooks_of(run)
        except BaseException:
            ownership.close()
            raise
        if not hooks:
            ownership.close()
            return None
        return takeover.adopt(store, run_id, self.config, hooks, ownership)

    def _settle(self, run_id: str) -> None:
        """Account for a finished run and report it, once."""
        store = self.store()
        with self._locked(run_id), transaction(store.database):
            run = self.find(run_id)
            if run and not run.state.finished:
                return
            statement = "DELETE FROM carried WHERE run = ? RETURNING webhook, counted"
            rows = store.database.execute(statement, (run_id,)).fetchall()
            if not (run and rows):
                return
            [(webhook, counted)] = rows
            usage.add(store, usage.tally(run, store.attempts(run_id)[counted:]))
            body = json.encode(reports.summarise(store, run))
            due = [webhooks.enqueue(store, url, body) for url in {webhook, self.settings.webhook} if url]
        for number in due:
            self._deliver(number)
        wake_owner(self.folder)  # A schedule may have been waiting for it.

    def _deliver(self, number: int) -> None:
        self.spawn(webhooks.deliver(self.store, number, self._may_contact))

    def _may_contact(self, url: str) -> bool:
        with suppress(InvalidInput):
            if url != self.settings.webhook:
                vetting.check_host(url, self.settings, "a webhook")
            return True
        return False


async def _uncancelled(work: Callable[[], Result]) -> Result:
    """In a thread. A cancel waits for it, since it uses a connection that the caller is about to close."""
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(done)
    except asyncio.CancelledError:
        await asyncio.wait([done])
        raise
