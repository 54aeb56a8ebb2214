"""`jobcube service`."""

import asyncio
from contextlib import suppress

import click

from jobcube.cli.options import (
    backend_option,
    chosen_backend,
    config_option,
    current_config,
    current_server,
    json_option,
    print_json,
    print_result,
    print_table,
    server_option,
)
from jobcube.config import Config
from jobcube.engine import services
from jobcube.engine.submission import login_name
from jobcube.errors import Forbidden, NotFound
from jobcube.folders import state_home
from jobcube.remote import segment

admin_option = click.option("--admin", is_flag=True, help="As an administrator, on someone else's service.")


@click.group()
def service() -> None:
    """List and delete the services that steps have deployed."""


@service.command("list")
@json_option
@backend_option
@server_option
@config_option
def list_services(as_json: bool) -> None:
    """List everyone's services."""
    config = current_config()
    if server := current_server():
        query = {"backend": chosen_backend()}
        reports = server.call("GET", "/services", list[services.ServiceReport], params=query)
    else:
        reports = asyncio.run(services.list_services(config, state_home()))
    if as_json:
        print_json(reports)
    elif reports:
        print_table(("NAME", "OWNER", "STATE", "READY", "GPUS", "URL", "RUN", ""), map(_row, reports))
    else:
        click.echo(f"No services on {server.url if server else f'the {config.backend} backend'}.")


def _row(report: services.ServiceReport) -> tuple[object, ...]:
    ready = f"{report.ready} of {report.replicas}"
    gpus = f"{report.gpus:g} {report.gpu_type}" if report.gpus else None
    return report.name, report.owner, report.state, ready, gpus, report.url, report.run, report.reason or ""


@service.command()
@click.argument("name")
@admin_option
@json_option
@backend_option
@server_option
@config_option
def delete(name: str, admin: bool, as_json: bool) -> None:
    """Stop a service, wait until its replicas are gone, and free its GPUs."""
    _delete(name, admin)
    print_result(as_json, {"deleted": name}, f"deleted the service {name}")


@service.command()
@click.argument("name")
@click.option("-n", "--lines", type=click.IntRange(1), default=200, help="How many of each replica (200).")
@admin_option
@backend_option
@server_option
@config_option
def logs(name: str, lines: int, admin: bool) -> None:
    """Print the last lines that a service's replicas wrote."""
    if server := current_server():
        query = {"backend": chosen_backend(), "lines": lines}
        with server.stream("GET", f"/services/{segment(name)}/log", query) as response:
            return click.echo(response.read(), nl=False)
    config = current_config()
    admin = _granted(config, admin)
    click.echo(
        asyncio.run(services.service_log(config, state_home(), name, login_name(), admin, lines)), nl=False
    )


def delete_quietly(name: str) -> None:
    with suppress(NotFound):
        _delete(name, admin=False)


def _delete(name: str, admin: bool) -> None:
    if server := current_server():
        server.call("DELETE", f"/services/{segment(name)}", dict, params={"backend": chosen_backend()})
    else:
        config = current_config()
        asyncio.run(
            services.delete_service(config, state_home(), name, login_name(), _granted(config, admin))
        )


def _granted(config: Config, admin: bool) -> bool:
    if admin and not asyncio.run(services.may_administer(config, state_home())):
        raise Forbidden("--admin needs the right to create RoleBindings in the namespace")
    return admin
