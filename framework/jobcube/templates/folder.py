"""Read one template's folder."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct

from jobcube import units
from jobcube.config.fields import Volumes
from jobcube.documents import INVALID, Decoder, Parse, about, describe, read
from jobcube.errors import InvalidInput, suggest
from jobcube.kinds import kind_names
from jobcube.resources import Resources
from jobcube.templates.model import Template
from jobcube.templates.parameters import read_parameters
from jobcube.templates.values import Output
from jobcube.workload import Program

LAUNCHERS = ("launcher.py", "launcher.sh")
_SETTINGS = ("template.yaml", "template.yml")


def _kind(node: Any) -> str:
    if node not in (names := kind_names()):
        raise ValueError(f"unknown kind '{node}'{suggest(str(node), names)}")
    return str(node)


def _command(node: Any) -> tuple[str, ...]:
    words = shlex.split(node) if isinstance(node, str) else node
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError("expected a list of words")
    return tuple(map(str, words))


def _example(node: Any) -> dict[str, Any]:
    if not isinstance(node, dict):
        raise ValueError(f"expected a mapping of arguments, not {describe(node)}")
    return node


class TemplateFile(Struct, kw_only=True):
    """The keys of template.yaml."""

    description: Annotated[str, about("One line, shown in lists and help.")] = ""
    kind: Annotated[str, Parse(_kind, {"enum": kind_names()}), about("How its replicas run.")] = "job"
    image: Annotated[str | None, about("The image, unless the step names one.")] = None
    env: Annotated[dict[str, str], about("Variables. TASK_RESOURCE_* give the default size.")] = {}
    requires: Annotated[tuple[str, ...], about("Python packages that the launcher needs.")] = ()
    requires_with_storage: Annotated[tuple[str, ...], about("More of them, for a step with a bucket.")] = ()
    service_account: Annotated[str | None, about("Default: none, and no token in the pod.")] = None
    outputs: Annotated[dict[str, Output], about("Each output's type name or JSON Schema.")] = {}
    examples: Annotated[
        tuple[Annotated[dict[str, Any], Parse(_example, {"type": "object"})], ...],
        about("Arguments that `template check` runs."),
    ] = ()
    command: Annotated[
        tuple[str, ...],
        Parse(_command, {"type": ["string", "array"]}),
        about("Runs in place of a launcher."),
    ] = ()
    workdir: Annotated[str | None, about("Default: the workspace.")] = None
    volumes: Annotated[Volumes, about("Mounted in every step that uses it.")] = ()
    argv: Annotated[Literal["jobcube", "cube-studio"], about("Whose rules turn arguments into argv.")] = (
        "jobcube"
    )
    unavailable: Annotated[str | None, about("Why it validates, with a warning, but cannot run.")] = None


def is_template(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (*_SETTINGS, "schema.json", *LAUNCHERS))


def settings_file(folder: Path) -> Path:
    return next((folder / name for name in _SETTINGS if (folder / name).exists()), folder / _SETTINGS[0])


def load_template(folder: Path) -> Template:
    """Raises InvalidInput with the mistakes of both its files."""
    folder = Path(os.path.abspath(folder))
    decoder = Decoder(str(settings_file(folder)))
    settings, resources = _read_settings(settings_file(folder), decoder)
    try:
        schema = read_parameters(folder / "schema.json")
    except InvalidInput as error:
        raise InvalidInput(*decoder.problems, *error.problems) from None
    decoder.finish()
    launcher = next((name for name in LAUNCHERS if (folder / name).is_file()), None)
    return Template(
        name=folder.name,
        program=Program(
            folder.name,
            str(folder),
            launcher,
            settings.command,
            settings.requires,
            settings.requires_with_storage,
        ),
        description=settings.description.strip(),
        kind=settings.kind,
        image=settings.image,
        env={name: value for name, value in settings.env.items() if name not in units.SIZE_VARIABLES},
        resources=resources,
        service_account=settings.service_account,
        schema=schema,
        outputs=settings.outputs,
        examples=settings.examples,
        argv=settings.argv,
        workdir=settings.workdir,
        volumes=settings.volumes,
        unavailable=settings.unavailable,
    )


def _read_settings(file: Path, decoder: Decoder) -> tuple[TemplateFile, Resources]:
    try:
        document = read(file, decoder.problems) if file.exists() else {}
    except InvalidInput as error:
        decoder.problems += error.problems
        document = {}
    settings = decoder.decode(document, TemplateFile)
    if settings is INVALID:
        return TemplateFile(), Resources()
    size = {}
    for name, node in document["env"].items() if settings.env else ():
        if not units.VARIABLE_NAME.fullmatch(name):
            decoder.report(name, f"'{name}' is not a valid variable name", "env")
        elif (what := units.SIZE_VARIABLES.get(name)) and name in settings.env:
            try:
                size[what] = units.SIZE_PARSERS[what](node)
            except ValueError as error:
                decoder.report(node, str(error), f"env.{name}")
    return settings, Resources(**size)
