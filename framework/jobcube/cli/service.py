"""`jobcube service`."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

import click

from jobcube.cli.options import (
    backend_option,
    chosen_backend,
    config_option,
    current_config,
    current_server,
    json_option,
    print_json,
    print_table,
    server_option,
)
from jobcube.config import Config
from jobcube.engine import services
from jobcube.engine.submission import login_name
from jobcube.errors import Forbidden, NotFound
from jobcube.folders import state_home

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
        rows = [
            (
                *(each.name, each.owner, each.state, f"{each.ready} of {each.replicas}"),
                f"{each.gpus:g} {each.gpu_type}" if each.gpus else None,
                *(each.url, each.run, each.reason or ""),
            )
            for each in reports
        ]
        print_table(("NAME", "OWNER", "STATE", "READY", "GPUS", "URL", "RUN", ""), rows)
    else:
        click.echo(f"No services on {server.url if server else f'the {config.backend} backend'}.")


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
    print_json({"deleted": name}) if as_json else click.echo(f"deleted the service {name}")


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
        with server.stream("GET", f"/services/{quote(name, safe='')}/log", query) as response:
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
        server.call("DELETE", f"/services/{quote(name, safe='')}", dict, params={"backend": chosen_backend()})
    else:
        config = current_config()
        asyncio.run(
            services.delete_service(config, state_home(), name, login_name(), _granted(config, admin))
        )


def _granted(config: Config, admin: bool) -> bool:
    if admin and not asyncio.run(services.may_administer(config, state_home())):
        raise Forbidden("--admin needs the right to create RoleBindings in the namespace")
    return admin
