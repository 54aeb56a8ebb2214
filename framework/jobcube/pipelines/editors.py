"""The JSON Schema of a pipeline file, for editors."""

from typing import Any

from jobcube.documents import json_schema
from jobcube.pipelines.keys import GraphKeys, PipelineKeys, TaskKeys

_EXPRESSION = {"type": "string", "pattern": r"\{\{"}


def pipeline_schema() -> dict[str, Any]:
    step = json_schema(GraphKeys)
    step["properties"] |= _with_expressions(json_schema(TaskKeys))["properties"]
    pipeline = json_schema(PipelineKeys)
    reference = {"$ref": "#/$defs/step"}
    pipeline["properties"]["defaults"] |= reference
    for section in ("steps", "finally"):
        pipeline["properties"][section] |= {"additionalProperties": reference}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "jobcube pipeline",
        **pipeline,
        "required": ["steps"],
        "$defs": {"step": step},
    }


def _with_expressions(schema: dict[str, Any]) -> dict[str, Any]:
    """Each key may also be given by an expression."""
    if "anyOf" in schema:
        schema["anyOf"] = [_with_expressions(option) for option in schema["anyOf"]]
    for key, part in schema.get("properties", {}).items():
        if "string" not in part.get("type", ()):
            about = {"description": part.pop("description")} if "description" in part else {}
            schema["properties"][key] = {"anyOf": [_with_expressions(part), _EXPRESSION], **about}
    return schema
