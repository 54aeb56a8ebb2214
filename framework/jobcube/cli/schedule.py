"""`jobcube schedule`: on a server, or in this machine's state folder for the server that uses it."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import msgspec

from jobcube.cli import wording
from jobcube.cli.options import (
    backend_option,
    chosen_backend,
    config_option,
    current_config,
    current_server,
    json_option,
    params_option,
    print_json,
    print_result,
    print_table,
    server_option,
)
from jobcube.engine.submission import login_name
from jobcube.folders import ServerFolder, state_home
from jobcube.remote import segment
from jobcube.remote.packing import Origin, origin_of, packed
from jobcube.remote.runs import RemoteRuns
from jobcube.server.schedules import ScheduleReport, Schedules
from jobcube.server.tokens import Caller
from jobcube.server.uploads import Upload
from jobcube.store.ownership import has_owner
from jobcube.store.store import Store


@click.group()
def schedule() -> None:
    """Have the server run pipelines at set times."""


def subcommand(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return lambda function: schedule.command(name)(config_option(server_option(json_option(function))))


def _here() -> Schedules:
    return Schedules(Store(state_home()))


def _me() -> Caller:
    """Whoever can write to the state folder can do all that an administrator can."""
    return Caller(login_name(), admin=True)


def _report(as_json: bool, report: ScheduleReport, done: str) -> None:
    following = f"; next at {wording.local_time(report.next_tick)}" if report.next_tick else ""
    print_result(as_json, report, f"{done} {report.name}{following}")


@subcommand("add")
@click.argument("pipeline", type=click.Path())
@params_option
@click.option("--name", help="Default: the pipeline's.")
@backend_option
def add(pipeline: str, params: dict[str, str], name: str | None, as_json: bool) -> None:
    """Store a pipeline that has a `schedule`, with its files as they are now. Add it again to update it."""
    origin, backend = origin_of(pipeline), chosen_backend()
    if server := current_server():
        runs = RemoteRuns(server, state_home(), current_config, backend)
        added = msgspec.convert(
            runs.post("/schedules", origin, params, name=name, backend=backend), ScheduleReport
        )
    else:
        added = _add_here(origin, params, name)
    _report(as_json, added, "added")


def _add_here(origin: Origin, params: dict[str, str], name: str | None) -> ScheduleReport:
    schedules, config, folder = _here(), current_config(), ServerFolder(state_home())
    folder.root.mkdir(mode=0o700, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder.root) as staged,
        packed(origin, config, state_home()) as archive,
    ):
        upload = Upload(Path(tempfile.mkdtemp(dir=staged)), config.serve.max_upload)
        upload.add_archive(archive)
        upload.set_pipeline(origin.name, io.BytesIO(origin.text))
        added = schedules.add(_me(), upload, config, params, name=name, backend=chosen_backend())
    if not has_owner(folder):
        click.echo("No server is running here, so nothing starts until `jobcube serve` does.", err=True)
    return added


@subcommand("list")
def list_schedules(as_json: bool) -> None:
    """List schedules, with their next tick and last run."""
    if server := current_server():
        found = server.call("GET", "/schedules", list[ScheduleReport])
    else:
        found = _here().reports(_me())
    if as_json:
        print_json(found)
    else:
        print_table(("NAME", "USER", "CRON", "ZONE", "NEXT", "LAST RUN", "NOTE"), map(_row, found))


def _row(report: ScheduleReport) -> tuple[object, ...]:
    next_tick = "paused" if report.paused else report.next_tick and wording.local_time(report.next_tick)
    return report.name, report.user, report.cron, report.timezone, next_tick, report.last_run, report.note


def _set_paused(name: str, paused: bool) -> ScheduleReport:
    if server := current_server():
        return server.call(
            "POST", f"/schedules/{segment(name)}/{'pause' if paused else 'resume'}", ScheduleReport
        )
    return _here().set_paused(_me(), name, paused)


@subcommand("pause")
@click.argument("name")
def pause(name: str, as_json: bool) -> None:
    """Start no more runs. The ticks of a pause are never made up."""
    _report(as_json, _set_paused(name, True), "paused")


@subcommand("resume")
@click.argument("name")
def resume(name: str, as_json: bool) -> None:
    """End a pause."""
    _report(as_json, _set_paused(name, False), "resumed")


@subcommand("remove")
@click.argument("name")
def remove(name: str, as_json: bool) -> None:
    """Remove a schedule. Its runs stay."""
    if server := current_server():
        removed = server.call("DELETE", f"/schedules/{segment(name)}", ScheduleReport)
    else:
        removed = _here().remove(_me(), name)
    print_result(as_json, removed, f"removed {removed.name}")
