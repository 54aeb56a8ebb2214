"""Submitting, reading and steering runs."""

import time
from contextlib import nullcontext
from typing import Annotated, Literal

from fastapi import Query, Request
from msgspec import Struct
from msgspec.structs import asdict, replace

from jobcube.engine.requests import Changes, Options
from jobcube.errors import Forbidden, Problem
from jobcube.server import callbacks
from jobcube.server.carrier import Carrier
from jobcube.server.replies import ProblemReport, Routes, problem_report
from jobcube.server.routes.common import Administrator, Deleted, Run, Server, User, slowly
from jobcube.server.routes.forms import UPLOAD, ResumeForm, RunForm, json_object, received
from jobcube.store import reports
from jobcube.store.records import CANCEL_FINALLY, CANCEL_STEPS, RunRecord
from jobcube.store.reports import RunReport, RunSummary, optional_timestamp, timestamp
from jobcube.workload import Ending, Usage

route = Routes("runs")


class Accepted(Struct):
    id: str
    warnings: list[ProblemReport]
    after: int = 0  # The last event from before this start.


class RunPage(Struct):
    runs: list[RunSummary]
    next: str | None  # Pass it as `before` for the next page.


class RunDetail(RunReport, frozen=True, kw_only=True):
    needs: dict[str, tuple[str, ...]]
    final_steps: tuple[str, ...]
    templates: list[str]
    scheduled_at: str | None
    last_event: int  # This report is at least as new as that event.


class AttemptReport(Struct, kw_only=True):
    step: str
    number: int
    replicas: list[str]
    queue: str | None
    gpu_type: str | None
    queued_at: str
    admitted_at: str
    started_at: str | None
    finished_at: str | None
    ending: Ending | None
    reason: str | None
    exit_code: int | None
    replica: str | None  # The one that failed first.
    usage: Usage
    callback: callbacks.Callback | None


def _accepted(run: str, warnings: list[Problem], after: int = 0) -> Accepted:
    return Accepted(run, list(map(problem_report, warnings)), after)


@route("POST", "/runs", 201)
async def submit_run(
    request: Request, server: Server, caller: User, form: Annotated[RunForm, UPLOAD]
) -> Accepted:
    """Submit a pipeline, a template with its arguments, or a notebook."""

    def submit() -> Accepted:
        options = Options(parallelism=form.parallelism, use_cache=form.cache, use_gpus=form.gpus)
        with received(form, server) as upload:
            params = json_object(form.params, "params")
            pipeline = upload.load(server.config, params)
            return _accepted(*server.submit(caller, pipeline, params, options, form.backend))

    return await slowly(request, submit)


@route("GET", "/runs")
def list_runs(
    server: Server,
    caller: User,
    user: str | None = None,
    pipeline: str | None = None,
    state: Literal["running", "succeeded", "failed", "cancelled"] | None = None,
    finished_before: Annotated[float | None, Query(description="Seconds since the epoch.")] = None,
    before: Annotated[str | None, Query(description="The `next` of the previous page.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> RunPage:
    """Your runs, or for an administrator everyone's, newest first."""
    if not caller.admin and user not in (None, caller.user):
        return RunPage([], None)
    store = server.store()
    found = store.runs(
        user=caller.scope or user,
        pipeline=pipeline,
        state=state,
        before=before,
        finished_before=finished_before,
        limit=limit + 1,
    )
    page = [reports.summarise(store, run) for run in found[:limit]]
    page = [replace(run, reason=server.reason(run)) for run in page]
    return RunPage(page, page[-1].id if len(found) > limit else None)


def _detail(server: Carrier, run: RunRecord) -> RunDetail:
    store = server.store()
    last_event = store.last_event(run.id)
    report = reports.report(store, store.find_run(run.id))
    return RunDetail(
        **asdict(replace(report, reason=server.reason(report))),
        needs=run.spec.needs,
        final_steps=run.spec.final_steps,
        templates=sorted(run.spec.inputs.template_digests),
        scheduled_at=run.spec.scheduled_at,
        last_event=last_event,
    )


@route("GET", "/runs/{run}")
def get_run(server: Server, record: Run) -> RunDetail:
    """The fields of `jobcube status --json`, and the graph."""
    return _detail(server, record)


@route("GET", "/runs/{run}/attempts")
def list_attempts(server: Server, record: Run, step: str | None = None) -> list[AttemptReport]:
    """In the order they were admitted. An attempt is queued, then pending until `started_at`."""
    posted = callbacks.received(server.store(), record.id)
    return [
        AttemptReport(
            step=each.attempt.step,
            number=each.attempt.number,
            replicas=[replica.name for replica in each.attempt.replicas],
            queue=each.attempt.placement.queue,
            gpu_type=each.attempt.placement.gpu_type,
            queued_at=timestamp(each.queued_at),
            admitted_at=timestamp(each.admitted_at),
            started_at=optional_timestamp(each.started_at),
            finished_at=optional_timestamp(each.finished_at),
            ending=each.ending,
            reason=each.reason,
            exit_code=each.exit_code,
            replica=each.replica,
            usage=each.usage,
            callback=posted.get((each.attempt.step, each.attempt.number)),
        )
        for each in server.store().attempts(record.id, step)
    ]


@route("POST", "/runs/{run}/cancel", 202)
def cancel_run(server: Server, record: Run, force: bool = False) -> RunDetail:
    """Ask the run to stop. `force` stops its `finally` steps too."""
    server.cancel(record.id, CANCEL_FINALLY if force else CANCEL_STEPS)
    return _detail(server, record)


@route("POST", "/runs/{run}/resume")
async def resume_run(
    request: Request, server: Server, caller: User, record: Run, form: Annotated[ResumeForm, UPLOAD]
) -> Accepted:
    """Rerun what did not succeed."""
    refresh = bool(form.pipeline or form.files or form.archive)
    if refresh and caller.user != record.user:
        raise Forbidden(f"only {record.user} may replace the files of this run")

    def resume() -> Accepted:
        changes = Changes(
            params=json_object(form.params, "params"),
            rerun=tuple(form.rerun),
            keep=tuple(form.keep),
            refresh=refresh,
            parallelism=form.parallelism,
            use_cache=form.cache,
        )
        after = server.store().last_event(record.id)
        with received(form, server) if refresh else nullcontext() as upload:
            return _accepted(record.id, server.resume(caller, record, changes, upload), after)

    return await slowly(request, resume)


@route("DELETE", "/runs/{run}")
async def delete_run(request: Request, server: Server, record: Run) -> Deleted:
    """Delete a finished run with its workspace and logs."""
    await slowly(request, lambda: server.delete(record.id))
    return Deleted(1)


@route("DELETE", "/admin/cache")
async def delete_cache(
    request: Request, server: Server, _: Administrator, before: float | None = None
) -> Deleted:
    """Delete everyone's cached results, or those from before that time."""
    limit = time.time() if before is None else before
    return Deleted(await slowly(request, lambda: server.delete_cache(limit)))
