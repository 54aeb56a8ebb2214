"""`render`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import yaml
from msgspec.structs import replace

from jobcube import pipelines
from jobcube.cli.options import config_option, current_config, json_option, params_option, print_json
from jobcube.engine.inputs import freeze
from jobcube.engine.plan import Plan
from jobcube.engine.submission import login_name
from jobcube.folders import RunFolder, state_home

PLACEHOLDER_RUN = "run-id"


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        # Kubernetes reads a bare `y`, `n`, `1e3` or `0o7` as something other than text, and PyYAML does not.
        "tag:yaml.org,2002:str",
        text,
        "|" if "\n" in text else '"' if _looks_typed(text) else None,
    ),
)


def _looks_typed(text: str) -> bool:
    return text.lower() in ("y", "n") or text.lstrip("+-.")[:1].isdigit()


@click.command()
@click.argument("pipeline", type=click.Path())
@params_option
@json_option
@config_option
def render(pipeline: str, params: dict[str, str], as_json: bool) -> None:
    """Print the manifests that a cluster run would create. No cluster is contacted."""
    config = replace(current_config(), backend="kubernetes")
    loaded = pipelines.load(pipeline, config, params=params)
    bound = pipelines.bind_params(loaded, params)
    with TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch), PLACEHOLDER_RUN)
        freeze(loaded, folder, 1, state_home())
        plan = Plan(
            loaded,
            bound,
            config,
            run=PLACEHOLDER_RUN,
            user=login_name(),
            home=state_home(),
            submitted_at=0,
            inputs=folder.inputs(1),
        )
        # Steps share ConfigMaps, which a run creates once.
        by_name = {(each["kind"], each["metadata"]["name"]): each for each in plan.manifests()}
    manifests = list(by_name.values())
    for warning in loaded.warnings:
        click.echo(str(warning), err=True)
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    else:
        yaml.dump_all(manifests, sys.stdout, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
