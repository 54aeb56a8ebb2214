"""docs/schemas/ is made from the code. After changing a key, run this file with UPDATE_SCHEMAS=1."""

import json
import os

import pytest
from jsonschema import Draft202012Validator

from jobcube.config import Config
from jobcube.documents import json_schema, parse, read, to_data
from jobcube.pipelines.editors import pipeline_schema
from jobcube.templates import BUILT_IN
from jobcube.templates.folder import TemplateFile
from tests.support import REPO


def config_schema():
    schema = json_schema(Config)
    # The loader replaces a file's name with what the file holds.
    schema["properties"]["gpu_types"]["additionalProperties"]["properties"]["overlay"]["type"] = [
        "object",
        "string",
    ]
    return schema


SCHEMAS = {"config": config_schema(), "template": json_schema(TemplateFile), "pipeline": pipeline_schema()}


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_published_schema_is_current(name):
    schema = {"$schema": Draft202012Validator.META_SCHEMA["$id"], "title": f"jobcube {name}", **SCHEMAS[name]}
    Draft202012Validator.check_schema(schema)
    file = REPO / "docs" / "schemas" / f"{name}.json"
    if os.environ.get("UPDATE_SCHEMAS"):
        file.write_text(json.dumps(schema, indent=2) + "\n")
    assert json.loads(file.read_text()) == schema, __doc__


def test_editors_accept_real_files_and_mark_a_wrong_key():
    template, config = (Draft202012Validator(SCHEMAS[name]) for name in ("template", "config"))
    for file in BUILT_IN.glob("*/template.yaml"):
        template.validate(to_data(read(file)))
    config.validate(to_data(parse(b"gpu_types: {V100: {memory: 16Gi, overlay: v100.yaml}}\nstop_grace: 5")))
    assert not template.is_valid({"kinds": "job"})
    assert not config.is_valid({"kubernetes": {"name_space": "ml"}})
