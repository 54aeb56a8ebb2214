"""`jobcube template run`: each template is a subcommand, with options made from its schema."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from jobcube.cli.options import (
    backend_option,
    config_option,
    current_config,
    current_server,
    json_option,
    name_value_pairs,
    server_option,
)
from jobcube.documents import Text
from jobcube.errors import InvalidInput
from jobcube.templates import Catalogue, Template, arguments, search_paths
from jobcube.templates.jinja import as_literal
from jobcube.templates.readme import Argument, describe_arguments

_METAVARS = {"boolean": "[true|false]", "array": "JSON", "object": "JSON"}


def catalogue() -> Catalogue:
    return Catalogue(search_paths(None, current_config()))


def complete_template(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    with ctx.scope(cleanup=False):
        return [name for name in catalogue().names() if name.startswith(typed)]


def runnable() -> Catalogue:
    """With a server, its templates stand in for the built-in ones."""
    if not (server := current_server()):
        return catalogue()
    from jobcube.remote.admin import RemoteCatalogue
    from jobcube.remote.packing import own_templates

    return RemoteCatalogue(own_templates(None, current_config()), server)


class Templates(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        with ctx.scope(cleanup=False):
            return runnable().names()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """`template list` shows them."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        with ctx.scope(cleanup=False):
            return TemplateCommand(runnable().get(cmd_name), self.params)


@click.group(cls=Templates, subcommand_metavar="NAME [--arg value]...")
@click.option("--cpu", metavar="CORES", help="Cores for each replica.")
@click.option("--memory", metavar="SIZE", help="Memory for each replica, such as 4G.")
@click.option("--gpu", metavar="GPUS", help="GPUs for each replica, such as 1 or '1(V100)'.")
@click.option("--image", help="The image to run in.")
@click.option("--install", is_flag=True, help="Install the template's packages at start.")
@click.option("--file", "files", multiple=True, metavar="PATH", help="Also copy this into the workspace.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", callback=name_value_pairs, help="Set a variable.")
@click.option(
    "--volume", "volumes", multiple=True, metavar="VOLUME", help="Mount, such as 'data(pvc):/data'."
)
@click.option("--timeout", metavar="DURATION", help="Stop an attempt after this long, such as 2h.")
@click.option("--retries", type=int, help="Further attempts after a failure.")
@click.option("--detach", is_flag=True, help="Print the run's id and leave it running.")
@click.option("--no-gpu", is_flag=True, help="Run without the GPUs that it asks for.")
@backend_option
@server_option
@config_option
@json_option
def run(**_: Any) -> None:
    """Run one template as a run of one step.

    `NAME --help` lists its arguments. Files under the current folder that they name are copied into the
    workspace.
    """


class TemplateCommand(click.Command):
    """Also takes the options of `template run` whose names the template leaves free."""

    def __init__(self, template: Template, shared: list[click.Parameter]) -> None:
        self.template = template
        self.arguments = {f"argument_{index}": one for index, one in enumerate(describe_arguments(template))}
        self.own = [_option(key, argument) for key, argument in self.arguments.items()]
        taken = {flag for option in self.own for flag in option.opts}
        passes_others = arguments.takes_undeclared(template)
        super().__init__(
            template.name,
            params=[*self.own, *(option for option in shared if taken.isdisjoint(option.opts))],
            help=template.description,
            epilog="`jobcube template run --help` lists the options that every template takes.",
            options_metavar="[--arg value]...",
            context_settings={"ignore_unknown_options": passes_others, "allow_extra_args": passes_others},
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.own:
            with formatter.section("Arguments"):
                formatter.write_dl([(f"{one.opts[0]} {one.metavar}", one.help or "") for one in self.own])

    def invoke(self, ctx: click.Context) -> None:
        from jobcube.cli.start import run_pipeline

        assert ctx.parent
        written = {
            key: value
            for key, value in ctx.params.items()
            if ctx.get_parameter_source(key) is not ParameterSource.DEFAULT
        }
        options = ctx.parent.params | written
        given = {one.name: written[key] for key, one in self.arguments.items() if key in written}
        source = _pipeline(self.template, given | _undeclared(ctx.args), options)
        flags = {key: options[key] for key in ("as_json", "detach", "no_gpu")}
        sys.exit(run_pipeline(source, Path.cwd(), **flags))


def _option(key: str, argument: Argument) -> click.Option:
    note = "[required]" if argument.required else f"[default: {argument.default}]" if argument.default else ""
    boolean = argument.type == "boolean"
    spellings = dict.fromkeys(
        (argument.flag, f"--{argument.name.lstrip('-')}", argument.flag.replace("_", "-"), *argument.aliases)
    )
    extra: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if boolean else {}
    return click.Option(
        [*spellings, key],
        metavar=_METAVARS.get(argument.type, argument.type.upper()),
        help=f"{argument.about} {note}".strip(),
        # Where the schema names no type, `3` is a number, as it would be in a file.
        type=Text if argument.type in ("any", "boolean") else str,
        **extra,
    )


def _undeclared(words: list[str]) -> dict[str, Any]:
    args: dict[str, Any] = {}
    waiting = None
    for word in words:
        if re.match(r"--?[^\d.]", word):
            name, equals, value = word.partition("=")
            args[name], waiting = (value, None) if equals else (True, name)
        elif waiting:
            args[waiting], waiting = word, None
        else:
            raise InvalidInput(f"'{word}' follows no argument's name; write --name value")
    return args


def _pipeline(template: Template, given: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    args = arguments.bind_written(template, given)
    step = {
        "template": template.name,
        "args": args,
        "resources": {key: options[key] for key in ("cpu", "memory", "gpu") if options[key]},
        "env": options["env"],
        "volumes": list(options["volumes"]),
    } | {key: options[key] for key in ("image", "install", "timeout", "retries")}
    files = [*options["files"], *_named_files(template, args)]
    step = as_literal({key: value for key, value in step.items() if value})
    return {"name": template.name, "files": files, "steps": {re.sub(r"[^\w-]", "-", template.name): step}}


def _named_files(template: Template, args: dict[str, Any]) -> list[str]:
    """What an argument names under the current folder; in a shell command, the files among its words."""
    found: list[str] = []
    for name, value in args.items():
        texts = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
        if arguments.is_shell_command(template, name):
            found += filter(os.path.isfile, re.findall(r"""[^\s'"=<>|&;()]+""", " ".join(texts)))
        else:
            found += filter(os.path.exists, texts)
    paths = map(os.path.normpath, found)
    return [path for path in paths if not os.path.isabs(path) and path.split("/")[0] not in (".", "..")]
