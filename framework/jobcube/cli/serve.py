"""`serve` and `token`."""

import click

from jobcube.cli import wording
from jobcube.cli.options import (
    backend_option,
    config_option,
    current_config,
    current_server,
    json_option,
    print_json,
    print_table,
    server_option,
)
from jobcube.errors import needs_extra
from jobcube.folders import state_home
from jobcube.server.tokens import TokenReport, Tokens
from jobcube.store.store import Store


@click.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8000. With 0, any free one.")
@backend_option
@config_option
def serve(**address: str | int | None) -> None:
    """Start the team server. Its first start prints an administrator's token."""
    from msgspec.structs import replace

    with needs_extra("server"):
        from jobcube.server import app

    config = current_config()
    settings = replace(config.serve, **{key: value for key, value in address.items() if value is not None})
    app.serve(replace(config, serve=settings), state_home(), click.echo)


@click.group()
def token() -> None:
    """Create, list and revoke the server's tokens: on its machine, or as an administrator with --server."""


def _here() -> Tokens:
    return Tokens(Store(state_home()))


@token.command()
@click.argument("user")
@click.option("--admin", is_flag=True, help="May manage GPUs and tokens, and reach everyone's runs.")
@server_option
@config_option
def create(user: str, admin: bool) -> None:
    """Print a new token. It cannot be shown again."""
    if server := current_server():
        click.echo(server.call("POST", "/admin/tokens", dict, json={"user": user, "admin": admin})["token"])
    else:
        click.echo(_here().create(user, admin))


@token.command("list")
@json_option
@server_option
@config_option
def list_tokens(as_json: bool) -> None:
    """List tokens by their ids."""
    server = current_server()
    found = server.call("GET", "/admin/tokens", list[TokenReport]) if server else _here().all()
    if as_json:
        print_json(found)
    else:
        print_table(("ID", "USER", "ROLE", "CREATED", "REVOKED"), map(_row, found))


def _row(token: TokenReport) -> tuple[object, ...]:
    role = "admin" if token.admin else "user"
    revoked = token.revoked_at and wording.local_time(token.revoked_at)
    return token.id, token.user, role, wording.local_time(token.created_at), revoked


@token.command()
@click.argument("name", metavar="ID|USER|TOKEN")
@server_option
@config_option
def revoke(name: str) -> None:
    """Revoke a token, or all of a user's, with their sessions."""
    if server := current_server():
        revoked = server.call("POST", "/admin/revocations", dict, json={"name": name})["revoked"]
    else:
        revoked = _here().revoke(name)
    click.echo(f"revoked {', '.join(revoked)}")
