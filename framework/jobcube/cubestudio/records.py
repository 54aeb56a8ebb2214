"""cube-studio's records, in the shapes that its installer reads and its database holds."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Struct

from jobcube.documents import INVALID, Decoder, Map, Parse, describe, is_null, line_of, to_data
from jobcube.documents.decoder import fields_of
from jobcube.templates.dialect import is_dialect


def _object(node: Any) -> dict[str, Any]:
    """The database holds these as JSON text."""
    try:
        value = json.loads(node) if isinstance(node, str) else to_data(node)
    except ValueError, RecursionError:
        raise ValueError(f"{describe(node)} is not valid JSON") from None
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, not {describe(value)}")
    return value


def _names(node: Any) -> list[str]:
    """A list; in 2022 also one delimited string, or an object."""
    if isinstance(node, str):
        return re.findall(r"[^,;\s]+", node)
    return [str(name) for name in node] if isinstance(node, list | dict) else []


def _graph(node: Any) -> dict[str, list[str]]:
    entries = _object(node).items()
    return {name: _names(entry.get("upstream")) if isinstance(entry, dict) else [] for name, entry in entries}


Object = Annotated[dict[str, Any], Parse(_object)]


class Record(Struct, kw_only=True):
    others: list[str] = []  # Keys that are set, and that nothing here stands for.


class Registration(Record, kw_only=True):
    job_template_name: str
    job_template_old_names: Annotated[list[str], Parse(_names)] = []
    job_template_describe: str = ""
    image_name: str = ""
    job_template_command: str = ""
    job_template_workdir: str = ""
    job_template_args: Object = {}
    job_template_env: str = ""
    job_template_volume: str = ""
    job_template_account: str = ""
    job_template_expand: Object = {}


class TaskRecord(Record, kw_only=True):
    name: str
    job_templete: str  # So spelt upstream.
    label: str = ""
    args: Object = {}
    volume_mount: str = ""
    resource_cpu: str = "2"
    resource_memory: str = "2G"
    resource_gpu: str = "0"
    retry: int = 0
    timeout: int = 0
    skip: bool = False
    command: str = ""
    working_dir: str = ""


class PipelineRecord(Record, kw_only=True):
    name: str
    describe: str = ""
    dag_json: Annotated[dict[str, list[str]], Parse(_graph)] = {}
    global_env: str = ""
    parallelism: int = 0
    schedule_type: str = ""
    cron_time: str = ""
    depends_on_past: bool = False


class PipelineEntry(Struct):
    pipeline: PipelineRecord
    tasks: list[TaskRecord]


class BareArguments(Struct):
    groups: dict[str, Any]


Entry = Registration | PipelineEntry | BareArguments
# These only arrange its web pages or keep its database's books.
_NOT_BEHAVIOUR = {
    *("project", "project_name", "parameter", "expand", "gitpath", "image_describe", "image_expand"),
    *("job_template_version", "id", "pipeline_id", "created_on", "changed_on"),
}
_EXPECTED = (
    "expected a cube-studio registration (with job_template_name), a pipeline (with pipeline and tasks), "
    'or arguments ({group: {"--name": {...}}})'
)


def read_entries(document: Any, decoder: Decoder) -> Iterator[tuple[str | None, Entry]]:
    """Each with its key in a collection. Mistakes go to the decoder."""
    members: list[tuple[str | None, Any]] = [(None, document)]
    if isinstance(document, list):
        members = [(None, member) for member in document]
    elif isinstance(document, Mapping) and not _is_record(document):
        if any(map(_is_record, document.values())):
            members = [(str(key), member) for key, member in document.items()]
        elif not document or is_dialect(document):
            yield None, BareArguments(to_data(document))
            return
    for key, member in members:
        if not _is_record(member):
            decoder.report(member, _EXPECTED, key or "")
        elif "pipeline" in member:
            tasks = member.get("tasks")
            if not isinstance(tasks, list) or not tasks:
                decoder.report(member, "the pipeline has no list of tasks", key or "")
                continue
            pipeline = _record(member["pipeline"], PipelineRecord, decoder)
            yield key, PipelineEntry(pipeline, [_record(task, TaskRecord, decoder) for task in tasks])
        else:
            yield key, _record(member, Registration, decoder)


def _is_record(node: Any) -> bool:
    if not isinstance(node, Mapping):
        return False
    pipeline = node.get("pipeline")
    is_pipeline = isinstance(pipeline, Mapping) and (
        isinstance(pipeline.get("name"), str) or "dag_json" in pipeline
    )
    return is_pipeline or any(isinstance(node.get(key), str) for key in ("job_template_name", "image_name"))


def _record[R: Record](node: Any, kind: type[R], decoder: Decoder) -> R:
    others = []
    if isinstance(node, Mapping):
        written, node = node, Map()
        node.line = line_of(written)
        for key, value in written.items():
            if is_null(value) or value == "":
                continue
            if key in fields_of(kind):
                node[key] = value
            elif key not in _NOT_BEHAVIOUR and to_data(value) not in (0, "0", "{}", {}, []):
                others.append(str(key))
    record: R = decoder.decode(node, kind)
    if record is not INVALID:
        record.others = others
    return record
