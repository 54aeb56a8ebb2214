"""`runs`, `status` and `logs`."""

import shlex
import sys

import click

from jobcube.cli import wording
from jobcube.cli.options import (
    AnyRuns,
    complete_step,
    config_option,
    current_runs,
    json_option,
    print_json,
    print_table,
    run_argument,
    server_option,
)
from jobcube.cli.plain import write_labelled
from jobcube.store.feed import LogText
from jobcube.store.records import State
from jobcube.store.reports import RunReport

FAILURES_SHOWN = 3
LINES_SHOWN = 15


@click.command("runs")
@click.option("--pipeline", help="Only runs of the pipeline with this name.")
@click.option("--state", type=click.Choice(["running", "succeeded", "failed", "cancelled"]))
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True)
@json_option
@server_option
@config_option
def list_runs(pipeline: str | None, state: str | None, limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    found = current_runs().list(pipeline=pipeline, state=state, limit=limit)
    if as_json:
        print_json(found)
        return
    rows = [
        (
            run.id,
            run.pipeline,
            run.state if run.has_runner or run.state.finished else "no runner",
            run.backend,
            run.user,
            wording.local_time(run.created_at),
            wording.elapsed(run.created_at, run.finished_at),
        )
        for run in found
    ]
    print_table(("RUN", "PIPELINE", "STATE", "BACKEND", "USER", "STARTED", "TIME"), rows)


@click.command()
@run_argument
@json_option
@server_option
@config_option
def status(run: str, as_json: bool) -> None:
    """Show each step's state and reason. RUN is an id, a unique prefix or `last`."""
    runs = current_runs()
    report = runs.report(run)
    if as_json:
        print_json(report)
        return
    print_steps(report)
    print_ending(runs, report)


def print_steps(report: RunReport) -> None:
    print_table(wording.STEP_COLUMNS, [wording.step_row(*step) for step in report.steps.items()])


def print_ending(runs: AnyRuns, report: RunReport, *, err: bool = False) -> None:
    """Its notes and headline. If it did not succeed: the cause, the last log lines and the next move."""
    lines = [*wording.notes(report), wording.headline(report)]
    failed = wording.failed_steps(report) if report.state is State.FAILED else []
    for name in failed[:FAILURES_SHOWN]:
        lines += ["", f"{name} failed: {report.steps[name].reason}"]
        if log := runs.log_ending(report.id, name).decode(errors="replace").splitlines()[-LINES_SHOWN:]:
            lines += [f"  | {line}" for line in log]
            lines.append(f"  Whole log: jobcube logs {report.id} {shlex.quote(name)}")
            if advice := wording.left_behind(log, report.workspace):
                lines.append(f"  {advice}")
    if len(failed) > FAILURES_SHOWN:
        lines += ["", f"{len(failed) - FAILURES_SHOWN} more failed: jobcube status {report.id}"]
    if report.state in (State.FAILED, State.CANCELLED):
        lines += ["", f"To carry on (add --refresh after editing files): jobcube resume {report.id}"]
    elif report.reason:
        lines.append(report.reason)
    for line in lines:
        click.echo(line, err=err)


@click.command()
@run_argument
@click.argument("step", required=False, shell_complete=complete_step)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--attempt", type=click.IntRange(1), help="Only this attempt. Default: all, in order.")
@server_option
@config_option
def logs(run: str, step: str | None, follow: bool, attempt: int | None) -> None:
    """Print logs. A single step's are exactly its bytes; otherwise each line names its source."""
    runs, out = current_runs(), sys.stdout.buffer
    run = runs.find(run)
    for item in runs.watch(run, step=step, follow=follow):
        if item is None:
            out.flush()
        elif isinstance(item, LogText) and attempt in (None, item.attempt):
            if item.source == step:
                out.write(item.text)
            else:
                write_labelled(out, item)
    out.flush()
    if follow and not (report := runs.report(run)).state.finished and not report.has_runner:
        click.echo(report.reason, err=True)
        sys.exit(1)
