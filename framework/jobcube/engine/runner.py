"""Carries one run, new or inherited, to its end."""

import asyncio
import os
import time
from collections import deque
from contextlib import suppress

from msgspec.structs import replace

from jobcube.engine.dispatch import Dispatcher
from jobcube.engine.execution import CANCELLED, Execution, record_outcome, release, stop_attempt
from jobcube.engine.graph import Graph, Instance
from jobcube.engine.journal import Journal
from jobcube.engine.plan import Plan
from jobcube.errors import JobcubeError
from jobcube.store.ownership import Ownership
from jobcube.store.records import CANCEL_FINALLY, CANCEL_STEPS, AttemptRecord, RunRecord, State
from jobcube.store.store import Store

PATIENCE = 3.0  # Seconds.


class Runner:
    """Cancelling the asyncio task in `run` gives the run up with its steps still going, to be adopted."""

    def __init__(self, store: Store, run: RunRecord, plan: Plan, ownership: Ownership) -> None:
        self.id = run.id
        self.ownership = ownership
        self._store, self._run, self.plan = store, run, plan
        self._journal = Journal(store, run)
        self._graph = Graph(plan, self._journal)
        parallelism = run.spec.parallelism or plan.pipeline.parallelism or plan.backend.default_parallelism
        self._dispatcher = Dispatcher(parallelism)
        self._executions: set[Execution] = set()
        self._tasks = asyncio.TaskGroup()
        self._cancel_level = 0
        self._seeding: asyncio.Timeout | None = None
        self._no_workspace: str | None = None
        self._explanation: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        with self.ownership:
            loop.add_reader(self.ownership.wake, self._read_commands)
            try:
                self._read_commands()
                await self._carry()
            except* (JobcubeError, OSError) as errors:
                raise JobcubeError(
                    f"the runner stopped: {errors.exceptions[0]}\n"
                    f"Started steps carry on. Once that is mended: jobcube resume {self.id}"
                ) from errors
            finally:
                loop.remove_reader(self.ownership.wake)
                self._explain_soon(None)
                self._journal.try_commit()
                await self.plan.close()

    def cancel(self, level: int) -> None:
        if level <= self._cancel_level:
            return
        self._cancel_level = level
        if self._seeding and not self._seeding.expired() and self._nothing_may_start():
            self._seeding.reschedule(0)
        for execution in self._executions:
            if self._is_cancelled(execution.instance):
                execution.stop()
        if withdrawn := self._dispatcher.withdraw(final=level >= CANCEL_FINALLY):
            self._accept(withdrawn)

    def _read_commands(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.ownership.wake, 4096)
        self.cancel(self._store.cancel_requested(self.id))

    def _is_cancelled(self, instance: Instance) -> bool:
        return self._cancel_level >= (CANCEL_FINALLY if instance.step.final else CANCEL_STEPS)

    async def _carry(self) -> None:
        journal = self._journal
        ready = self._graph.start()
        journal.commit()
        alive = {record.attempt.step: record for record in journal.unreleased if not record.ending}
        heirs = {each.record.name: each for each in ready if each.unchanged and each.record.name in alive}
        # Two attempts at one step never overlap, so those that are no longer wanted end first.
        self._explain_soon("waiting for the pods and processes of earlier attempts to end")
        async with asyncio.TaskGroup() as retiring:
            for record in journal.unreleased:
                if record.ending or record.attempt.step not in heirs:
                    retiring.create_task(self._retire(record))
        if not self._graph.finished:
            self._explain_soon("copying its files to the workspace")
            await self._seed()
            self._explain_soon(None)
        async with self._tasks:
            for name, instance in heirs.items():
                self._dispatcher.occupy(instance)
                self._launch(instance, alive[name])
            self._accept([instance for instance in ready if instance.record.name not in heirs])
        journal.commit()
        await self.plan.backend.sweep()
        state, failures = self._graph.verdict()
        reason = None
        if state is State.CANCELLED:
            reason = CANCELLED
        elif failures:
            others = f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
            reason = f"{failures[0].name} failed: {failures[0].reason}{others}"
        self._explain_soon(None)
        journal.move_run(state, reason)
        journal.commit()

    async def _retire(self, record: AttemptRecord) -> None:
        driver = self.plan.driver(record.attempt)
        if not record.ending:
            asyncio.get_running_loop().call_soon(stop_attempt, self.plan, self._journal, record)
            record_outcome(self._journal, record, await driver.adopt(record.attempt, _Unobserved()))
        await release(self.plan, self._journal, record)

    async def _seed(self) -> None:
        spec = self._run.spec
        if spec.seeded == spec.inputs.files_digest or self._nothing_may_start():
            return
        try:
            async with asyncio.timeout(None) as self._seeding:
                await self.plan.backend.files.seed(spec.helper_image)
        except JobcubeError as error:
            self._no_workspace = f"the workspace could not be prepared: {error.reason}"
        except TimeoutError:
            if not self._nothing_may_start():
                raise
        else:
            self._run.spec = replace(spec, seeded=spec.inputs.files_digest)
            self._store.write(self.id, run=self._run)
        finally:
            self._seeding = None

    def _nothing_may_start(self) -> bool:
        return self._cancel_level >= (CANCEL_FINALLY if self._run.spec.final_steps else CANCEL_STEPS)

    def _accept(self, ready: list[Instance]) -> None:
        """Start, queue or cancel these, then start whatever else now has room."""
        journal, dispatcher = self._journal, self._dispatcher
        arriving, queued = deque(ready), {}
        while arriving:
            instance = arriving.popleft()
            if self._is_cancelled(instance):
                journal.conclude(instance.record, State.CANCELLED, CANCELLED)
                arriving += self._graph.finish(instance)
            elif self._no_workspace:
                journal.conclude(instance.record, State.FAILED, self._no_workspace)
                arriving += self._graph.finish(instance)
            else:
                instance.record.queued_at = instance.record.queued_at or time.time()
                queued[id(instance)] = instance
                dispatcher.add(instance)
        while chosen := dispatcher.next():
            queued.pop(id(chosen), None)
            self._launch(chosen)
        for instance in queued.values():
            journal.move(instance.record, State.QUEUED, dispatcher.reason(instance))

    def _launch(self, instance: Instance, inherited: AttemptRecord | None = None) -> None:
        execution = Execution(self.plan, self._journal, instance, self._tasks.create_task, inherited)
        self._executions.add(execution)
        if self._is_cancelled(instance):
            execution.stop()
        self._tasks.create_task(self._execute(execution))

    async def _execute(self, execution: Execution) -> None:
        await execution.run()
        self._executions.remove(execution)
        self._dispatcher.vacate(execution.instance)
        self._accept(self._graph.finish(execution.instance))
        if self._graph.finished:
            self._explain_soon("its steps have ended; waiting until their pods and processes are gone")

    def _explain_soon(self, reason: str | None) -> None:
        """Give the run a reason if what it does now takes long enough to wonder about. None withdraws it."""
        if self._explanation:
            self._explanation.cancel()
        if reason:
            explain = self._journal.explain_run
            self._explanation = asyncio.get_running_loop().call_later(PATIENCE, explain, reason)
        elif self._run.reason and not self._run.state.finished:
            self._journal.explain_run(None)


class _Unobserved:
    def created(self, handle: str) -> None: ...

    def pending(self, reason: str) -> None: ...

    def running(self, reason: str | None = None) -> None: ...
