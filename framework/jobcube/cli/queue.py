"""`jobcube queue`."""

from typing import TYPE_CHECKING

import click

from jobcube.cli.options import (
    config_option,
    current_config,
    current_server,
    json_option,
    print_json,
    print_table,
    server_option,
)

if TYPE_CHECKING:
    from jobcube.queues import Snapshot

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
    from jobcube import queues
    from jobcube.folders import state_home

    if server := current_server():
        from jobcube.remote.connection import segment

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


def _show(snapshot: "Snapshot", most: int) -> None:
    from jobcube.units import format_duration

    def out_of(used: float, limit: int | None) -> str:
        return f"{used:g}" if limit is None else f"{used:g} of {limit}"

    click.echo(f"Queues in {snapshot.store}\n")
    if snapshot.loads:
        loads = [
            (f"{x.scope} {x.name}", out_of(x.steps, x.max_concurrent), out_of(x.gpus, x.max_gpus), x.waiting)
            for x in snapshot.loads
        ]
        print_table(("LIMIT", "STEPS", "GPUS", "WAITING"), loads)
        click.echo()
    if snapshot.holders:
        holders = [
            (
                *(holder.ticket.user, holder.ticket.run, holder.ticket.step),
                *(holder.grant.queue, holder.grant.gpu_type, f"{holder.grant.gpus:g}"),
                format_duration(round(holder.seconds)),
                f"{RUNNER_NOTES[holder.runner]} (slot {holder.ticket.id})" if holder.runner != "live" else "",
            )
            for holder in snapshot.holders
        ]
        print_table(("HOLDER", "RUN", "STEP", "QUEUE", "TYPE", "GPUS", "HELD", ""), holders)
    else:
        click.echo("No step holds a slot.")
    click.echo()
    if snapshot.waiting:
        waiting = [
            (
                ", ".join(f"{position} in {name}" for name, position in waiter.positions.items()) or None,
                *(waiter.ticket.user, waiter.ticket.run, waiter.ticket.step, waiter.ticket.priority),
                format_duration(round(waiter.seconds)),
                waiter.reason,
            )
            for waiter in snapshot.waiting[:most]
        ]
        print_table(("POSITION", "USER", "RUN", "STEP", "PRIORITY", "WAITED", "REASON"), waiting)
        if len(snapshot.waiting) > most:
            click.echo(f"and {len(snapshot.waiting) - most} more; --all lists them")
    else:
        click.echo("No step is waiting.")
