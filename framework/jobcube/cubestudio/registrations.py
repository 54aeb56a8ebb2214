"""A registration, or a bare argument schema, as a template's folder."""

import json
import re
from typing import Any

from jobcube.cubestudio.built_ins import BUILT_INS
from jobcube.cubestudio.fields import Converter, slug, template_name
from jobcube.cubestudio.output import Imported, OneLineList, as_yaml, without_empty
from jobcube.cubestudio.records import Registration
from jobcube.documents import Decoder
from jobcube.templates import Template, dialect
from jobcube.templates.catalogue import FOLDER
from jobcube.templates.readme import markdown_table
from jobcube.units import SIZE_VARIABLES
from jobcube.workload import Program

OLD_NAMES = "x-old-names"  # In template.yaml, for pipelines that are imported later.
_NEEDS_API = "it calls cube-studio's own API"
_UNLESS_HUGGINGFACE = f"{_NEEDS_API}, unless its source is huggingface; for that, remove `unavailable`"
_PLACEHOLDER = "it is a placeholder for cube-studio's commercial edition, with no code in its image"
_UNAVAILABLE = {
    "model-register": _NEEDS_API,
    "dataset": _UNLESS_HUGGINGFACE,
    "model-download": _UNLESS_HUGGINGFACE,
}


def convert_registration(record: Registration) -> Imported:
    name = slug(record.job_template_name)
    if name in BUILT_INS:
        note = "its own image, env, volumes and argument defaults are not used"
        return Imported(kind="template", name=name, built_in=BUILT_INS[name].template, notes=[note])
    convert = Converter([])
    if template_name(name) != name:
        convert.note(f"it is renamed, so that it does not hide the built-in {name}")
    convert.drop(record.others + ["HostNetwork"] * bool(record.job_template_expand.get("HostNetwork")))
    env = convert.env(record.job_template_env, cut=True)
    sizes = {key: convert.size(what, env.pop(key)) for key, what in SIZE_VARIABLES.items() if key in env}
    settings = {
        "description": dialect.plain_text(record.job_template_describe),
        "kind": "launcher" if sizes else None,
        "image": record.image_name.strip(),
        "command": command_words(record.job_template_command, convert),
        "workdir": convert.value(record.job_template_workdir.strip()),
        "argv": "cube-studio",
        "env": env | without_empty(sizes),
        "volumes": convert.volumes(record.job_template_volume),
        "service_account": record.job_template_account.strip(),
        "unavailable": _why_unavailable(name, record),
        OLD_NAMES: OneLineList(map(slug, record.job_template_old_names)),
    }
    return template_folder(template_name(name), settings, record.job_template_args, convert)


def convert_bare_arguments(name: str, groups: dict[str, Any]) -> Imported:
    why = (
        "only its arguments were imported; in template.yaml, replace `unavailable` with an image and command"
    )
    return template_folder(
        template_name(name), {"argv": "cube-studio", "unavailable": why}, groups, Converter([])
    )


def command_words(command: str, convert: Converter) -> OneLineList:
    """Upstream splits on spaces, and knows no quoting."""
    if "{{" in command:
        convert.note("expressions in the command are not evaluated, and stay as text")
    return OneLineList(filter(None, command.strip().split(" ")))


def _why_unavailable(name: str, record: Registration) -> str | None:
    if not record.image_name.strip():
        return "its registration names no image"
    if re.fullmatch(r"(.*/)?python:?3[\d.]*", record.image_name.strip()):
        # The command runs a script that a stock image cannot hold, or there is no command at all.
        runs_nothing = re.fullmatch(r"(\S+ +[\w-]+\.(py|sh)( .*)?)?", record.job_template_command.strip())
        declares_nothing = not record.job_template_args and not record.job_template_volume
        if runs_nothing and (declares_nothing or name == "hadoop"):
            return _PLACEHOLDER
    return _UNAVAILABLE.get(name)


def template_folder(
    name: str, settings: dict[str, Any], groups: dict[str, Any], convert: Converter
) -> Imported:
    groups = _readable(groups, convert)
    if settings.get("unavailable"):
        convert.note(f"it cannot run: {settings['unavailable']}")
    schema = dialect.convert(groups, Decoder(None))
    table = markdown_table(Template(name=name, program=Program(name, ""), schema=schema, argv="cube-studio"))
    files = {
        "template.yaml": as_yaml(without_empty(settings), convert.notes),
        "schema.json": json.dumps(groups, indent=2, ensure_ascii=False) + "\n",
        "README.md": "\n\n".join(filter(None, (f"# {name}", settings.get("description"), table))) + "\n",
    }
    files = {f"{FOLDER}/{name}/{file}": text for file, text in files.items()}
    return Imported(kind="template", name=name, path=f"{FOLDER}/{name}", notes=convert.notes, files=files)


def _readable(groups: dict[str, Any], convert: Converter) -> dict[str, Any]:
    """The schema as it is, except where it contradicts itself, which upstream never notices."""
    kept: dict[str, Any] = {}
    for group, specs in groups.items():
        if not isinstance(specs, dict):
            convert.drop([f"the group '{group}', which holds no arguments"])
            continue
        for flag, spec in specs.items():
            decoder = Decoder(None)
            dialect.convert({group: {flag: spec}}, decoder)
            if decoder.problems:
                convert.note(f"{decoder.problems[0].message}; it now takes any value")
                spec = (spec if isinstance(spec, dict) else {"require": 0}) | {"type": "json"}
            convert.value(spec.get("default"))  # For its notes; the schema's reader rewrites it.
            kept.setdefault(group, {})[flag] = spec
    return kept
