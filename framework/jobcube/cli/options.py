"""Options and output that several commands share."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

import click

from jobcube.backend_names import BackendName
from jobcube.errors import JobcubeError

if TYPE_CHECKING:
    from jobcube.config import Config
    from jobcube.remote.connection import Connection
    from jobcube.remote.runs import RemoteRuns
    from jobcube.runs import Runs

type AnyRuns = Runs | RemoteRuns


def _remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta[f"jobcube.{option.name}"] = value


def name_value_pairs(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"'{value}' is not NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False),
    expose_value=False,
    callback=_remember,
    help="A settings file, merged over all others.",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(get_args(BackendName)),
    expose_value=False,
    callback=_remember,
    help="Where steps run. Default: as configured, else local.",
)
server_option = click.option(
    "--server",
    metavar="URL",
    expose_value=False,
    callback=_remember,
    help="Work against this team server, with $JOBCUBE_TOKEN. `none` means this machine.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
params_option = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=name_value_pairs,
    help="Set a param.",
)


def current_config() -> Config:
    """The settings, with this command line's `--config` and `--backend` applied."""
    from jobcube.config import load_config

    meta = click.get_current_context().meta
    return load_config(meta.get("jobcube.config"), backend=meta.get("jobcube.backend"))


def print_json(document: Any) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def print_result(as_json: bool, document: Any, text: str) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut, so that they can be searched and copied."""
    lines = [header, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines))


def chosen_backend() -> str | None:
    return click.get_current_context().meta.get("jobcube.backend")


def current_server() -> Connection | None:
    from jobcube.remote import find_server

    meta = click.get_current_context().meta
    return find_server(meta.get("jobcube.server"), meta.get("jobcube.config"), current_config)


def current_runs() -> AnyRuns:
    from jobcube.remote import open_runs

    return open_runs(current_server(), current_config, chosen_backend())


def _complete_run(ctx: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    names = ["last"]
    with suppress(JobcubeError), ctx.scope(cleanup=False):
        names += [run.id for run in current_runs().list(limit=50)]
    return [name for name in names if name.startswith(typed)]


def complete_step(ctx: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    try:
        with ctx.scope(cleanup=False):
            steps = current_runs().report(ctx.params.get("run") or "last").steps
    except JobcubeError:
        return []
    return [name for name in steps if name.startswith(typed)]


run_argument = click.argument("run", shell_complete=_complete_run)
