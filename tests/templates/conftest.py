import json
from pathlib import Path

import pytest

from jobcube.templates import load_template
from tests.support import write


@pytest.fixture
def template():
    """Writes job-template/t and loads it."""

    def make(schema, settings=""):
        write("job-template/t/schema.json", json.dumps(schema, indent=1))
        write("job-template/t/template.yaml", settings)
        return load_template(Path("job-template/t"))

    return make
