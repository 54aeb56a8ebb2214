"""The files that `template new` writes."""

import json
import re
from pathlib import Path

from jobcube.errors import Conflict, InvalidInput
from jobcube.templates.checks import update_readme
from jobcube.templates.folder import load_template
from jobcube.templates.readme import END, START
from jobcube.templates.validation import Schema

_SETTINGS = """\
description: Say here what {name} does
kind: {kind}
image: python:3.12-slim
# The size of a step that names none.
env: {{TASK_RESOURCE_CPU: 1, TASK_RESOURCE_MEMORY: 512Mi, TASK_RESOURCE_GPU: 0}}
# Python packages that launcher.py imports.
requires: []
outputs: {{{outputs}}}
# `jobcube template check` runs each of these, in a copy of this folder.
examples: [{{message: hello}}]
"""

_DOCKERFILE = """\
# A self-contained image, built by `jobcube template build {name}`. Steps run without it.
ARG BASE_IMAGE=python:3.12-slim
FROM ${{BASE_IMAGE}}
COPY --from=jobcube framework/jobcube/runtime/jobcube_launcher.py /opt/jobcube/
ENV PYTHONPATH=/opt/jobcube
COPY . /opt/template/
ENTRYPOINT ["python3", "/opt/template/launcher.py"]
"""

_README = f"""\
# {{name}}

```sh
jobcube template run {{name}}
```

{START}
{END}
"""

_JOB = """\
import jobcube_launcher

task = jobcube_launcher.task()
jobcube_launcher.limit_threads(task.resources.cpu)

print(task.args["message"])
task.output(length=len(task.args["message"]))
"""

_GROUP = """\
import jobcube_launcher

# Every replica runs this file, with the variables that its framework needs to find the others.
task = jobcube_launcher.task()
jobcube_launcher.limit_threads(task.resources.cpu)

print(f"{task.args['message']} from rank {task.rank} of {task.world_size}")
if task.rank == 0:
    task.output(length=len(task.args["message"]))
"""

_SERVICE = """\
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jobcube_launcher

task = jobcube_launcher.task()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(task.args["message"].encode())


# The step succeeds once this port answers, and the process goes on serving after the run.
ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"""

_MESSAGE: Schema = {"message": {"type": "string", "default": "hello", "description": "What to print"}}
_WORKERS: Schema = {
    "num_worker": {"type": "integer", "minimum": 1, "default": 2, "description": "How many workers to start"}
}
_SERVING: Schema = {
    "name": {"type": "string", "description": "The service's name. Default: the template's"},
    "replicas": {"type": "integer", "minimum": 1, "default": 1, "description": "How many replicas serve"},
    "replace_in_place": {"type": "boolean", "default": False, "description": "Update with no spare room"},
}


def write_starter(folder: Path, kind: str) -> None:
    name = folder.name
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InvalidInput(f"'{name}' cannot name a template; use letters, digits, '-' and '_'")
    if folder.exists():
        raise Conflict(f"{folder} already exists")
    launcher, arguments = {"job": (_JOB, {}), "service": (_SERVICE, _SERVING)}.get(kind, (_GROUP, _WORKERS))
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": _MESSAGE | arguments,
        "required": [],
    }
    files = {
        "template.yaml": _SETTINGS.format(
            name=name, kind=kind, outputs="url: string" if kind == "service" else "length: integer"
        ),
        "schema.json": json.dumps(schema, indent=2) + "\n",
        "launcher.py": launcher,
        "Dockerfile": _DOCKERFILE.format(name=name),
        "README.md": _README.format(name=name),
    }
    try:
        folder.mkdir(parents=True)
        for file, text in files.items():
            (folder / file).write_text(text, "utf-8")
    except OSError as error:
        raise InvalidInput(f"cannot write {error.filename or folder}: {error.strerror}") from error
    update_readme(load_template(folder))
