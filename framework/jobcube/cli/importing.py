"""`jobcube import`."""

from pathlib import Path

import click

from jobcube.cli.options import json_option, print_json


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder that gets job-template/ and pipelines/.",
)
@click.option("--force", is_flag=True, help="Replace files that exist and differ.")
@json_option
def import_command(files: tuple[Path, ...], out: Path, force: bool, as_json: bool) -> None:
    """Convert cube-studio registrations, bare argument schemas and pipelines.

    A folder stands for the .json files in it.
    Whatever does not carry over exactly is listed, here and at the top of the file that it concerns.
    """
    from jobcube.cubestudio import import_files

    imported = import_files(files, out, force)
    if as_json:
        keys = ("kind", "name", "built_in", "notes")
        print_json(
            [
                {key: getattr(one, key) for key in keys} | {"path": one.path and str(out / one.path)}
                for one in imported
            ]
        )
        return
    for one in imported:
        click.echo(f"{one.kind} {one.name}: {out / one.path if one.path else f'the built-in {one.built_in}'}")
        for note in one.notes:
            click.echo(f"  - {note}")
