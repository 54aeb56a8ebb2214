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
    print_json,
    run_argument,
    server_option,
)
from jobcube.errors import InUse, JobcubeError
from jobcube.runs import Runs
from jobcube.store.records import State
from jobcube.store.reports import RunReport
from jobcube.units import parse_duration

PATIENCE = 3.0  # Seconds.


def _cancel(runs: AnyRuns, run: str, force: bool = False) -> RunReport:
    """If it takes long, as on a lost node, say what it waits for."""
    ended, viewer = threading.Event(), current_runs()

    def explain() -> None:
        said: list[str] = []
        while not ended.wait(PATIENCE):
            with suppress(JobcubeError):
                report = viewer.report(run)
                steps = ((name, step) for name, step in report.steps.items() if not step.state.finished)
                waits = [
                    f"{name}: {step.reason or step.state}"
                    for name, step in steps
                    if step.state is not State.WAITING
                ]
                waits = waits[:3] or [f"the run: {report.reason or report.state}"]
                if waits != said and not report.state.finished:
                    click.echo(f"waiting for {'; '.join(said := waits)}", err=True)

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
    print_json(report) if as_json else click.echo(wording.headline(report))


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
        print_json({"deleted": count}) if as_json else click.echo(f"deleted {count} cached results")
        return
    kept = {}
    if names:
        chosen = [runs.report(name) for name in names]
        for run in chosen:
            if not run.has_runner:
                _cancel(runs, run.id)
        doomed = list(dict.fromkeys(run.id for run in chosen))
    else:
        doomed = [run.id for run in runs.list(finished_before=before, user=runs.user)]
        kept = {run.id: run.reason or "it is running" for run in runs.list(state="running", user=runs.user)}
        if doomed and not yes and sys.stdin.isatty():
            click.confirm(f"Delete {len(doomed)} runs with their workspaces and logs?", abort=True, err=True)
        if isinstance(runs, Runs):  # A server does this when it starts.
            runs.delete_unstored()
    failed: dict[str, str] = {}
    for run_id in doomed:
        try:
            runs.delete(run_id)
        except InUse as error:
            (failed if names else kept)[run_id] = str(error)
        except (JobcubeError, OSError) as error:
            failed[run_id] = str(error)
    deleted = [run_id for run_id in doomed if run_id not in failed and run_id not in kept]
    for run_id, reason in (kept | failed).items():
        click.echo(f"kept {run_id}: {reason}", err=True)
    print_json({"deleted": deleted, "kept": kept | failed}) if as_json else click.echo(
        f"deleted {len(deleted)} runs"
    )
    sys.exit(int(bool(failed)))
