"""Which steps may start, which cannot, and which results still stand.

A first run, a resume and an adoption all walk the graph from its roots. A finished instance whose
fingerprint has not changed is passed over, and that is all there is to resuming.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobcube import pipelines
from jobcube.engine.fingerprints import digest, fingerprint, same_arguments
from jobcube.engine.journal import Journal
from jobcube.engine.plan import Plan, step_dir
from jobcube.errors import InvalidInput
from jobcube.pipelines.model import Scope, Step, StepResult, StepView
from jobcube.store.records import State, StepRecord
from jobcube.workload import Task

# A fan-out is in the first of these states that one of its instances is in.
_WORST_FIRST = (State.CANCELLED, State.FAILED, State.UPSTREAM_FAILED, State.SUCCEEDED, State.SKIPPED)


class Instance(Struct, frozen=True):
    """Work that is ready to start."""

    step: Step
    record: StepRecord
    task: Task
    unchanged: bool  # An attempt that an earlier runner left is still the right one.


class Graph:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._plan, self._journal = plan, journal
        self._steps = plan.pipeline.steps
        self._main = [name for name, step in self._steps.items() if not step.final]
        self._main_left = len(self._main)
        self._unmet = {name: dict.fromkeys(step.needs) for name, step in self._steps.items()}
        self._dependants: dict[str, list[Step]] = {name: [] for name in self._steps}
        for step in self._steps.values():
            for need in self._unmet[step.name]:
                self._dependants[need].append(step)
        self._openable: deque[Step] = deque()
        self._unfinished: dict[str, int] = {}  # How many instances, for each step that has been opened.
        self._views: dict[str, StepView] = {}
        self._result_ids: dict[str, str] = {}
        self._run_values: dict[str, Any] = dict(plan.run_values)

    @property
    def finished(self) -> bool:
        return len(self._views) == len(self._steps)

    def start(self) -> list[Instance]:
        journal = self._journal
        for name in [name for name in journal.steps if name not in self._steps]:
            journal.set_records(name, [])
        self._openable.extend(self._steps[name] for name in self._main if not self._unmet[name])
        ready = self._advance()
        # Whatever was not reached follows something that is about to run, so its old result is stale.
        for step in self._steps.values():
            if step.name not in self._unfinished:
                for record in journal.steps.setdefault(step.name, [StepRecord(step=step.name)]):
                    journal.reset(record, self._waiting_reason(step))
        return ready

    def finish(self, instance: Instance) -> list[Instance]:
        """Note that an instance's record has its last state, and return what that made ready."""
        name = instance.step.name
        self._unfinished[name] -= 1
        if not self._unfinished[name]:
            self._close(instance.step)
        return self._advance()

    def verdict(self, steps: Iterable[str] | None = None) -> tuple[State, list[StepRecord]]:
        """The state that these steps, by default all, give the run, and the failures that count."""
        names = list(steps or self._steps)
        failures = [
            record
            for name in names
            if not self._steps[name].allow_failure
            for record in self._journal.steps[name]
            if record.state is State.FAILED
        ]
        if any(self._views[name].state == State.CANCELLED for name in names):
            return State.CANCELLED, failures
        return State.FAILED if failures else State.SUCCEEDED, failures

    def _advance(self) -> list[Instance]:
        ready = []
        while self._openable:
            step = self._openable.popleft()
            instances = self._open(step)
            self._unfinished[step.name] = len(instances)
            ready += instances
            if not instances:
                self._close(step)
        return ready

    def _open(self, step: Step) -> list[Instance]:
        if obstacle := self._obstacle(step):
            return self._settle_whole(step, *obstacle)
        pipeline = self._plan.pipeline
        scope = Scope(params=self._plan.params, run=self._run_values, steps=self._views)
        try:
            if not pipelines.per_item_condition(step) and not pipelines.should_run(pipeline, step, scope):
                return self._settle_whole(step, State.SKIPPED, "its `when` is false")
            items = pipelines.items(pipeline, step, scope) if step.fans_out else [None]
        except InvalidInput as error:
            return self._settle_whole(step, State.FAILED, error.reason)
        if not items:
            return self._settle_whole(step, State.SUCCEEDED, "`for_each` gave no items")

        earlier = {record.index: record for record in self._journal.steps.get(step.name, ())}
        indexes = range(len(items)) if step.fans_out else [None]
        records = [earlier.get(index) or StepRecord(step=step.name, index=index) for index in indexes]
        self._journal.set_records(step.name, records)
        upstream = self._upstream_id(step)
        instances = (
            self._open_instance(step, record, replace(scope, item=item, index=record.index), upstream)
            for record, item in zip(records, items, strict=True)
        )
        return [instance for instance in instances if instance]

    def _open_instance(self, step: Step, record: StepRecord, scope: Scope, upstream: str) -> Instance | None:
        plan, journal = self._plan, self._journal
        kept = record.kept and record.item == scope.item
        record.item = scope.item
        try:
            if pipelines.per_item_condition(step) and not pipelines.should_run(plan.pipeline, step, scope):
                self._settle(record, State.SKIPPED, "its `when` is false")
                return None
            task = plan.task(step, scope)
        except InvalidInput as error:
            self._settle(record, State.FAILED, error.reason)
            return None
        inputs = fingerprint(plan, journal.run.spec.inputs, step, task, upstream)
        unchanged = inputs == record.fingerprint
        if record.result_id and (unchanged or kept):
            if record.kept:
                record.fingerprint, record.kept = inputs, False
                journal.save(record)
            return None
        if record.state.finished:
            journal.reset(record, "its inputs changed")
        ran_before = record.name in journal.last_attempt
        record.fresh |= ran_before and not same_arguments(inputs, record.fingerprint)
        record.fingerprint = inputs
        record.attempts = record.attempts or journal.last_attempt.get(record.name, 0)
        return Instance(step, record, task, unchanged)

    def _obstacle(self, step: Step) -> tuple[State, str] | None:
        # A `finally` step runs whatever became of the main steps.
        needs = [self._steps[name] for name in step.needs if self._steps[name].final == step.final]
        states = {need.name: self._views[need.name].state for need in needs}
        if State.CANCELLED in states.values():
            return State.CANCELLED, "the run was cancelled"
        if step.always:
            return None
        for need in needs:
            if states[need.name] == State.UPSTREAM_FAILED:
                return State.UPSTREAM_FAILED, self._views[need.name].reason or ""
            if states[need.name] == State.FAILED and not need.allow_failure:
                return State.UPSTREAM_FAILED, f"{need.name} failed"
        skipped = next((name for name, state in states.items() if state == State.SKIPPED), None)
        return (State.SKIPPED, f"{skipped} was skipped") if skipped else None

    def _settle_whole(self, step: Step, state: State, reason: str) -> list[Instance]:
        earlier = self._journal.steps.get(step.name, ())
        record = next((each for each in earlier if each.index is None), StepRecord(step=step.name))
        self._journal.set_records(step.name, [record])
        self._settle(record, state, reason)
        return []

    def _settle(self, record: StepRecord, state: State, reason: str) -> None:
        """End a record without running anything."""
        if (record.state, record.reason) != (state, reason):
            record.forget_result()
            self._journal.move(record, state, reason)

    def _close(self, step: Step) -> None:
        records = self._journal.steps[step.name]
        states = {record.state for record in records}
        state = next(state for state in _WORST_FIRST if state in states)
        example = next(record for record in records if record.state is state)
        workspace = self._plan.workspace
        self._views[step.name] = StepView(
            state=state.value,
            reason=example.reason and (f"{example.name}: " * (example.index is not None)) + example.reason,
            dir=f"{workspace}/{step_dir(step.name)}",
            results=tuple(
                StepResult(
                    index=record.index,
                    item=record.item,
                    outputs=record.outputs,
                    dir=f"{workspace}/{step_dir(step.name, record.index)}",
                )
                for record in records
                if record.state is State.SUCCEEDED and record.result_id
            ),
        )
        # A step that never ran passes on its upstream's identity: their files are in the workspace.
        upstream = "" if all(record.result_id for record in records) else self._upstream_id(step)
        self._result_ids[step.name] = digest(
            upstream, [record.result_id or record.state for record in records]
        )
        self._unblock_after(step)

    def _unblock_after(self, step: Step) -> None:
        for dependant in self._dependants[step.name]:
            unmet = self._unmet[dependant.name]
            del unmet[step.name]
            if dependant.final != step.final:
                continue
            if not unmet:
                self._openable.append(dependant)
                continue
            for record in self._journal.steps.get(dependant.name, ())[:1]:
                if record.state is State.WAITING:
                    record.reason = self._waiting_reason(dependant)
                    self._journal.save(record)
        if not step.final:
            self._main_left -= 1
            if not self._main_left:
                state, failures = self.verdict(self._main)
                self._run_values |= {"state": state.value, "failures": [record.name for record in failures]}
                finals = (each for each in self._steps.values() if each.final)
                self._openable.extend(each for each in finals if not self._unmet[each.name])

    def _upstream_id(self, step: Step) -> str:
        names = [*self._main, *step.needs] if step.final else step.needs
        return digest({name: self._result_ids[name] for name in names})

    def _waiting_reason(self, step: Step) -> str:
        unmet = self._unmet[step.name]
        if step.final and self._main_left:
            return "runs last"
        more = f" and {len(unmet) - 3} more" if len(unmet) > 3 else ""
        return f"needs {', '.join(islice(unmet, 3))}{more}"
