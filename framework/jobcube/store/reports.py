"""A run as users see it, from the command line, from Python and over HTTP."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from jobcube.store.ownership import has_owner
from jobcube.store.records import RunHead, RunRecord, State, StepRecord
from jobcube.store.store import Store


class StepReport(Struct, frozen=True, kw_only=True):
    state: State
    reason: str | None
    attempts: int
    outputs: dict[str, Any]
    gpu_type: str | None
    queue: str | None
    queued_at: str | None
    started_at: str | None
    finished_at: str | None
    item: Any
    notes: tuple[str, ...]


class RunSummary(Struct, frozen=True, kw_only=True):
    id: str
    pipeline: str
    state: State
    reason: str | None
    has_runner: bool
    user: str
    backend: str
    created_at: str
    finished_at: str | None


class RunReport(RunSummary, frozen=True, kw_only=True):
    params: dict[str, Any]
    workspace: str
    steps: dict[str, StepReport]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def optional_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def _summary_fields(store: Store, run: RunHead) -> dict[str, Any]:
    has_runner = not run.state.finished and has_owner(store.folder(run.id))
    if not run.state.finished and not has_runner:
        run = store.find_run(run.id)  # It may have finished since it was read.
    abandoned = (
        f"the run has no runner; `jobcube resume {run.id}` adopts its steps, "
        f"and `jobcube cancel {run.id}` stops them"
    )
    return {
        "id": run.id,
        "pipeline": run.pipeline,
        "state": run.state,
        "reason": run.reason if has_runner or run.state.finished else abandoned,
        "has_runner": has_runner,
        "user": run.user,
        "backend": run.backend,
        "created_at": timestamp(run.created_at),
        "finished_at": optional_timestamp(run.finished_at),
    }


def summarise(store: Store, run: RunHead) -> RunSummary:
    return RunSummary(**_summary_fields(store, run))


def report(store: Store, run: RunRecord) -> RunReport:
    summary = _summary_fields(store, run)
    position = {name: place for place, name in enumerate(run.spec.needs)}
    steps = sorted(store.steps(run.id), key=lambda step: (position.get(step.step, -1), step.index or 0))
    return RunReport(
        **summary,
        params=run.spec.params,
        workspace=run.spec.workspace,
        steps={step.name: _step_report(step) for step in steps},
    )


def _step_report(step: StepRecord) -> StepReport:
    return StepReport(
        state=step.state,
        reason=step.reason,
        attempts=step.attempts,
        outputs=step.outputs,
        gpu_type=step.gpu_type,
        queue=step.queue,
        queued_at=optional_timestamp(step.queued_at),
        started_at=optional_timestamp(step.started_at),
        finished_at=optional_timestamp(step.finished_at),
        item=step.item,
        notes=step.notes,
    )
