"""`jobcube template`: look at templates, and write a new one."""

from pathlib import Path
from typing import Any

import click

from jobcube.cli import template_run
from jobcube.cli.options import (
    config_option,
    json_option,
    print_json,
    print_table,
    server_option,
)
from jobcube.cli.template_build import build
from jobcube.cli.template_check import check
from jobcube.cli.template_run import complete_template, runnable
from jobcube.errors import InvalidInput
from jobcube.kinds import kind_names
from jobcube.templates import Template
from jobcube.templates.catalogue import FOLDER
from jobcube.templates.readme import describe_arguments, type_label
from jobcube.units import format_cpu, format_gpu, format_memory


@click.group(commands=[template_run.run, check, build])
@config_option
def template() -> None:
    """List, run, write and build templates."""


def _summary(found: Template) -> dict[str, Any]:
    keys = ("name", "kind", "description", "image", "unavailable")
    return {key: getattr(found, key) for key in keys} | {"folder": found.program.folder}


@template.command("list")
@server_option
@config_option
@json_option
def list_templates(as_json: bool) -> None:
    """List the templates that can be used here."""
    templates = runnable()
    entries = []
    for name, folder in templates.folders.items():
        try:
            entries.append(_summary(templates.get(name)))
        except InvalidInput as error:
            entries.append({"name": name, "folder": str(folder), "error": str(error)})
    if as_json:
        print_json(entries)
    else:
        print_table(
            ("NAME", "KIND", "DESCRIPTION"), [(one["name"], one.get("kind"), _line(one)) for one in entries]
        )


def _line(entry: dict[str, Any]) -> str:
    if "error" in entry:
        return f"(broken: see `jobcube template check {entry['name']}`)"
    return ("(cannot run) " if entry["unavailable"] else "") + " ".join(entry["description"].split())


@template.command()
@click.argument("name", shell_complete=complete_template)
@config_option
@server_option
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a template's arguments, outputs and default size."""
    found = runnable().get(name)
    cpu, memory, gpu = found.resources.cpu, found.resources.memory, found.resources.gpu
    size = {
        "cpu": cpu and format_cpu(cpu),
        "memory": memory and format_memory(memory),
        "gpu": format_gpu(gpu),
    }
    if as_json:
        rest = {key: getattr(found, key) for key in ("schema", "outputs", "env", "service_account")}
        print_json(_summary(found) | rest | {"resources": size, "requires": found.program.requires})
        return
    facts = {
        "kind": found.kind,
        "image": found.image,
        "size": ", ".join(f"{key} {value}" for key, value in size.items() if value not in (None, "0")),
        "requires": ", ".join(found.program.requires),
        "account": found.service_account,
        "outputs": ", ".join(f"{key} ({type_label(part)})" for key, part in found.outputs.items()),
        "folder": found.program.folder,
        "cannot run": found.unavailable,
    }
    click.echo(f"{found.name}: {found.description}" if found.description else found.name)
    click.echo("".join(f"  {key:<11}{value}\n" for key, value in facts.items() if value))
    rows = [
        (
            one.flag,
            one.type,
            "required" if one.required else one.default and " ".join(one.default.split()),
            one.about,
        )
        for one in describe_arguments(found)
    ]
    if rows:
        print_table(("ARGUMENT", "TYPE", "DEFAULT", "DESCRIPTION"), rows)


@template.command()
@click.argument("name")
@click.option(
    "--kind", type=click.Choice([kind for kind in kind_names() if kind != "launcher"]), default="job"
)
def new(name: str, kind: str) -> None:
    """Write a working template into job-template/NAME."""
    from jobcube.templates.starter import write_starter

    if name != Path(name).name:
        raise InvalidInput(f"'{name}' is a path; give a name, and the template goes into {FOLDER}/")
    write_starter(Path(FOLDER, name), kind)
    click.echo(f"Wrote {FOLDER}/{name}. Try it: jobcube template run {name}")
