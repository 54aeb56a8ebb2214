"""`jobcube template`: look at templates, and write and check them."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from jobcube.cli import template_run
from jobcube.cli.options import (
    backend_option,
    config_option,
    json_option,
    print_json,
    print_table,
    server_option,
)
from jobcube.cli.template_build import build
from jobcube.cli.template_run import catalogue, runnable
from jobcube.errors import InvalidInput, NotFound, Problem
from jobcube.kinds import kind_names
from jobcube.templates import Template, load_template
from jobcube.templates.catalogue import FOLDER
from jobcube.templates.folder import is_template
from jobcube.templates.readme import describe_arguments, type_label
from jobcube.units import format_cpu, format_gpu, format_memory


@click.group(commands=[template_run.run, build])
@config_option
def template() -> None:
    """List, run, write and build templates."""


def _complete(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    with ctx.scope(cleanup=False):
        return [name for name in catalogue().names() if name.startswith(start)]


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
@click.argument("name", shell_complete=_complete)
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


@template.command()
@click.argument("names", nargs=-1, metavar="[NAME|FOLDER]...", shell_complete=_complete)
@click.option("--examples/--no-examples", default=True, help="Whether to run the examples. Default: yes.")
@click.option("--fix", is_flag=True, help="Rewrite the README's table of arguments.")
@backend_option
@config_option
@json_option
def check(names: tuple[str, ...], examples: bool, fix: bool, as_json: bool) -> None:
    """Find a template's mistakes, and run its examples. Default: all in job-template/."""
    reports = []
    for folder in _folders(names):
        found, problems = _inspect(folder, fix)
        for problem in problems:
            click.echo(problem, err=True)
        result = "ok"
        if not found or not all(problem.warning for problem in problems):
            result = "invalid"
        elif examples and found.examples and not found.unavailable and not _examples_pass(found):
            result = "failed"
        reports.append(
            {"name": folder.name, "result": result, "problems": [one._asdict() for one in problems]}
        )
        if not as_json:
            click.echo(f"{folder.name}: {'an example failed' if result == 'failed' else result}")
    if as_json:
        print_json(reports)
    sys.exit(max({"ok": 0, "failed": 1, "invalid": 2}[str(report["result"])] for report in reports))


def _folders(names: tuple[str, ...]) -> list[Path]:
    """A name means a template, else its folder, else a folder of templates."""
    templates = catalogue()
    folders = []
    for name in names or [FOLDER]:
        path = Path(os.path.abspath(name))
        if name in templates.folders or (names and not path.is_dir()):
            folders.append(templates.folder(name))
        elif inside := [path] if is_template(path) else sorted(filter(is_template, path.glob("[!.]*"))):
            folders += inside
        else:
            raise NotFound(f"there is no template in {path}")
    return folders


def _inspect(folder: Path, fix: bool) -> tuple[Template | None, list[Problem]]:
    from jobcube.templates import checks

    try:
        found = load_template(folder)
    except InvalidInput as error:
        return None, error.problems
    if fix:
        checks.update_readme(found)
    return found, checks.find_problems(found)


def _examples_pass(found: Template) -> bool:
    """As one run, whose workspace starts as a copy of the template's folder."""
    from contextlib import redirect_stdout

    from jobcube.cli.start import run_pipeline
    from jobcube.templates.arguments import bind_written

    examples = (bind_written(found, example, lambda text: "{{" in text) for example in found.examples)
    name, service = found.name, found.kind == "service"
    if service:  # Under a name of its own, so that it replaces no real one.
        name = f"check-{os.urandom(4).hex()}"
        own = {"name": name} if "name" in found.schema.get("properties", {}) else {}
        examples = ({**args, **own} for args in examples)
    steps = {f"example-{n}": {"template": name, "args": args} for n, args in enumerate(examples, 1)}
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        base = Path(
            shutil.copytree(found.program.folder, Path(scratch, "files"), ignore_dangling_symlinks=True)
        )
        files = sorted(file.name for file in base.iterdir())
        (base / FOLDER).mkdir(exist_ok=True)
        (base / FOLDER / name).symlink_to(found.program.folder)
        try:
            run_pipeline(
                {"name": f"check-{found.name}", "files": files, "parallelism": 1, "steps": steps}, base
            )
        except SystemExit as ended:
            if ended.code not in (0, 1, None):
                raise
            return not ended.code
        finally:
            if service:
                from jobcube.cli.service import delete_quietly

                delete_quietly(name)
    return True
