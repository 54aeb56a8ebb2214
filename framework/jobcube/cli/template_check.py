"""`jobcube template check`."""

import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click

from jobcube.cli.options import backend_option, config_option, json_option, print_json
from jobcube.cli.template_run import catalogue, complete_template
from jobcube.errors import InvalidInput, NotFound, Problem
from jobcube.templates import Template, load_template
from jobcube.templates.arguments import bind_written
from jobcube.templates.catalogue import FOLDER
from jobcube.templates.folder import is_template

_EXIT_CODES = {"ok": 0, "failed": 1, "invalid": 2}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME|FOLDER]...", shell_complete=complete_template)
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
    sys.exit(max(_EXIT_CODES[str(report["result"])] for report in reports))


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
    from jobcube.cli.start import run_pipeline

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
            pipeline = {"name": f"check-{found.name}", "files": files, "parallelism": 1, "steps": steps}
            status = run_pipeline(pipeline, base)
        finally:
            if service:
                from jobcube.cli.service import delete_quietly

                delete_quietly(name)
    if status > 1:  # Interrupted, which ends the whole check.
        sys.exit(status)
    return status == 0
