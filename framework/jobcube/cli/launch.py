"""`jobcube launch`: the entry point of a training template's image, when cube-studio or Argo starts it."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from jobcube.backends.kubernetes.api import PODS, ApiError
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.replica import command_line
from jobcube.cli.options import current_config
from jobcube.cli.start import run_pipeline
from jobcube.cli.template_run import TemplateCommand
from jobcube.config.kubernetes import KubernetesSettings
from jobcube.cubestudio.fields import slug
from jobcube.cubestudio.launching import described_step
from jobcube.errors import InvalidInput
from jobcube.templates import Template, arguments, load_template
from jobcube.templates.jinja import as_literal
from jobcube.workload import Task


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("words", nargs=-1, metavar="[--arg value]...")
def launch(folder: Path, words: tuple[str, ...]) -> None:
    """Run the template in FOLDER as a job that belongs to this pod, and exit with its result.

    Workers are sized by KFJ_TASK_RESOURCE_*, else TASK_RESOURCE_*. SIGTERM deletes the job.
    """
    template = load_template(folder)
    if os.environ.get("JOBCUBE_ROLE", "main") != "main":
        # This container is itself a replica. A job from each of those would never end.
        command = command_line(Task(program=template.program, argv=words), str(folder))
        os.execvp(command[0], command)

    parser, context = TemplateCommand(template, []), click.get_current_context()
    written = parser.make_context(folder.name, list(words), parent=context).params
    given = {one.name: written[key] for key, one in parser.arguments.items() if written[key] is not None}
    pipeline, settings = _pipeline(template, given), current_config().kubernetes
    if not settings.workspace:
        pipeline["workspace"] = "none"
    overrides = {
        "backend": "kubernetes",
        "template_paths": [str(folder.parent)],
        "kubernetes": asyncio.run(_ownership()),
    }
    with tempfile.TemporaryDirectory() as scratch:
        context.meta["jobcube.config"] = config_file = Path(scratch, "jobcube.json")
        config_file.write_text(json.dumps(overrides))
        os.environ.setdefault("JOBCUBE_HOME", scratch)
        if creator := os.environ.get("KFJ_CREATOR"):
            os.environ["LOGNAME"] = creator
        sys.exit(run_pipeline(pipeline, Path(scratch)))


def _pipeline(template: Template, given: dict[str, Any]) -> dict[str, Any]:
    notes: list[str] = []
    step = {"template": template.name, "args": as_literal(arguments.bind_written(template, given))}
    step |= described_step(os.environ, notes)
    for note in notes:
        click.echo(f"warning: {note}", err=True)
    name, task = (slug(os.environ.get(f"KFJ_{what}_NAME") or "train") for what in ("PIPELINE", "TASK"))
    return {"name": name, "steps": {task: step}}


async def _ownership() -> dict[str, Any]:
    """Settings by which the cluster deletes the job with this pod, even after a SIGKILL."""
    name, client = os.environ.get("K8S_POD_NAME") or socket.gethostname(), Client(KubernetesSettings())
    try:
        pod = await client.get(PODS, name)
    except ApiError as error:
        raise InvalidInput(
            f"{error}; the manual's page on distributed training has the Role to bind"
        ) from error
    finally:
        await client.close()
    if not pod:
        raise InvalidInput(
            f"there is no pod '{name}' in {client.namespace}; set K8S_POD_NAME to this pod's name"
        )
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    return {"namespace": client.namespace, "owner": owner}
