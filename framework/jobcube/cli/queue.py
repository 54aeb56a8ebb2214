"""`jobcube queue`."""

import click

from jobcube import queues
from jobcube.cli.options import (
    config_option,
    current_config,
    current_server,
    json_option,
    print_json,
    print_table,
    server_option,
)
from jobcube.folders import state_home
from jobcube.remote import segment
from jobcube.units import format_duration

WAITERS_SHOWN = 50
RUNNER_NOTES = {"gone": "runner dead or stalled; frees once its work has ended", "none": "held until deleted"}


@click.command()
@click.option(
    "--all", "show_all", is_flag=True, help=f"List every waiting step, not the first {WAITERS_SHOWN}."
)
@click.option(
    "--free",
    "slot",
    metavar="SLOT",
    help="Free a slot that has no runner, once you know that its work is gone.",
)
@json_option
@server_option
@config_option
def queue(show_all: bool, slot: str | None, as_json: bool) -> None:
    """Show who holds and who waits."""
    if server := current_server():
        method, path = ("DELETE", f"/admin/slots/{segment(slot)}") if slot else ("GET", "/queues")
        snapshot = server.call(method, path, queues.Snapshot)
    else:
        config, home = current_config(), state_home()
        if slot:
            queues.free(config, home, slot)
        snapshot = queues.snapshot(config, home)
    if as_json:
        print_json(snapshot)
    else:
        _show(snapshot, len(snapshot.waiting) if show_all else WAITERS_SHOWN)


def _show(snapshot: queues.Snapshot, most: int) -> None:
    click.echo(f"Queues in {snapshot.store}\n")
    if snapshot.loads:
        print_table(("LIMIT", "STEPS", "GPUS", "WAITING"), map(_load_row, snapshot.loads))
        click.echo()
    if snapshot.holders:
        header = "HOLDER", "RUN", "STEP", "QUEUE", "TYPE", "GPUS", "HELD", ""
        print_table(header, map(_holder_row, snapshot.holders))
    else:
        click.echo("No step holds a slot.")
    click.echo()
    if snapshot.waiting:
        columns = "POSITION", "USER", "RUN", "STEP", "PRIORITY", "WAITED", "REASON"
        print_table(columns, map(_waiter_row, snapshot.waiting[:most]))
        if len(snapshot.waiting) > most:
            click.echo(f"and {len(snapshot.waiting) - most} more; --all lists them")
    else:
        click.echo("No step is waiting.")


def _out_of(used: float, limit: int | None) -> str:
    return f"{used:g}" if limit is None else f"{used:g} of {limit}"


def _load_row(load: queues.Load) -> tuple[object, ...]:
    steps, gpus = _out_of(load.steps, load.max_concurrent), _out_of(load.gpus, load.max_gpus)
    return f"{load.scope} {load.name}", steps, gpus, load.waiting


def _holder_row(holder: queues.Holder) -> tuple[object, ...]:
    ticket, grant, held = holder.ticket, holder.grant, format_duration(round(holder.seconds))
    note = "" if holder.runner == "live" else f"{RUNNER_NOTES[holder.runner]} (slot {ticket.id})"
    return ticket.user, ticket.run, ticket.step, grant.queue, grant.gpu_type, f"{grant.gpus:g}", held, note


def _waiter_row(waiter: queues.Waiter) -> tuple[object, ...]:
    ticket, waited = waiter.ticket, format_duration(round(waiter.seconds))
    positions = ", ".join(f"{position} in {name}" for name, position in waiter.positions.items())
    return positions or None, ticket.user, ticket.run, ticket.step, ticket.priority, waited, waiter.reason
