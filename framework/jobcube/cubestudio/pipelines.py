"""A cube-studio pipeline, as a pipeline file."""

import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jobcube.cubestudio.built_ins import BUILT_INS, Given
from jobcube.cubestudio.fields import Converter, slug, template_name
from jobcube.cubestudio.library import Library
from jobcube.cubestudio.output import Imported, OneLineList, OneLineMap, as_yaml, without_empty
from jobcube.cubestudio.records import PipelineEntry, PipelineRecord, TaskRecord
from jobcube.cubestudio.registrations import OLD_NAMES, command_words, template_folder
from jobcube.errors import InvalidInput
from jobcube.templates import Schema

_PLATFORM = (
    "the platform's node labels (train, cpu, gpu, org), global variables, pull secrets and /etc/localtime "
    "are not added to steps"
)


def convert_pipeline(entry: PipelineEntry, file_name: str, library: Library) -> list[Imported]:
    """The pipeline, after a template for each task that has a command of its own."""
    record = entry.pipeline
    convert = Converter([], variables={"pipeline_name": record.name})
    tasks: dict[str, TaskRecord] = {}
    for task in entry.tasks:
        if tasks.setdefault(slug(task.name), task) is not task:
            raise InvalidInput(f"the pipeline {record.name} has two tasks named {slug(task.name)}")
    convert.drop(record.others)
    env = convert.env(record.global_env)
    convert.variables = env | {"pipeline_name": record.name}
    needs = _needs(record, tasks, convert)
    made: list[Imported] = []
    steps = {}
    for name in TopologicalSorter(needs).static_order():
        step = _Step(tasks[name], Converter(convert.notes, f"step {name}", convert.variables), library)
        steps[name] = step.keys(needs[name], f"{file_name}-{name}", made)
    document = {
        "name": record.name,
        "description": record.describe,
        "workspace": "none",  # Its steps pass files through their volumes.
        "parallelism": max(record.parallelism, 0),
        "schedule": _schedule(record),
        "defaults": without_empty({"env": env}),
        "steps": steps,
    }
    convert.note(_PLATFORM)
    path = f"pipelines/{file_name}.yaml"
    files = {path: as_yaml(without_empty(document), convert.notes)}
    return [*made, Imported(kind="pipeline", name=record.name, path=path, notes=convert.notes, files=files)]


def _schedule(record: PipelineRecord) -> OneLineMap | None:
    if record.schedule_type != "crontab" or not record.cron_time:
        return None
    return OneLineMap(
        without_empty({"cron": record.cron_time.strip(), "depends_on_past": record.depends_on_past})
    )


def _needs(record: PipelineRecord, tasks: dict[str, TaskRecord], convert: Converter) -> dict[str, list[str]]:
    graph = {slug(name): list(dict.fromkeys(map(slug, above))) for name, above in record.dag_json.items()}
    for name in dict.fromkeys([*graph, *(name for above in graph.values() for name in above)]):
        if name not in tasks:
            convert.note(f"dag_json names '{name}', which is no task; it is left out, as upstream")
    needs = {name: [above for above in graph.get(name, ()) if above in tasks] for name in tasks}
    while True:
        try:
            order = list(TopologicalSorter(needs).static_order())
            break
        except CycleError as error:
            cycle = error.args[1]
            convert.note(f"the cycle {' -> '.join(cycle)} loses its edges, as upstream")
            for name in cycle:
                needs[name] = [above for above in needs[name] if above not in cycle]
    # Upstream runs the dependants of a skipped task. Here they would be skipped too, so they step over it.
    for name in order:
        groups = (needs[above] if tasks[above].skip else [above] for above in needs[name])
        needs[name] = list(dict.fromkeys(above for group in groups for above in group))
    return needs


class _Step:
    def __init__(self, task: TaskRecord, convert: Converter, library: Library) -> None:
        self.task = task
        self.convert = convert
        self.library = library

    def keys(self, needs: list[str], own_template: str, made: list[Imported]) -> dict[str, Any]:
        task, convert = self.task, self.convert
        convert.drop(task.others)
        step: dict[str, Any] = {"description": task.label, "template": None, "needs": OneLineList(needs)}
        if built_in := BUILT_INS.get(slug(task.job_templete)):
            given = Given(task.args, convert)
            step |= built_in.keys(given)
            step["template"] = None if "run" in step else built_in.template
            given.finish()
            convert.drop([key for key in ("command", "working_dir") if getattr(task, key)])
        else:
            step |= self._imported_template(own_template, made)
        if "resources" not in step:
            step["resources"] = convert.resources(task.resource_cpu, task.resource_memory, task.resource_gpu)
            step["volumes"] = convert.volumes(task.volume_mount)
        step |= {"retries": max(task.retry, 0), "timeout": task.timeout > 0 and f"{task.timeout}s"}
        kept = {key: value for key, value in step.items() if value or key == "run"}
        return kept | ({"when": False} if task.skip else {})

    def _imported_template(self, own_template: str, made: list[Imported]) -> dict[str, Any]:
        task, convert = self.task, self.convert
        name = self.library.find(task.job_templete)
        args = convert.value(task.args)
        if name is None:
            name = template_name(task.job_templete)
            convert.note(f"the template {name} is missing; import again with its registration and --force")
            convert.drop(["command"] if task.command else [])
        else:
            settings = self.library.read(name, "template.yaml")
            if "unavailable" in settings:
                convert.note(f"the template {name} cannot run: {settings['unavailable']}")
            args = self._as_stored(args, self.library.schema(name))
            if task.command.strip():
                settings |= {"command": command_words(task.command, convert), OLD_NAMES: None}
                groups = self.library.read(name, "schema.json")
                made.append(template_folder(template_name(own_template), settings, groups, Converter([])))
                convert.note(f"it has a command of its own, so it uses {made[-1].name}, a copy of {name}")
                name = made[-1].name
        return {"template": name, "args": args, "workdir": convert.value(task.working_dir.strip())}

    def _as_stored(self, args: dict[str, Any], schema: Schema) -> dict[str, Any]:
        """Upstream's argv follows the stored value, where a pipeline's follows the declared type."""
        for name, part in schema["properties"].items():
            flag, required = part["x-flag"], name in schema["required"]
            value = args.get(flag, part.get("default"))
            if required and (value is None or re.fullmatch(r"\s*", str(value))):
                self.convert.note(f"the required argument {flag} is empty")
            elif flag not in args:
                continue
            elif value is None or (not value and part.get("type") == "string" and not required):
                args[flag] = ""
            elif value is True and part.get("type") == "string":
                args[flag] = "{{ true }}"
            elif not value and part.get("type") == "string":
                self.convert.note(
                    f"the required argument {flag} is passed as text; upstream would leave it out"
                )
        return args
