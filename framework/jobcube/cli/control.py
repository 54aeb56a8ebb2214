"""`cancel`, `download` and `clean`."""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import click

from jobcube.cli import wording
from jobcube.cli.options import (
    AnyRuns,
    config_option,
    current_runs,
    json_option,
    print_result,
    run_argument,
    server_option,
)
from jobcube.errors import InUse, JobcubeError
from jobcube.runs import Runs
from jobcube.store.records import State
from jobcube.store.reports import RunReport
from jobcube.units import parse_duration

PATIENCE = 3.0  # Seconds.


def _waits_for(report: RunReport) -> str:
    waits = [
        f"{name}: {step.reason or step.state}"
        for name, step in report.steps.items()
        if not step.state.finished and step.state is not State.WAITING
    ]
    return "; ".join(waits[:3]) or f"the run: {report.reason or report.state}"


def _cancel(runs: AnyRuns, run: str, force: bool = False) -> RunReport:
    """If it takes long, as on a lost node, say what it waits for."""
    ended, viewer = threading.Event(), current_runs()

    def explain() -> None:
        said = ""
        while not ended.wait(PATIENCE):
            with suppress(JobcubeError):
                report = viewer.report(run)
                if not report.state.finished and _waits_for(report) != said:
                    said = _waits_for(report)
                    click.echo(f"waiting for {said}", err=True)

    threading.Thread(target=explain, daemon=True).start()
    try:
        return runs.cancel(run, force=force)
    finally:
        ended.set()


@click.command()
@run_argument
@click.option("--force", is_flag=True, help="Stop `finally` steps too.")
@json_option
@server_option
@config_option
def cancel(run: str, force: bool, as_json: bool) -> None:
    """Stop a run's steps, run its `finally` steps, and wait until it has ended."""
    runs = current_runs()
    report = _cancel(runs, runs.find(run), force)
    print_result(as_json, report, wording.headline(report))


@click.command()
@run_argument
@click.argument("path", default=".")
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to copy into. Default: here for a PATH, a folder named after the run for everything.",
)
@server_option
@config_option
def download(run: str, path: str, out: Path | None) -> None:
    """Copy a file or folder, by default all, out of a run's workspace. Prints where it went."""
    runs = current_runs()
    run = runs.find(run)
    click.echo(runs.download(run, path, out or Path(run if path == "." else ".")))


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than", type=parse_duration, metavar="DURATION", help="Only those that ended so long ago."
)
@click.option("--cache", is_flag=True, help="Delete cached results instead of runs.")
@click.option("-y", "--yes", is_flag=True, help="On a terminal, do not ask first.")
@json_option
@server_option
@config_option
def clean(names: tuple[str, ...], older_than: float | None, cache: bool, yes: bool, as_json: bool) -> None:
    """Delete finished runs, with their workspaces and logs. A named RUN with no runner is stopped first."""
    runs, before = current_runs(), time.time() - (older_than or 0)
    if cache:
        count = runs.delete_cache(before)
        print_result(as_json, {"deleted": count}, f"deleted {count} cached results")
        return
    kept: dict[str, str] = {}
    if names:
        doomed = _stop_abandoned(runs, names)
    else:
        doomed = [run.id for run in runs.list(finished_before=before, user=runs.user)]
        kept = {run.id: run.reason or "it is running" for run in runs.list(state="running", user=runs.user)}
        if doomed and not yes and sys.stdin.isatty():
            click.confirm(f"Delete {len(doomed)} runs with their workspaces and logs?", abort=True, err=True)
        if isinstance(runs, Runs):  # A server does this when it starts.
            runs.delete_unstored()
    deleted, failed = [], False
    for run in doomed:
        try:
            runs.delete(run)
            deleted.append(run)
        except (JobcubeError, OSError) as error:
            kept[run] = str(error)
            if names or not isinstance(error, InUse):  # Unless it is named, a service's run is meant to stay.
                failed = True
    for run, reason in kept.items():
        click.echo(f"kept {run}: {reason}", err=True)
    print_result(as_json, {"deleted": deleted, "kept": kept}, f"deleted {len(deleted)} runs")
    sys.exit(int(failed))


def _stop_abandoned(runs: AnyRuns, names: tuple[str, ...]) -> list[str]:
    """Cancel those of the named runs that have no runner, and return the ids of all."""
    reports = {report.id: report for report in map(runs.report, names)}
    for report in reports.values():
        if not report.has_runner:
            _cancel(runs, report.id)
    return list(reports)
